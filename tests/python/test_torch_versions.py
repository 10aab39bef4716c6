"""What differs between releases of PyTorch and of Python, and how a mismatch is reported."""

import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from torch_support import assert_same_runs

from launcher.torch.compat import build

WHEEL = ["2.12.1-cpu", "2.12.1-cu13", "2.16.0-cpu", "2.16.0-cu13"]
SERIES = tuple(map(int, torch.__version__.split(".")[:2]))


@pytest.mark.parametrize(
    ("version", "cuda", "has_gpu", "chosen"),
    [
        ("2.12.1+cu130", "13.0", True, "2.12.1-cu13"),
        ("2.16.0+cu132", "13.2", False, "2.16.0-cu13"),
        ("2.16.0+cpu", None, False, "2.16.0-cpu"),
        ("2.16.0+cu128", "12.8", False, "2.16.0-cpu"),
    ],
)
def test_the_build_for_the_installed_pytorch_is_chosen(version, cuda, has_gpu, chosen):
    assert build.choose(WHEEL, version, cuda, has_gpu) == chosen


@pytest.mark.parametrize(
    ("builds", "source", "version", "cuda", "command"),
    [
        ([], None, "2.10.0+cu130", "13.0", "'torch>=2.11,<2.17'"),
        (WHEEL, None, "2.17.0+cu132", "13.2", "torch==2.16.0"),
        (["2.11.0-cu13"], "file:///src", "2.17.0+cu132", "13.2", "torch==2.11.0"),
        (["2.11.0-cu13"], "file:///src", "2.11.0+cu128", "12.8", "reinstall torch==2.11.0"),
        (["2.11.0-cu13"], "file:///src", "2.12.0+cu128", "12.8", "reinstall torch==2.11.0"),
        (WHEEL, None, "2.16.1+cu132", "13.2", "torch==2.16.0"),
        (WHEEL, None, "2.16.0+cu128", "12.8", "--force-reinstall torch==2.16.0"),
        (["2.11.0-cu13"], "git+https://x/y@1", "2.16.0+cu132", "13.2", "dir git+https://x/y@1"),
        (["2.16.0-cu13"], "file:///src", "2.16.0+cpu", None, "--no-cache-dir file:///src"),
        ([], "file:///src", "2.16.0+cu132", "13.2", "--no-cache-dir file:///src"),
    ],
)
def test_a_pytorch_that_is_not_served_gets_one_command(
    monkeypatch, builds, source, version, cuda, command
):
    monkeypatch.setattr(build, "_source", lambda: source)
    with pytest.raises(ImportError, match=f"-m pip install .*{re.escape(command)}$") as caught:
        build.choose(builds, version, cuda, has_gpu=True)
    assert version.partition("+")[0] in str(caught.value)


def test_a_build_without_cuda_says_so_beside_a_gpu():
    with pytest.warns(RuntimeWarning, match="without the CUDA toolkit 13.*pip install"):
        assert build.choose(["2.16.0-cpu"], "2.16.0+cu132", "13.2", has_gpu=True) == "2.16.0-cpu"


def test_the_scripts_and_the_metadata_name_the_same_versions():
    root = Path(__file__).parents[2]
    listed = re.search(r"torch_releases=\((.*)\)", (root / "tools/setup/python.sh").read_text())
    series = {tuple(map(int, release.split(".")[:2])) for release in listed[1].split()}
    assert series == {(2, minor) for minor in range(build.FIRST[1], build.LAST[1] + 1)}
    assert f'"{build._SUPPORTED}"' in (root / "pyproject.toml").read_text()


def test_the_import_says_that_pytorch_is_missing():
    script = "import sys; sys.modules['torch'] = None; import launcher.torch"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert re.search(r"ImportError: .* needs PyTorch. Run: .*pip install torch==2", done.stderr)


@pytest.mark.parametrize("way", ["live", "serial"])
def test_pytorchs_tensors_of_zeros_keep_their_meaning(device, way):
    def compute(x):
        zeros = torch._efficientzerotensor(x.shape, device=device)
        return x * 2 + zeros, (x * zeros)._is_zerotensor(), zeros.t().exp(), torch.cat([x, zeros])

    def program(wrap):
        fast = wrap(compute)
        while True:
            yield fast(torch.randn(3, 3, device=device))

    assert_same_runs(program, mode=way)
    with pytest.raises(RuntimeError, match="ZeroTensors are immutable"):
        torch._efficientzerotensor([2]).add_(1)


def test_a_negated_view_keeps_its_sign_in_products_and_sums(device):
    def program(wrap):
        fast = wrap(lambda x, w: ((x @ w).tanh() + x.sum(0), x.softmax(0)))
        while True:
            x, w = torch.randn(2, 8, 8, device=device)
            yield fast(torch._neg_view(x), w)

    assert assert_same_runs(program, mode="serial", fusion="on").stats.replayed > 0


@pytest.mark.skipif(SERIES < (2, 13), reason="PyTorch has no Python in front of kernels yet")
def test_workers_go_around_the_python_in_front_of_a_kernel():
    script = """if True:
        import torch, launcher.torch
        from torch._native import registry
        from launcher.torch.compat import gates
        asked = []
        def never(*_): return bool(asked.append(1))
        never.__module__ = "torch._native.ops.test"
        registry.register_op_override("native", "aten", "bmm", "CPU", cond=never, impl=never)
        registry._register_all_overrides()
        gates.go_around_python("CPU")
        x = torch.randn(2, 3, 3)
        square = lambda x: torch.bmm(x, x).tanh()
        fast = launcher.torch.parallelize(square, mode="threads")
        results = [fast(x) for _ in range(5)]
        print(len(asked), fast.stats.replayed > 0, end=" ")
        print(torch.allclose(results[-1], square(x)), len(asked))
        registry.deregister_op_overrides(disable_op_symbols="bmm")
        print(torch.allclose(results[-1], square(x)), len(asked))
    """
    shown = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert shown == "0 True True 1\nTrue 1\n"


def test_another_thread_in_the_same_code_hides_no_read(device):
    settings = {"scale": 1.0}

    class Holder:
        scale = 1.0

    def compute(x, holder):
        for _ in range(2000):
            pass
        return x * holder.scale + settings["scale"] if x is not None else None

    def program(wrap):
        holder, is_done = Holder(), threading.Event()
        fast = wrap(lambda x: compute(x, holder).tanh())

        def keep_running():
            while not is_done.is_set():
                compute(None, holder)

        other, interval = threading.Thread(target=keep_running), sys.getswitchinterval()
        sys.setswitchinterval(1e-5)
        other.start()
        try:
            seen = [fast(torch.ones(2, device=device)) for _ in range(4)]
        finally:
            is_done.set()
            other.join()
            sys.setswitchinterval(interval)
        yield from seen
        while True:
            holder.scale -= 0.25
            yield fast(torch.ones(2, device=device))

    assert assert_same_runs(program, mode="serial").stats.replayed > 0


def test_a_custom_operator_may_return_one_argument_and_write_another(device):
    library = torch.library.Library("launcher_versions", "DEF")
    library.define("mix(Tensor(a) x, Tensor(b!) y) -> Tensor(a)")
    library.impl("mix", lambda x, y: (y.add_(x), x)[1], "CompositeExplicitAutograd")

    def program(wrap):
        total = torch.zeros(2, device=device)
        fast = wrap(lambda x: torch.ops.launcher_versions.mix(x + 1, total) * total)
        while True:
            yield fast(torch.randn(2, device=device))

    try:
        assert_same_runs(program, mode="serial")
    finally:
        library._destroy()
