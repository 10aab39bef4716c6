"""The package's client of the daemon."""

import json
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from package_support import ACCUMULATE, DAG, ENDLESS, Elsewhere, X, daemon_on, read_only

import launcher


@pytest.fixture(scope="module")
def socket(tmp_path_factory):
    with daemon_on("cpu", tmp_path_factory.mktemp("d"), "--timeout-grace", "0.5") as path:
        yield path


def test_what_cannot_be_used_in_place_is_named(socket):
    with launcher.Client(socket) as client:
        for use in (launcher.Graph().wrap, client.share):
            with pytest.raises(launcher.Error, match="read-only"):
                use(Elsewhere(read_only(X), Elsewhere.CUDA))
            with pytest.raises(launcher.Error, match="this NoneType is not an array"):
                use(None)
        with pytest.raises(launcher.Error, match="no elements"):
            client.share(Elsewhere(X[:0], Elsewhere.CUDA))


def test_through_the_daemon(socket, tmp_path):
    (tmp_path / "dag.json").write_text(json.dumps(DAG))
    events, large = [], np.linspace(0, 1, 100_000)
    with launcher.Client(socket) as client:
        result = client.run(DAG | {"buffers": {}}, {"x": large}, on_task=events.append)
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
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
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


def test_a_missing_daemon_is_named(tmp_path):
    with pytest.raises(launcher.Error, match="nobody"):
        launcher.Client(tmp_path / "nobody")
