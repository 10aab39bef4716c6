"""The part of the package that needs no PyTorch."""

import contextlib
import ctypes
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import launcher
from launcher import _cuda
from launcher._connection import Connection

DAG = {
    "buffers": {"x": {"shape": [2, 3], "fill": 1}},
    "tasks": [
        {"id": "left", "op": "mul", "in": ["x", 2], "out": "l"},
        {"id": "right", "op": "exp", "in": ["x"], "out": "r"},
        {"id": "join", "op": "add", "in": ["l", "r"], "out": "y"},
    ],
    "outputs": ["y"],
}
ACCUMULATE = {
    "buffers": {
        "step": {"shape": [2, 3], "fill": 1},
        "x": {"shape": [2, 3], "external": True},
        "y": {"shape": [2, 3], "external": True},
    },
    "tasks": [
        {"op": "mul", "in": ["x", "step"], "out": "product"},
        {"op": "add", "in": ["y", "product"], "out": "y"},
    ],
    "outputs": ["y"],
}
# Ten minutes of work, unless it is cancelled.
ENDLESS = {
    "tasks": [{"id": "t0", "op": "delay", "us": 50_000}]
    + [{"id": f"t{i + 1}", "op": "delay", "us": 50_000, "after": [f"t{i}"]} for i in range(12_000)]
}
X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Elsewhere:
    """A NumPy array whose DLPack capsule names another kind of device."""

    CUDA, PINNED = 2, 3

    def __init__(self, array, device):
        self.array, self.device = array, device

    def __dlpack__(self, **_):
        capsule = self.array.__dlpack__(max_version=(1, 0))
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
        # After the version, context, deleter, flags and address.
        ctypes.c_int.from_address(tensor(capsule, b"dltensor_versioned") + 40).value = self.device
        return capsule


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.fixture(scope="module")
def engine():
    return launcher.Launcher()


@contextlib.contextmanager
def daemon_on(device, folder):
    program = Path(os.environ.get("LAUNCHER_BIN", "build/bin"), "launcherd")
    if not program.exists():
        pytest.skip("launcherd is not built; LAUNCHER_BIN names its folder")
    path = folder / "s"
    command = [program, "--socket", path, "--device", device, "--timeout-grace", "0.5"]
    with subprocess.Popen(command) as daemon:
        while not path.exists() and daemon.poll() is None:
            time.sleep(0.01)
        try:
            yield path
        finally:
            daemon.terminate()


@pytest.fixture(scope="module")
def socket(tmp_path_factory):
    with daemon_on("cpu", tmp_path_factory.mktemp("d")) as path:
        yield path


@pytest.fixture(scope="module")
def gpu_socket(tmp_path_factory):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    with daemon_on("cuda:0", tmp_path_factory.mktemp("g")) as path:
        yield path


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
                    print(error.code, "spawn" in error.message)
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


def test_what_cannot_be_used_in_place_is_named(socket):
    with launcher.Client(socket) as client:
        for use in (launcher.Graph().wrap, client.share):
            with pytest.raises(launcher.Error, match="read-only"):
                use(Elsewhere(read_only(X), Elsewhere.CUDA))
            with pytest.raises(launcher.Error, match="this NoneType is not an array"):
                use(None)
        with pytest.raises(launcher.Error, match="no elements"):
            client.share(Elsewhere(X[:0], Elsewhere.CUDA))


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
        ({"x": X.astype(np.int16)}, "type must be"),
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


def test_through_the_daemon(socket, tmp_path):
    (tmp_path / "dag.json").write_text(json.dumps(DAG))
    events, large = [], np.linspace(0, 1, 100_000)
    with launcher.Client(socket) as client:
        result = client.run(DAG, {"x": large}, on_task=events.append)
        assert_allclose(result["y"], 2 * large + np.exp(large))
        assert len(events) == 3 and events[-1]["task"] == "join"
        with pytest.raises(launcher.Error, match='did you mean "relu"'):
            client.run({"tasks": [{"op": "rellu"}]})
        assert_allclose(client.run(tmp_path / "dag.json")["y"], 2 + np.e, rtol=1e-6)


@pytest.mark.parametrize("fusion", ["on", "off"])
def test_fusion_can_be_forced_here_and_in_the_daemon(engine, socket, fusion):
    here = engine.run(launcher.Graph.load(DAG), {"x": X}, fusion=fusion)
    for result in (here, launcher.Client(socket).run(DAG, {"x": X}, fusion=fusion)):
        assert result.fused == (fusion == "on")
        assert_allclose(result["y"], 2 * X + np.exp(X), rtol=1e-6)


def test_ctrl_c_cancels_a_job_in_the_daemon(socket):
    client = launcher.Client(socket)
    program = client.prepare(DAG)
    with pytest.raises(KeyboardInterrupt):
        client.run(ENDLESS, on_task=lambda _: signal.raise_signal(signal.SIGINT))
    assert client.status()["jobs_cancelled"] == 1
    assert client.run(program)["y"].shape == (2, 3)


def test_a_prepared_dag_runs_on_named_buffers_and_shared_arrays(socket):
    with launcher.Client(socket) as client:
        client.store("y", X)
        program, x = client.prepare(ACCUMULATE), client.host_array([2, 3])
        x.array[:] = 10
        first = client.run(program, {"step": X}, bind={"x": x})
        second = client.run(program, bind={"x": "y", "y": x}, priority=1)
        assert_array_equal(first["y"], 11 * X)
        assert_array_equal(second["y"], 10 + 11 * X)
        assert_array_equal(x.array, second["y"])
        with pytest.raises(launcher.Error, match=r"float32\[2, 3\], but was given int32"):
            client.run(program, {"step": X.astype(np.int32)}, bind={"x": x})
        client.release("y")
        with pytest.raises(launcher.Error, match='no named buffer "y"'):
            client.run(program, bind={"x": x})
        with pytest.raises(launcher.Error, match="host_array"):
            client.share(X)


def test_a_client_goes_on_after_a_restart_but_its_handles_do_not(socket):
    with launcher.Client(socket) as client:
        program = client.prepare(DAG)
        with pytest.raises(launcher.Error, match="outlasted its timeout"):
            client.run({"tasks": [{"op": "delay", "us": 9_000_000}]}, timeout=0.1)
        with pytest.raises(launcher.Error, match="no handle") as caught:
            client.run(program)
        assert caught.value.code == "not_found"
        assert_allclose(client.run(DAG, {"x": X})["y"], 2 * X + np.exp(X), rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dag": DAG, "inputs": {"z": X}}, 'input "z": the DAG has no such buffer'),
        ({"dag": DAG, "inputs": {"x": [1, 2]}}, "this list is not an array"),
        ({"dag": ACCUMULATE, "bind": {"x": X}}, 'buffer "x": bind takes what share'),
        ({"dag": "absent.json", "inputs": {"x": X}}, "absent.json: cannot read it"),
    ],
)
def test_the_client_names_wrong_arguments(socket, arguments, message):
    with launcher.Client(socket) as client:
        with pytest.raises(launcher.Error, match=message):
            client.run(**arguments)
        assert_array_equal(client.run({"tasks": [], "outputs": ["z"]}, {"z": X})["z"], X)


def test_gpu_tensors_are_used_in_place(gpu_socket):
    import torch

    whole = torch.ones(3, 2, 3, device="cuda")
    torch.cuda.synchronize()
    with launcher.Client(gpu_socket) as client:
        bind = {"x": client.share(whole[0]), "y": client.share(whole[1])}
        client.run(ACCUMULATE, {"step": X}, bind=bind, stream=None)
        assert_array_equal(whole.cpu(), [np.ones_like(X), 1 + X, np.ones_like(X)])
        with pytest.raises(launcher.Error, match="on the GPU"):
            client.run(ACCUMULATE, bind=bind | {"x": client.host_array([2, 3])}, stream=None)


def test_a_job_on_gpu_tensors_waits_for_the_clients_stream(gpu_socket):
    import torch

    x, y = torch.zeros(2, 2, 3, device="cuda")
    stream = torch.cuda.Stream()
    x.fill_(0)
    torch.cuda.synchronize()
    with launcher.Client(gpu_socket) as client, torch.cuda.stream(stream):
        program, bind = client.prepare(ACCUMULATE), {"x": client.share(x), "y": client.share(y)}
        for value in (1, 2):
            torch.cuda._sleep(400_000_000)
            x.fill_(value)
            client.run(program, bind=bind, stream=stream.cuda_stream)
        assert y.unique().tolist() == [3]


def test_the_example_of_gpu_tensors(gpu_socket, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(gpu_socket)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "share_tensors.py"))
    assert capsys.readouterr().out == "y = [0.0, 1.0, 4.0, 9.0]\ny = [0.0, 5.0, 20.0, 45.0]\n"


def test_gpu_tensors_in_expandable_segments_name_that_setting(gpu_socket):
    import torch

    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    try:
        with torch.cuda.stream(torch.cuda.Stream()):  # It has no cached blocks.
            x = torch.empty(1 << 24, device="cuda")
    finally:
        torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
    with launcher.Client(gpu_socket) as client, pytest.raises(launcher.Error, match="expandable"):
        client.share(x)


def test_gpu_tensors_with_a_wrong_extent_or_handle_are_refused(gpu_socket):
    import torch

    x = torch.ones(4, device="cuda")
    handle, offset = _cuda.export_memory(0, x.data_ptr())
    request = {"request": "share", "cuda_memory": handle, "offset": offset, "size": 16}
    connection = Connection(str(gpu_socket))
    with pytest.raises(launcher.Error, match="outside the shared allocation"):
        connection.ask(request | {"size": 1 << 36})
    with pytest.raises(launcher.Error, match="opening a memory handle"):
        connection.ask(request | {"cuda_memory": "0" * 128})
    assert connection.ask(request)["size"] == 16
    connection.close()


def test_gpu_memory_may_be_freed_once_it_is_released_or_the_client_closed(gpu_socket):
    import torch

    client = launcher.Client(gpu_socket)
    for value in range(6):
        x, y = torch.full((1 << 23,), float(value), device="cuda")[:12].view(2, 2, 3)
        bind = {"x": client.share(x), "y": client.share(y)}
        assert_array_equal(client.run(ACCUMULATE, bind=bind)["y"], np.full_like(X, 2 * value))
        if value % 2:
            client.close()
        else:
            for name in bind:
                client.release(bind[name])
        del x, y, bind
        torch.cuda.empty_cache()  # The next allocation takes this one's place.


def test_a_killed_clients_gpu_memory_is_unmapped_after_its_work(gpu_socket):
    script = """if True:
        import os, signal, sys, torch, launcher
        client = launcher.Client(sys.argv[1])
        tasks = [
            {"op": "neg", "in": "x", "out": "x", "notify": True},
            {"op": "delay", "in": "x", "us": 1_000_000},
            {"op": "neg", "in": "x", "out": "x"},
        ]
        dag = {"buffers": {"x": {"shape": [4], "external": True}}, "tasks": tasks}
        bind = {"x": client.share(torch.ones(4, device="cuda"))}
        client.run(dag, bind=bind, on_task=lambda _: os.kill(os.getpid(), signal.SIGKILL))
    """
    assert subprocess.run([sys.executable, "-c", script, gpu_socket]).returncode == -signal.SIGKILL
    with launcher.Client(gpu_socket) as client:
        deadline = time.monotonic() + 10
        while client.status()["shared_bytes"]:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert_allclose(client.run(DAG)["y"], 2 + np.e, rtol=1e-6)
        assert client.status()["restarts"] == 0


def test_a_missing_daemon_is_named(tmp_path):
    with pytest.raises(launcher.Error, match="nobody"):
        launcher.Client(tmp_path / "nobody")
