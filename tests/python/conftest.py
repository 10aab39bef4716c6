import importlib.util
import os

import pytest

HAS_TORCH = importlib.util.find_spec("torch") is not None
collect_ignore_glob = [] if HAS_TORCH else ["test_torch_*.py"]


def pytest_report_header():
    return None if HAS_TORCH else "PyTorch is not installed: its tests are left out"


def pytest_configure(config):
    if HAS_TORCH:
        # A test that bypasses the launcher by accident would pass without testing anything.
        config.addinivalue_line("filterwarnings", "error::launcher.torch.EagerFallbackWarning")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """A device for tensors, with PyTorch's generators seeded."""
    torch = pytest.importorskip("torch")

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def gpu():
    torch = pytest.importorskip("torch")

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.manual_seed(0)
    return "cuda"


@pytest.fixture(params=["auto", "serial", "threads", "replay"])
def mode(request):
    return request.param


@pytest.fixture(scope="module", params=["cpu", "cuda:0"])
def each_engine(request):
    """A launcher on each device in turn."""
    import launcher

    try:
        return launcher.Launcher(request.param)
    except launcher.Error as error:
        if error.code != "no_device" or "LAUNCHER_REQUIRE_GPU" in os.environ:
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def engine():
    import launcher

    return launcher.Launcher()
