"""Finds the extension that was built for the installed PyTorch, or says how to get one.

The build runs this file on PyTorch's version.py, to learn the name of that extension's folder.
"""

import importlib.machinery
import importlib.metadata
import json
import re
import runpy
import shlex
import sys
import warnings
from pathlib import Path

FIRST, LAST = (2, 11), (2, 16)
_CUDA = "cu13"
_SUPPORTED = f"torch>={FIRST[0]}.{FIRST[1]},<{LAST[0]}.{LAST[1] + 1}"


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _pip(*words: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *words])


def _has_gpu() -> bool:
    # Asking PyTorch would start CUDA, which a later fork() would not survive.
    return Path("/dev/nvidiactl").exists()


def name_of_build(version: str, cuda: str | None, has_gpu: bool, releases: list[str]) -> str:
    """Such as 2.16.0-cu13. If no build can serve that PyTorch, it raises ImportError, and names one
    of `releases` to install, whose newest is last.
    """
    release, kind = version.partition("+")[0], "cu" + cuda.partition(".")[0] if cuda else "cpu"
    is_in_range = FIRST <= _numbers(version)[:2] <= LAST
    served = f"torch=={release}" if is_in_range else _SUPPORTED
    if releases and release not in releases:
        served = f"torch=={releases[-1]}"
    if not is_in_range:
        raise ImportError(
            f"launcher.torch needs PyTorch {FIRST[0]}.{FIRST[1]} to {LAST[0]}.{LAST[1]}, and "
            f"{version} is installed. Run: {_pip(served)}"
        )
    if has_gpu and kind not in (_CUDA, "cpu"):
        raise ImportError(
            f"launcher.torch needs a PyTorch for CUDA {_CUDA[2:]}, and {version} is installed. "
            f"Run: {_pip('--force-reinstall', served)}"
        )
    return f"{release}-{kind}"


def _source() -> str | None:
    """What pip built the package from. None for a wheel, or if that is unknown."""
    try:
        origin = json.loads(
            importlib.metadata.distribution("launcher").read_text("direct_url.json") or "{}"
        )
    except importlib.metadata.PackageNotFoundError:
        return None
    url: str | None = origin.get("url")
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return None if url is None or url.endswith(".whl") else url


def _rebuild() -> str:
    source = _source() or "."
    command = _pip("--force-reinstall", "--no-deps", "--no-cache-dir", source)
    return f"run: {command}" if source != "." else f"run in launcher's source folder: {command}"


def choose(builds: list[str], version: str, cuda: str | None, has_gpu: bool) -> str:
    """The one among `builds`, whose newest is last, that serves this PyTorch."""
    releases = [build.rpartition("-")[0] for build in builds]
    wanted = name_of_build(version, cuda, has_gpu, releases)
    release = wanted.rpartition("-")[0]
    if wanted in builds:
        return wanted
    if f"{release}-cpu" not in builds:
        made = f"for PyTorch {', '.join(builds)}" if builds else "without PyTorch"
        if builds and _source() is None and release not in releases:
            way = f"Run: {_pip(f'torch=={releases[-1]}')}"
        else:
            way = f"To build for this one, {_rebuild()}"
        raise ImportError(f"launcher was built {made}, and {wanted} is installed. {way}")
    if has_gpu:
        warnings.warn(
            f"launcher was built without the CUDA toolkit {_CUDA[2:]}, so work on the GPU runs "
            f"eagerly. Install the toolkit, then {_rebuild()}",
            RuntimeWarning,
            stacklevel=2,
        )
    return f"{release}-cpu"


def folder_of_extension() -> Path:
    """Raises ImportError if there is none for the installed PyTorch."""
    folder = Path(__file__).parent.with_name("builds")
    found = folder.glob(f"*/_native{importlib.machinery.EXTENSION_SUFFIXES[0]}")
    builds = sorted((file.parent.name for file in found), key=_numbers)
    try:
        import torch
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        way = _pip(f"torch=={builds[-1].rpartition('-')[0]}" if builds else _SUPPORTED)
        then = "" if builds else f", and then {_rebuild()}"
        raise ImportError(f"launcher.torch needs PyTorch. Run: {way}{then}") from error
    return folder / choose(builds, str(torch.__version__), torch.version.cuda, _has_gpu())


if __name__ == "__main__":
    described = runpy.run_path(sys.argv[1])
    try:
        print(name_of_build(described["__version__"], described["cuda"], _has_gpu(), []))
    except ImportError as refusal:
        sys.exit(str(refusal))
