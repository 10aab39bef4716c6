"""Names the user's module and source line behind a recorded operator, or behind a refusal."""

import contextlib
import functools
import inspect
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import CodeType
from typing import NamedTuple

import torch
from torch import nn

_STANDARD = sysconfig.get_path("stdlib") + "/"
_PACKAGE = str(Path(__file__).parent.parent) + "/"
_OURS = (str(Path(torch.__file__).parent) + "/", _PACKAGE, "<frozen")

#: The innermost module being called, and the innermost code and line outside PyTorch and us.
Origin = tuple[nn.Module | None, CodeType | None, int]


@functools.lru_cache(maxsize=4096)
def is_ours(filename: str) -> bool:
    """Whether the file is PyTorch's or this package's, or Python's own."""
    is_standard = filename.startswith(_STANDARD) and "-packages/" not in filename
    return is_standard or filename.startswith(_OURS)


def is_this_package(filename: str) -> bool:
    return filename.startswith(_PACKAGE)


class Refusal(NamedTuple):
    """Why a call's Python cannot be skipped."""

    #: It completes "it ...".
    reason: str
    #: Such as "model.py:31", or empty.
    line: str = ""

    def __str__(self) -> str:
        return f"at {self.line} it {self.reason}" if self.line else f"it {self.reason}"


def line_of(origin: Origin) -> str:
    _, code, line = origin
    return f"{code.co_filename}:{line}" if code else ""


def callers_depth() -> int:
    """The `stacklevel`, for the caller's warning, of the innermost line outside PyTorch and us."""
    frame, depth = inspect.currentframe(), 0
    while frame is not None and is_ours(frame.f_code.co_filename):
        frame, depth = frame.f_back, depth + 1
    return depth


def _modules_in(name: str, value: object, depth: int = 2) -> Iterator[tuple[str, nn.Module]]:
    if isinstance(value, nn.Module):
        yield from value.named_modules(prefix=name)
    elif depth and isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _modules_in(f"{name}[{key!r}]", item, depth - 1)


def _variables_of(function: object) -> Mapping[str, object]:
    code = getattr(function, "__code__", None)
    if code is None:
        return {"": function}
    namespace = getattr(function, "__globals__", {})
    variables = {name: namespace[name] for name in code.co_names if name in namespace}
    cells = getattr(function, "__closure__", None) or ()
    for name, cell in zip(code.co_freevars, cells, strict=False):
        with contextlib.suppress(ValueError):  # The cell is empty.
            variables[name] = cell.cell_contents
    return {"": getattr(function, "__self__", None), **variables}


def labels_for(
    numbers: Iterable[int], origins: Sequence[Origin], function: object, arguments: Iterable[object]
) -> list[str]:
    """Each number is a position among `origins`, or the complement of one in a backward pass."""
    names: dict[int, str] = {}
    given = [(type(argument).__name__, argument) for argument in arguments]
    for variable, value in (*_variables_of(function).items(), *given):
        for name, module in _modules_in(variable, value):
            names.setdefault(id(module), name)

    def label(number: int) -> str:
        if number < 0:
            return f"the backward pass of {label(~number)}"
        called, line = origins[number][0], line_of(origins[number]).rpartition("/")[2]
        kind, name = type(called).__name__, names.get(id(called))
        module = "" if called is None else f"{name} ({kind})" if name else kind
        return f"{module} at {line}" if module and line else module or line

    return list(map(label, numbers))
