"""parallel(): closures that are new on every call, recorded by their code."""

import builtins
import dis
import functools
import gc
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from launcher.torch import _native
from launcher.torch.calls.family import is_collection_asked_for
from launcher.torch.calls.options import Fusion, Mode, Options
from launcher.torch.calls.runner import Runner
from launcher.torch.proof import policy
from launcher.torch.proof.tree import Nest

_MAX_CALL_SITES = 256


@functools.lru_cache(maxsize=4 * _MAX_CALL_SITES)
def _rebinds(code: types.CodeType) -> bool:
    """Whether it assigns to a variable outside itself, which a copy of it could not."""
    return (
        "globals" in code.co_names
        or any(
            instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")
            or (
                instruction.opname in ("STORE_DEREF", "DELETE_DEREF")
                and instruction.argval in code.co_freevars
            )
            for instruction in dis.get_instructions(code)
        )
        or any(_rebinds(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    )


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
    namespace, code = branch.__globals__, branch.__code__
    named = {name: namespace[name] for name in _globals_of(code) if name in namespace}
    return "function", code, named, tuple(cells), branch.__defaults__, branch.__kwdefaults__


@functools.lru_cache(maxsize=4 * _MAX_CALL_SITES)
def _globals_of(code: types.CodeType) -> tuple[str, ...]:
    names = {i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"}
    names.update(*(_globals_of(it) for it in code.co_consts if isinstance(it, types.CodeType)))
    return tuple(sorted(names | {"__name__", "__package__"}))


def _make_function(
    code: types.CodeType,
    named: dict[str, Any],
    cells: tuple[Any, ...],
    defaults: Any,
    keywords: Any,
) -> Any:
    closure = tuple(map(types.CellType, cells))
    # Native code that imports a module looks for this among its caller's globals.
    namespace = {**named, "__builtins__": builtins}
    function = types.FunctionType(code, namespace, None, defaults, closure)
    function.__kwdefaults__ = keywords
    return function


policy.ROLES[_make_function.__code__] = policy.Role.MAKER


def _put_together(kind: str, *parts: Any) -> Any:
    if kind == "partial":
        return functools.partial(_put_together(*parts[0]), *parts[1], **parts[2])
    return parts[0] if kind == "as is" else _make_function(*parts)


def _run_all(*branches: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(_put_together(*branch)() for branch in branches)


@functools.lru_cache(maxsize=_MAX_CALL_SITES)
def _runner(site: tuple[int, ...], mode: Mode, fusion: Fusion, check: bool) -> Runner:
    if _on_collection not in gc.callbacks:
        gc.callbacks.append(_on_collection)
    return Runner(_run_all, "parallel()", Options(mode, fusion, check))


# Those that may hold a model, and whether each has run since the last full collection.
_holders: weakref.WeakKeyDictionary[Runner, bool] = weakref.WeakKeyDictionary()


def _on_collection(phase: str, facts: dict[str, int]) -> None:
    """There is no wrapper here whose end would free the models that recordings hold."""
    if phase != "start" or facts["generation"] != 2:
        return
    is_asked_for = is_collection_asked_for()
    for runner, has_run in list(_holders.items()):
        if has_run and not is_asked_for:
            _holders[runner] = False
        else:
            _holders.pop(runner, None)
            runner.release()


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
    if torch.compiler.is_dynamo_compiling() or _native.is_recording():
        return tuple(branch() for branch in branches)
    parts = tuple(map(_take_apart, branches))
    # Each layer that runs this code has recordings of its own.
    site = tuple(
        id(thing) for thing in Nest(parts).objects if isinstance(thing, types.CodeType | nn.Module)
    )
    runner = _runner(site, mode, fusion, check)
    try:
        results: tuple[Any, ...] = runner.call(parts, {})
    finally:
        _holders[runner] = True
    return results
