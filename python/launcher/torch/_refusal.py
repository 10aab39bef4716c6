"""Why a function runs eagerly, and which of the user's lines is the cause."""

import functools
import inspect
import sysconfig
import warnings
from pathlib import Path
from types import FrameType

import torch

_OURS = (str(Path(torch.__file__).parent) + "/", str(Path(__file__).parent) + "/")
_LIBRARIES = (
    *_OURS,
    *(sysconfig.get_path(name) + "/" for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
)


class EagerFallbackWarning(UserWarning):
    """A function could not be recorded, so it runs as ordinary PyTorch code."""


@functools.lru_cache(maxsize=4096)
def is_library(filename: str) -> bool:
    """Whether the file is Python's own or an installed package's."""
    return filename.startswith(_LIBRARIES) or "/site-packages/" in filename


@functools.lru_cache(maxsize=4096)
def is_ours(filename: str) -> bool:
    """Whether the file is PyTorch's or this package's, or glue that they call through."""
    return filename.startswith(_OURS) or filename.endswith("/contextlib.py")


class Refusal(Exception):
    """`reason` completes "it ...". The place is the innermost line outside PyTorch and us."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.filename, self.line = "<unknown>", 0
        frame: FrameType | None = inspect.currentframe()
        while frame is not None:
            filename = frame.f_code.co_filename
            if not is_ours(filename):
                self.filename, self.line = filename, frame.f_lineno
                break
            frame = frame.f_back

    def describe(self, name: str) -> str:
        return f"{name} runs eagerly: at {self.filename}:{self.line} it {self.reason}"

    def warn(self, name: str) -> None:
        warnings.warn_explicit(self.describe(name), EagerFallbackWarning, self.filename, self.line)


class Unsettled(Refusal):
    """The function changed Python state that matters, perhaps only on its first call."""
