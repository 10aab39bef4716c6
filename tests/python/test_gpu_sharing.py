"""GPU memory that a client shares with the daemon."""

import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from package_support import ACCUMULATE, DAG, X, daemon_on

import launcher
from launcher import _cuda
from launcher._connection import Connection


@pytest.fixture(scope="module")
def gpu_socket(tmp_path_factory):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    with daemon_on("cuda:0", tmp_path_factory.mktemp("g")) as path:
        yield path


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
