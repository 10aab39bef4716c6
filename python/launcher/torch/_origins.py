"""Names the user's module and source line behind each recorded operator."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType

import torch
from torch import nn

from launcher.torch._refusal import is_ours

_MODULE_CALL = nn.Module._call_impl.__code__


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


class Origins:
    def __init__(self, function: object, arguments: Iterable[object]) -> None:
        self._names: dict[int, str] = {}
        given = [(type(argument).__name__, argument) for argument in arguments]
        for variable, value in (*_variables_of(function).items(), *given):
            for name, module in _modules_in(variable, value):
                self._names.setdefault(id(module), name)
        self._of_nodes: dict[int, str] = {}

    def current(self) -> str:
        """Call it for every operator, so that a backward pass can be traced to its forward one."""
        node = torch._C._current_autograd_node()
        if node is not None:
            forward = self._of_nodes.get(node._sequence_nr())
            return f"the backward pass of {forward}" if forward else self._walk()
        origin = self._walk()
        # Autograd has just made this operator's node, if it has one.
        self._of_nodes.setdefault(torch.autograd._get_sequence_nr() - 1, origin)
        return origin

    def _walk(self) -> str:
        """The innermost module, and the innermost line outside PyTorch and us."""
        module = line = ""
        frame: FrameType | None = sys._getframe()
        while frame is not None and not (module and line):
            code = frame.f_code
            if code is _MODULE_CALL and not module:
                called = frame.f_locals["self"]
                kind, name = type(called).__name__, self._names.get(id(called))
                module = f"{name} ({kind})" if name else kind
            elif not line and not is_ours(code.co_filename):
                line = f"{code.co_filename.rpartition('/')[2]}:{frame.f_lineno}"
            elif line and code.co_name == "run" and is_ours(code.co_filename):
                break  # What is further out called the function.
            frame = frame.f_back
        return f"{module} at {line}" if module and line else module or line
