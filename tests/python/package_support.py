"""DAGs and stand-ins that the tests of the package share."""

import contextlib
import ctypes
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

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


@contextlib.contextmanager
def daemon_on(device, folder, *arguments, **options):
    program = Path(os.environ.get("LAUNCHER_BIN", "build/bin"), "launcherd")
    if not program.exists():
        pytest.skip("launcherd is not built; LAUNCHER_BIN names its folder")
    path = folder / "s"
    command = [program, "--socket", path, "--device", device]
    with subprocess.Popen([*command, *arguments], **options) as daemon:
        while not path.exists() and daemon.poll() is None:
            time.sleep(0.01)
        try:
            yield path
        finally:
            daemon.terminate()
