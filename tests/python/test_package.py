"""The part of the package that needs no PyTorch, in this process."""

import json
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from package_support import DAG, ENDLESS, Elsewhere, X, read_only

import launcher


def test_it_imports_without_pytorch():
    script = "import sys; sys.modules['torch'] = None; import launcher; launcher.Launcher('cpu')"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_forked_child_is_refused_and_can_exit():
    script = """if True:
        import os, signal, launcher
        engine, graph = launcher.Launcher("cpu"), launcher.Graph()
        graph.task("delay", us=500_000)
        job = engine.submit(graph)
        if os.fork():
            print(os.wait()[1], job.result().mode in ("serial", "threads"))
        else:
            signal.alarm(20)
            for use in (lambda: engine.run(graph), lambda: launcher.Launcher("cpu")):
                try:
                    use()
                except launcher.Error as error:
                    print(error.code, "spawn" in error.message, flush=True)
            del job, engine
            os._exit(0)
    """
    shown = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert shown == "unsupported True\nunsupported True\n0 True\n"


def test_a_built_graph(engine, mode):
    graph = launcher.Graph()
    x = graph.buffer([2, 3], name="x")
    graph.task("delay", x, us=10)
    graph.output(graph.op("sum", graph.op("mul", x, 0.5), axis=-1), "y")
    for scale in (1, 2, 3):
        result = engine.run(graph, {"x": X * scale}, mode=mode)
        assert_allclose(result["y"], X.sum(-1) * scale / 2)
    assert mode in ("auto", result.mode)


def test_a_loaded_graph_sees_an_input_change(engine, tmp_path):
    (tmp_path / "dag.json").write_text(json.dumps(DAG))
    x = X.copy()
    for graph in (launcher.Graph.load(DAG), launcher.Graph.load(tmp_path / "dag.json")):
        for _ in range(2):
            x += 1
            assert_allclose(engine.run(graph, {"x": x})["y"], 2 * x + np.exp(x), rtol=1e-6)


def test_wrapped_arrays_are_used_in_place():
    x, graph = X.copy(), launcher.Graph()
    name = graph.wrap(x)
    graph.op("add", name, 1, out=name)
    for _ in range(2):
        launcher.Launcher("cpu").run(graph)
    assert_array_equal(x, X + 2)


def test_tensors_go_in_and_out_through_dlpack(device):
    import torch

    x, graph = torch.ones(4, dtype=torch.bfloat16, device=device), launcher.Graph()
    graph.output(graph.op("mul", graph.wrap(x, "x"), 3, out="x"))
    result = launcher.Launcher(str(x.device)).run(graph)
    assert x.tolist() == torch.from_dlpack(result["x"]).tolist() == [3] * 4


def test_pinned_arrays_are_on_the_host_and_inputs_may_be_read_only():
    x, graph = X.copy(), launcher.Graph()
    graph.op(
        "add", graph.buffer([2, 3], name="a"), 1, out=graph.wrap(Elsewhere(x, Elsewhere.PINNED))
    )
    launcher.Launcher("cpu").run(graph, {"a": Elsewhere(read_only(X), Elsewhere.PINNED)})
    assert_array_equal(x, X + 1)


def test_a_negated_view_does_not_lose_its_sign(engine):
    negated = pytest.importorskip("torch").tensor([2j]).conj().imag
    graph = launcher.Graph()
    graph.output(graph.buffer([1], name="x"))
    for use in (graph.wrap, lambda x: engine.run(graph, {"x": x})):
        with pytest.raises(launcher.Error, match="resolve_neg"):
            use(negated)
    assert engine.run(graph, {"x": negated.resolve_neg()})["x"] == -2


def test_numpy_scalars_keep_their_fractions(engine):
    graph = launcher.Graph()
    graph.output(graph.op("add", graph.buffer([], fill=np.float32(0.5)), np.float32(0.25)), "y")
    assert engine.run(graph)["y"] == 0.75


def test_a_job_keeps_the_arrays_that_the_caller_dropped():
    wrapped, given, graph = X.copy(), X.copy(), launcher.Graph()
    alive = weakref.ref(wrapped), weakref.ref(given)
    graph.output(graph.op("add", graph.wrap(wrapped), graph.buffer([2, 3], name="x")), "y")
    job = launcher.Launcher("cpu").submit(graph, {"x": given})
    del wrapped, given, graph
    assert all(array() is not None for array in alive)
    assert_array_equal(job.result()["y"], 2 * X)
    del job
    assert all(array() is None for array in alive)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"z": X}, 'no buffer "z"'),
        ({"x": X.T}, "must be contiguous"),
        ({"x": [1, 2]}, "this list is not an array"),
        ({"x": X.astype(">f4")}, "byte order"),
        ({"x": Elsewhere(X, Elsewhere.CUDA)}, "must be in host memory"),
        ({"x": X.astype(np.uint64)}, "type must be"),
        ({"x": X[:1]}, r"is float32\[2, 3\], but its input is float32\[1, 3\]"),
    ],
)
def test_bad_inputs_are_named(engine, inputs, message):
    with pytest.raises(launcher.Error, match=message) as caught:
        engine.run(launcher.Graph.load(DAG), inputs)
    assert caught.value.code == "invalid_argument"


def test_a_job_can_time_out_and_be_cancelled(engine):
    job = engine.submit(launcher.Graph.load(ENDLESS))
    with pytest.raises(TimeoutError):
        job.result(timeout=0.01)
    assert not job.done()
    job.cancel()
    with pytest.raises(launcher.Error, match="cancelled"):
        job.result()


def test_waiting_releases_the_gil_and_answers_ctrl_c(engine):
    # A shell's background jobs start with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    job = engine.submit(launcher.Graph.load(ENDLESS))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        job.result()
    with pytest.raises(launcher.Error, match="cancelled"):
        job.result()
