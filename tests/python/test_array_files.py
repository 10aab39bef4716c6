"""Arrays in .npz and safetensors files, and the options of launcherctl that name files."""

import io
import json
import struct
import zipfile

import numpy as np
import pytest
from package_support import daemon_on
from test_files import ctl

import launcher

TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
ARRAYS = {name: np.arange(6).reshape(2, 3).astype(name) for name in [*TYPES, "float16", "float64"]}
DOUBLE = {
    "buffers": {"x": {"shape": [2, 3]}},
    "tasks": [{"op": "mul", "in": ["x", 2], "out": "y"}],
    "outputs": ["y"],
}


@pytest.fixture(scope="module")
def read():
    engine = launcher.Launcher("cpu")

    def read_buffer(file, **fields):
        dag = {"buffers": {"x": {"file": file} | fields}, "tasks": [], "outputs": ["x"]}
        return engine.run(launcher.Graph.load(dag))["x"]

    return read_buffer


def refusal(read, file, **fields):
    with pytest.raises(launcher.Error) as raised:
        read(file, **fields)
    assert raised.value.code == "invalid_dag"
    return raised.value.message


def safetensors_of(folder, tensors, data):
    header = json.dumps(tensors).encode()
    (folder / "t.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)
    return folder / "t.safetensors"


def floats(begin, end, shape=(2,)):
    return {"dtype": "F32", "shape": shape, "data_offsets": [begin, end]}


@pytest.mark.parametrize("kind", ["savez", "savez_compressed", "safetensors"])
def test_every_type_is_read_by_its_key(tmp_path, read, kind):
    file = tmp_path / "arrays.npz"
    if kind == "safetensors":
        pytest.importorskip("safetensors.numpy").save_file(ARRAYS, file, {"by": "a test"})
    else:
        getattr(np, kind)(file, **ARRAYS, odd=np.asfortranarray(ARRAYS["int64"].astype(">i2")))
        np.testing.assert_array_equal(read(file, key="odd"), ARRAYS["int16"], strict=True)
    for key, array in ARRAYS.items():
        np.testing.assert_array_equal(read(file, key=key), array, strict=True)
    assert 'no key "flaot16" (did you mean "float16"?)' in refusal(read, file, key="flaot16")
    assert '(did you mean "int8"?)' in refusal(read, file, key="model.int8")
    assert 'give the "key" of one: "bool", "float16"' in refusal(read, file)
    assert "but its file holds int8[2, 3]" in refusal(read, file, key="int8", shape=[6])


@pytest.mark.parametrize(
    ("array", "dtype", "problem"),
    [
        (np.int16([-32768, 7]), "float32", None),
        (np.float64([1, 0]), "bool", None),
        (np.array([True, False]), "int8", None),
        (np.uint64([2**62]), "int64", None),
        (np.float64([0.1, np.nan]), "float16", None),
        (np.int64([1, 2**53 + 1]), "float64", "element 1, which is 9007199254740993"),
        (np.float32([0.5]), "int32", "int32 cannot hold its element 0, which is 0.5"),
        (np.float32([np.nan]), "int64", "which is nan"),
        (np.float64([2.0**63]), "int64", "cannot hold"),
        (np.int8([-1]), "uint32", "which is -1"),
        (np.uint8([2]), "bool", "which is 2"),
        (np.int32([70000]), "float16", "which is 70000"),
        (np.uint64([2**63]), "float64", "2^63 or more"),
    ],
)
def test_a_file_is_converted_only_without_loss_or_between_floats(
    tmp_path, read, array, dtype, problem
):
    np.save(tmp_path / "x.npy", array)
    if problem:
        assert problem in refusal(read, tmp_path / "x.npy", dtype=dtype)
    else:
        found = read(tmp_path / "x.npy", dtype=dtype)
        np.testing.assert_array_equal(found, array.astype(dtype), strict=True)


def test_a_bool_npy_file_without_a_dtype_is_uint8(tmp_path, read):
    np.save(tmp_path / "x.npy", ARRAYS["bool"])
    assert read(tmp_path / "x.npy").dtype == np.uint8


@pytest.mark.parametrize(
    ("tensors", "size", "problem"),
    [
        ({"a": floats(0, 8), "b": floats(8, 16)}, 15, 'cut short: "b" ends at byte 16'),
        ({"a": floats(0, 8), "b": floats(4, 12)}, 12, 'its tensors "a" and "b" overlap'),
        ({"a": floats(0, 8, [2**30])}, 8, "needs 4294967296 bytes, but its header gives it 8"),
        ({"a": floats(0, 8, [2**40, 2**40])}, 8, "is too large"),
        ({"a": floats(8, 0)}, 8, "8 to 0 is not a range"),
        ({"a": {"dtype": "F32"}}, 0, 'damaged at "a": it has no "shape"'),
        ({"a": floats(0, 2) | {"dtype": "F8_E4M3"}}, 2, 'its type "F8_E4M3" is not supported'),
    ],
)
def test_a_damaged_safetensors_file_is_refused(tmp_path, read, tensors, size, problem):
    assert problem in refusal(read, safetensors_of(tmp_path, tensors, bytes(size)), key="a")


def test_only_the_named_array_is_read(tmp_path, read):
    file = safetensors_of(tmp_path, {"a": floats(0, 8), "huge": floats(8, 2**36, [2**34 - 2])}, b"")
    with file.open("ab") as sparse:
        sparse.truncate(file.stat().st_size + 2**36)
    assert read(file, key="a").tolist() == [0, 0]
    dag = {"buffers": {"a": {"file": str(file), "key": "a"}}, "tasks": [], "outputs": ["a"]}
    with (
        daemon_on("cpu", tmp_path, "--max-memory-mib", "8") as socket,
        launcher.Client(socket) as client,
    ):
        assert client.run(dag)["a"].tolist() == [0, 0]


def test_a_damaged_npz_file_is_refused(tmp_path, read):
    file = tmp_path / "x.npz"
    np.savez(file, a=np.full(1000, 0x55, "uint8"))
    whole = file.read_bytes()
    file.write_bytes(whole[:-30])
    assert "cut short or damaged" in refusal(read, file)
    file.write_bytes(whole.replace(b"UUUU", b"UUUV", 1))
    assert "CRC" in refusal(read, file)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (2**38,)}
    )
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", header.getvalue())
    assert "needs 1099511627776 bytes, and it has 0" in refusal(read, file)
    np.savez(file, a=np.array([{}]))
    assert "pickled" in refusal(read, file)


def run_json(folder, *words, dag=DOUBLE):
    done = ctl(*words, "--json", text=json.dumps(dag).encode(), cwd=folder)
    return done.returncode, json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("command", ["run", "explain"])
def test_input_replaces_a_buffer_for_one_run(tmp_path, command):
    np.savez(tmp_path / "in.npz", x=ARRAYS["int16"], other=ARRAYS["int8"] + 1, short=np.ones(2))
    words = [command, "-", "--device", "cpu", "--mode", "serial", "--out", ".", "--input"]
    for given, wanted in [("x=in.npz", ARRAYS["int16"]), ("x=in.npz:other", ARRAYS["int8"] + 1)]:
        assert run_json(tmp_path, *words, given)[0] == 0
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), 2 * wanted)
    for given, problem in [
        ("x=in.npz:short", "holds float64[2]"),
        ("z=in.npz", 'input "z": the DAG has no such buffer'),
        ("xx=in.npz", 'did you mean "x"?'),
        ("y=in.npz:x", 'input "y": it has no contents to replace'),
        ("x=absent.npy", "No such file"),
        ("x=y.npy", "y.npy"),
    ]:
        status, event = run_json(tmp_path, *words, given)
        assert (status, problem in event["message"]) == (2, True), event


def test_a_named_buffer_is_stored_bound_replaced_and_fetched(tmp_path):
    np.savez(tmp_path / "in.npz", **ARRAYS)
    dag = {
        "buffers": {"x": {"shape": [2, 3]}, "sum": {"shape": [2, 3], "external": True}},
        "tasks": [{"op": "add", "in": ["sum", "x"], "out": "sum"}],
    }
    with daemon_on("cpu", tmp_path) as socket:

        def ask(*words):
            return run_json(tmp_path, *words, "--socket", socket, dag=dag)

        def fetched():
            assert ask("fetch", "kept", "kept.npy")[0] == 0
            return np.load(tmp_path / "kept.npy")

        assert ask("store", "kept", "in.npz:int8", "--dtype", "float32")[0] == 0
        assert ask("submit", "-", "--bind", "sum=kept", "--input", "x=in.npz:int64")[0] == 0
        np.testing.assert_array_equal(fetched(), 2 * ARRAYS["int8"].astype("float32"), strict=True)
        assert "--replace" in ask("store", "kept", "in.npz:bool")[1]["message"]
        assert ask("store", "kept", "in.npz:bool", "--replace")[0] == 0
        np.testing.assert_array_equal(fetched(), ARRAYS["bool"], strict=True)
        assert 'did you mean "kept"?' in ask("fetch", "kep", "kept.npy")[1]["message"]
        assert ask("fetch", "kept", "absent/kept.npy")[1]["code"] == "io_error"
        for name in ("in.npz", "w.safetensors:key"):
            assert "writes a .npy file" in ask("fetch", "kept", name)[1]["message"]
        assert set(np.load(tmp_path / "in.npz")) == set(ARRAYS)

        dag["buffers"]["go"] = {"data": True}
        dag["tasks"] = [{"op": "while", "condition": "go", "max_rounds": 2, "tasks": dag["tasks"]}]
        assert ask("store", "kept", "in.npz:int8", "--dtype", "float32", "--replace")[0] == 0
        assert ask("submit", "-", "--bind", "sum=kept", "--input", "x=in.npz:int64")[0] == 1
        assert "--accept-partial" in ask("fetch", "kept", "kept.npy")[1]["message"]
        assert ask("fetch", "kept", "kept.npy", "--accept-partial")[0] == 0
        np.testing.assert_array_equal(fetched(), 3 * ARRAYS["int8"])
