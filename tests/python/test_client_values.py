"""What a Client and a Graph take: inputs, NumPy's values, and other threads and processes."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from package_support import ACCUMULATE, DAG, ENDLESS, X, daemon_on

import launcher

DOUBLE = {"tasks": [{"op": "mul", "in": ["x", 2], "out": "y"}], "outputs": "y"}


@pytest.fixture(scope="module")
def socket(tmp_path_factory):
    with daemon_on("cpu", tmp_path_factory.mktemp("d")) as path:
        yield path


@pytest.fixture
def client(socket):
    with launcher.Client(socket) as client:
        yield client


def gets_its_own_results(client, dag, value):
    inputs = {"x": np.full(X.shape, value, X.dtype)}
    return all((client.run(dag, inputs)["y"] == 2 * value).all() for _ in range(100))


def test_threads_that_share_a_client_get_their_own_results(client):
    prepared = client.prepare(DOUBLE | {"buffers": DAG["buffers"]})
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda n: gets_its_own_results(client, prepared, n), range(4)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_get_connections_of_their_own(client):
    prepared = client.prepare(DAG)
    assert gets_its_own_results(client, DOUBLE, 9)

    def work(value):
        assert gets_its_own_results(client, DOUBLE, value)
        with pytest.raises(launcher.Error, match="no handle"):
            client.run(prepared)
        client.close()

    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=work, args=[value], daemon=True) for value in (1, 2, 3)]
    for worker in workers:
        worker.start()
    assert gets_its_own_results(client, DOUBLE, 4)
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    assert client.run(prepared)["y"].shape == X.shape


def test_a_call_from_inside_a_call_is_refused(client):
    with pytest.raises(launcher.Error, match="in the middle of a call"):
        client.run(DAG, on_task=lambda _: client.status())
    assert client.status()["jobs_open"] == 0


@pytest.mark.parametrize("name", ["left", "exp", "l", "y"])
def test_an_input_that_nothing_would_read_is_refused(client, name):
    with pytest.raises(launcher.Error, match=f'input "{name}": '):
        client.run(DAG, {name: X})


@pytest.mark.parametrize(
    "declared",
    [{"shape": [3, 2]}, {"data": [[1], [2]]}, {"file": "x.npy"}, {"dtype": "int32"}],
    ids=lambda declared: next(iter(declared)),
)
def test_an_input_must_match_what_is_declared(client, declared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X[0])
    with pytest.raises(launcher.Error, match=r"but was given float32\[2, 3\]"):
        client.run(DOUBLE | {"buffers": {"x": declared}}, {"x": X})


@pytest.mark.parametrize(
    "declared", [{"file": "x.npy", "shape": [2, 3]}, {"file": "missing.npy", "dtype": "int32"}]
)
def test_an_input_keeps_the_type_of_a_buffer_with_a_file(client, declared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X.astype(np.int32))
    dag = DOUBLE | {"buffers": {"x": declared}}
    with pytest.raises(launcher.Error, match=r"it is int32\[2, 3\], but was given float32"):
        client.run(dag, {"x": X})
    assert (client.run(dag, {"x": np.ones((2, 3), np.int32)})["y"] == 2).all()


def test_an_input_gives_what_is_left_open(client):
    wide = X.astype(np.float64)
    for buffers in ({}, {"x": {"shape": [2, 3], "fill": 1}}, {"x": {"data": X}}):
        result = client.run(DOUBLE | {"buffers": buffers}, {"x": wide})
        assert_array_equal(result["y"], 2 * wide, strict=True)
    assert client.run(DOUBLE, {"x": np.int64(4)})["y"] == 8
    with pytest.raises(launcher.Error, match="it is external"):
        client.run(ACCUMULATE, {"x": X})


def test_half_written_buffers_are_read_only_when_accepted(client):
    client.store("w", np.float32(0))
    state = {"buffers": {"w": {"shape": [], "external": True}}, "tasks": [], "outputs": "w"}
    count = {"op": "add", "in": ["w", 1], "out": "w"}
    tasks = [count | {"notify": True}, *ENDLESS["tasks"][:1000], count | {"after": "t999"}]

    def stop_after_the_first_write(event):
        if event["task"] == "add#0":
            raise InterruptedError

    with pytest.raises(InterruptedError):
        client.run(state | {"tasks": tasks}, on_task=stop_after_the_first_write)
    with pytest.raises(launcher.Error, match="half written"):
        client.run(state)
    assert client.run(state, accept_partial=True)["w"] == 1


def test_a_dag_may_hold_numpys_values_infinities_and_paths(client, engine, tmp_path):
    np.save(tmp_path / "w.npy", X)
    dag = {
        "buffers": {
            "w": {"file": tmp_path / "w.npy"},
            "mask": {"shape": (np.int64(2),), "dtype": np.float64, "fill": -np.inf},
            "data": {"data": np.array([np.nan, 1]), "dtype": np.dtype("float16")},
        },
        "tasks": [
            {"op": "minimum", "in": ["w", np.float32("inf")], "out": "w"},
            {"op": "sum", "in": "w", "axis": np.int8(0), "out": "total"},
        ],
        "outputs": ["mask", "data", "total"],
    }
    there = client.run(dag, priority=np.int64(1), timeout=np.inf)
    for result in (there, engine.run(launcher.Graph.load(dag))):
        assert_array_equal(result["mask"], np.full(2, -np.inf), strict=True)
        assert_array_equal(result["data"], np.array([np.nan, 1], np.float16), strict=True)
        assert_array_equal(result["total"], X.sum(0))
    assert client.host_array(np.array([2, 1]), np.int32).array.dtype == np.int32


def test_a_value_that_no_dag_can_hold_is_named_and_costs_no_handle(client):
    prepared = client.prepare(DAG)
    with pytest.raises(launcher.Error, match="a value of type complex"):
        client.run({"tasks": [], "name": 1j})
    assert client.run(prepared)["y"].shape == X.shape


def test_a_graph_takes_numpys_numbers_and_types(engine):
    graph = launcher.Graph()
    x = graph.buffer((np.int64(2), 1), np.float64, fill=np.float32(1.5))
    halves = graph.op("sum", graph.op("mul", x, np.float32(0.5)), axis=np.int64(0))
    graph.output(graph.op("cast", halves, dtype=np.float16), "y")
    graph.output(graph.buffer(1, int, fill=2**53 + 1), "n")
    result = engine.run(graph)
    assert_array_equal(result["y"], np.array([1.5], np.float16), strict=True)
    assert result["n"].tolist() == [2**53 + 1]
    with pytest.raises(launcher.Error, match="would round 16777217"):
        graph.buffer([1], fill=2**24 + 1)
    with pytest.raises(launcher.Error, match="both fill and random"):
        graph.buffer([1], fill=1, random=1)
