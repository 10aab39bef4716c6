"""parallel(): closures that are new on every call, recorded by their code."""

import dis
import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from launcher.torch._options import Fusion, Mode, Options
from launcher.torch._runner import Runner
from launcher.torch._state import Template
from launcher.torch._tree import Call

_MAX_CALL_SITES = 256


@functools.lru_cache(maxsize=4 * _MAX_CALL_SITES)
def _rebinds(code: types.CodeType) -> bool:
    """Whether it assigns to a variable outside itself, which a copy of it could not."""
    return any(
        instruction.opname == "STORE_GLOBAL"
        or (instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars)
        for instruction in dis.get_instructions(code)
    ) or any(_rebinds(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))


def _take_apart(branch: Any) -> tuple[Any, ...]:
    """The branch as a nest of arguments, in which all that is new on each call is a leaf."""
    if isinstance(branch, functools.partial):
        return "partial", _take_apart(branch.func), branch.args, branch.keywords
    if isinstance(branch, types.MethodType):
        return "partial", ("as is", branch.__func__), (branch.__self__,), {}
    if isinstance(branch, types.BuiltinMethodType) and isinstance(branch.__self__, Tensor):
        return "partial", ("as is", getattr(Tensor, branch.__name__)), (branch.__self__,), {}
    if not isinstance(branch, types.FunctionType) or _rebinds(branch.__code__):
        return "as is", branch
    try:
        cells = [cell.cell_contents for cell in branch.__closure__ or ()]
    except ValueError:  # A variable has no value yet.
        return "as is", branch
    namespace, names = branch.__globals__, branch.__code__.co_names
    tensors = {name: namespace[name] for name in names if isinstance(namespace.get(name), Tensor)}
    template = _template(branch.__code__, id(namespace), tuple(tensors))
    template.namespace = namespace
    return "function", template, cells, branch.__defaults__, branch.__kwdefaults__, tensors


@functools.lru_cache(maxsize=4 * _MAX_CALL_SITES)
def _template(code: types.CodeType, namespace_id: int, passed: tuple[str, ...]) -> Template:
    return Template(code, passed)


def _put_together(kind: str, *parts: Any) -> Any:
    if kind == "partial":
        return functools.partial(_put_together(*parts[0]), *parts[1], **parts[2])
    if kind == "as is":
        return parts[0]
    template, cells, defaults, keywords, tensors = parts
    namespace = template.namespace | tensors if tensors else template.namespace
    closure = tuple(map(types.CellType, cells))
    function = types.FunctionType(template.code, namespace, None, defaults, closure)
    function.__kwdefaults__ = keywords
    return function


def _run_all(*branches: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(_put_together(*branch)() for branch in branches)


@functools.lru_cache(maxsize=_MAX_CALL_SITES)
def _runner(site: tuple[int, ...], mode: Mode, fusion: Fusion, check: bool) -> Runner:
    return Runner(_run_all, "parallel()", Options(mode, fusion, check))


def parallel(
    *branches: Callable[[], Any], mode: Mode = "auto", fusion: Fusion = "auto", check: bool = False
) -> tuple[Any, ...]:
    """Calls each branch, with their independent operators at once, and returns their results.

    The branches may be new closures on every call: what they capture counts as their arguments.
    """
    for branch in branches:
        if not callable(branch):
            raise TypeError(
                f"parallel() takes functions, such as `lambda: f(x)`, not {type(branch).__name__}"
            )
    if torch.compiler.is_dynamo_compiling():
        return tuple(branch() for branch in branches)
    call = Call(tuple(map(_take_apart, branches)), {})
    # Each layer that runs this code has recordings of its own.
    site = tuple(id(thing) for thing in call.objects if isinstance(thing, Template | nn.Module))
    results: tuple[Any, ...] = _runner(site, mode, fusion, check).run(call)
    return results
