"""DAG and .npy files as people and their tools save them, read by the real launcherctl."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
CTL = Path(os.environ.get("LAUNCHER_BIN", ROOT / "build/bin")).resolve() / "launcherctl"
NAME = "вес 重み 🙂"
DAG = {
    "buffers": {NAME: {"data": [1.5, -2]}},
    "tasks": [{"op": "neg", "in": [NAME], "out": "y"}],
    "outputs": ["y"],
}


def ctl(*words, text=None, **options):
    return subprocess.run(
        [CTL, *words], input=text, capture_output=True, check=False, timeout=60, **options
    )


def leave_little_room():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


def is_accepted(dag):
    return ctl("check", "-", text=json.dumps(dag).encode()).returncode == 0


def run_file(folder, data):
    (folder / "my dag.json").write_bytes(data)
    done = ctl("run", folder / "my dag.json", "--device", "cpu", "--out", folder / "my out")
    assert done.returncode == 0, done.stderr
    return np.load(folder / "my out/y.npy")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_marked_unicode_encoding_gives_the_same_result(tmp_path, encoding):
    text = "\ufeff// a comment\r\n" + json.dumps(DAG, ensure_ascii=False, indent=1)
    assert run_file(tmp_path, text.encode(encoding)).tolist() == [-1.5, 2]


def test_damaged_utf16_is_refused_with_its_line():
    done = ctl("check", "-", text='{\n"tasks": []}'.encode("utf-16")[:-1])
    assert done.returncode == 2
    assert b"stdin:2: the text is marked as UTF-16, but cannot be read as that" in done.stderr


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(np.arange(24, dtype=">f8").reshape(2, 3, 4)),
        np.arange(6, dtype=">i4").reshape(2, 3),
        np.array([np.nan, np.inf, -0.0], dtype="<f2"),
        np.array(7, dtype="<i8"),
        np.zeros((0, 3), dtype="<f4", order="F"),
    ],
    ids=["fortran", "big-endian", "special", "no-dimensions", "no-elements"],
)
def test_what_numpy_saves_comes_back_the_same(tmp_path, array, version):
    with (tmp_path / "my x.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    dag = {
        "buffers": {"x": {"file": "my x.npy"}},
        "tasks": [{"op": "copy", "in": "x", "out": "y"}],
        "outputs": "y",
    }
    result = run_file(tmp_path, json.dumps(dag).encode())
    np.testing.assert_array_equal(result, array.astype(array.dtype.newbyteorder("=")), strict=True)


def test_a_pickled_array_is_refused_with_its_place(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}]))
    done = ctl("check", "-", text=json.dumps(with_buffer(file="x.npy")).encode(), cwd=tmp_path)
    assert done.returncode == 2
    assert b'stdin:1: buffer "x": ' in done.stderr
    assert b"pickled" in done.stderr


def test_nan_and_infinities_survive_the_protocol():
    values = ["NaN", "Infinity", "-Infinity"]
    dag = json.dumps(DAG | {"buffers": {NAME: {"data": values}}}).encode()
    job = json.loads(ctl("run", "-", "--device", "cpu", "--json", text=dag).stdout.splitlines()[-1])
    assert job["outputs"]["y"]["data"] == ["NaN", "-Infinity", "Infinity"]


@pytest.mark.parametrize(
    "words",
    [
        ("run", "--out", "."),
        ("run", "--trace", "y.npy"),
        ("explain", "--out", "."),
        ("explain", "--trace", "y.npy"),
        ("explain", "--svg", "y.npy"),
        ("explain", "--evidence", "y.npy"),
    ],
    ids=" ".join,
)
def test_a_write_that_is_cut_short_fails_and_leaves_the_old_file(tmp_path, words):
    (tmp_path / "y.npy").write_text("old")
    options = {"text": json.dumps(DAG).encode(), "cwd": tmp_path, "preexec_fn": leave_little_room}
    done = ctl(*words, "-", "--device", "cpu", **options)
    assert done.returncode != 0
    assert b'y.npy": File too large' in done.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"y.npy": "old"}


def test_a_trace_can_go_to_a_pipe():
    dag = json.dumps(DAG).encode()
    done = ctl("run", "-", "--device", "cpu", "--trace", "/proc/self/fd/2", text=dag)
    assert done.returncode == 0
    assert json.loads(done.stderr)["traceEvents"]


def test_a_trace_is_added_to_an_open_file_and_kept_from_the_daemons_descriptors(tmp_path):
    dag = json.dumps(DAG).encode()
    with (tmp_path / "log").open("a") as log:
        print("kept", file=log, flush=True)
        words = ("-", "--trace", f"/dev/fd/{log.fileno()}")
        assert ctl("run", *words, text=dag, pass_fds=[log.fileno()]).returncode == 0
    first, trace = (tmp_path / "log").read_text().split("\n", 1)
    assert first == "kept"
    assert json.loads(trace)["traceEvents"]
    refused = ctl("submit", *words, "--socket", tmp_path / "s", text=dag)
    assert b"the daemon cannot write to this process's" in refused.stderr


def test_a_link_to_a_new_file_is_written_whole_or_not_at_all(tmp_path):
    (tmp_path / "link").symlink_to("new.json")
    words = ("run", "-", "--device", "cpu", "--trace", tmp_path / "link")
    dag = json.dumps(DAG).encode()
    assert ctl(*words, text=dag, preexec_fn=leave_little_room).returncode != 0
    assert [file.name for file in tmp_path.iterdir()] == ["link"]
    assert ctl(*words, text=dag).returncode == 0
    assert json.loads((tmp_path / "new.json").read_text())["traceEvents"]


@pytest.fixture(scope="module")
def schema():
    jsonschema = pytest.importorskip("jsonschema", reason="the schema's tests need jsonschema")
    document = json.loads((ROOT / "docs/dag.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(document)
    return jsonschema.Draft202012Validator(document)


def test_the_examples_fit_the_schema(schema):
    examples = [file.read_text() for file in (ROOT / "examples").rglob("*.json")]
    assert len(examples) >= 5
    for workload in ("towers", "lstm", "pipeline"):
        generate = [sys.executable, ROOT / "examples/workloads/generate.py", workload, "--small"]
        examples.append(subprocess.check_output(generate, text=True))
    for text in examples:
        lines = (line for line in text.splitlines() if not line.lstrip().startswith("//"))
        schema.validate(json.loads("\n".join(lines)))


def with_buffer(**fields):
    return {"buffers": {"x": fields}, "tasks": []}


def with_task(**fields):
    return {"buffers": {"x": {"shape": [2]}}, "tasks": [fields]}


@pytest.mark.parametrize(
    ("dag", "valid"),
    [
        ({"$schema": "dag.schema.json", "version": 1.0, "tasks": []}, True),
        ({"version": 2, "tasks": []}, False),
        ({"task": []}, False),
        ({"tasks": [], "colour": 1}, False),
        (with_buffer(shape=2.0), True),
        (with_buffer(data=[["NaN", 1]]), True),
        (with_buffer(shape=[2], external=True), True),
        (with_buffer(shape=[2], external=False, fill=1), True),
        (with_buffer(shape=[2], external=True, fill=1), False),
        (with_buffer(shape=[2], fill=1, random=1), False),
        (with_buffer(shape=[2], scale=2), False),
        (with_buffer(shape=[2], dtype="float"), False),
        (with_buffer(shape=[-1]), False),
        (with_buffer(shape=[1] * 9), False),
        (with_buffer(fill=1), False),
        (with_task(op="sum", out="y", axis=-1, **{"in": "x"}), True),
        (with_task(op="sum", out="y", axis=0.5, **{"in": "x"}), False),
        (with_task(op="delay", us=10, id=""), False),
        (with_task(op="delay", us=10, notify=1), False),
        (with_task(us=10), False),
        (with_task(op="kernel", source="", entry="k", args=[{"in": "x", "out": "x"}]), False),
    ],
)
def test_the_schema_and_the_parser_agree(schema, dag, valid):
    assert schema.is_valid(dag) == valid
    assert is_accepted(dag) == valid
