"""A graph that torch.compile has made, as operators: its allocations, and its kernels' launches."""

import functools
import inspect
import struct
import types
import weakref
from typing import Any

import torch
from torch import Tensor
from torch._inductor.output_code import CompiledFxGraph
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

from launcher.torch import _native
from launcher.torch.compat.internals import copy_of
from launcher.torch.proof.policy import question

_WARP_THREADS = 32
_ALIGNMENT_BYTES = 16
# How each kind of parameter is packed into its word.
_FORMATS = {"f": "<f4x", "d": "<d", "K": "<Q"}
_C: Any = torch._C
# They only look at layouts, or give what only a launch is passed.
_NATIVES: dict[str, Any] = {
    "assert_alignment": _C._dynamo.guards.assert_alignment,
    "assert_size_stride": _C._dynamo.guards.assert_size_stride,
    "get_raw_stream": getattr(_C, "_cuda_getCurrentRawStream", None),
    "reinterpret_tensor": _C._dynamo.guards._reinterpret_tensor,
}

PART = CompiledFxGraph.__call__
_launch = torch.ops.launcher.kernel_.default
_original_call = copy_of(PART)
_original_run = copy_of(CachingAutotuner.run)
_copies: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _allocate(size: Any, stride: Any, dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


def _call_native(name: str, *args: Any) -> Any:
    return _NATIVES[name](*args)


def _set_aside(name: str) -> Any:
    return lambda *args: _native.aside(_call_native, name, *args)


@question
def _code_of(graph: CompiledFxGraph) -> tuple[Any, ...] | None:
    """A copy of its generated function that makes its tensors through the dispatcher, and what that
    is bound to.
    """
    call: Any = graph.current_callable
    if getattr(call, "__qualname__", "").startswith("align_inputs_from_check_idxs."):
        call = inspect.getclosurevars(call).nonlocals["model"]
    function, *bound = (call.__func__, call.__self__) if inspect.ismethod(call) else (call,)
    if not inspect.isfunction(function) or "empty_strided_cuda" not in function.__globals__:
        return None
    if function not in _copies:
        scope = function.__globals__ | {"empty_strided_cuda": _allocate}
        scope |= {name: _set_aside(name) for name in _NATIVES}
        scope = {name: value for name, value in scope.items() if name not in ("call", "runner")}
        _copies[function] = types.FunctionType(function.__code__, scope)
    return _copies[function], *bound


def _are_aligned(inputs: list[Any]) -> bool:
    return not any(
        it.storage_offset() * it.itemsize % _ALIGNMENT_BYTES
        for it in inputs
        if isinstance(it, Tensor)
    )


def _call(self: CompiledFxGraph, inputs: list[Any]) -> Any:
    code = _code_of(self)
    if code is None or not _native.aside(_are_aligned, inputs):
        return _original_call(self, inputs)
    return code[0](*code[1:], inputs)


@question
def _launcher_of(tuner: Any) -> Any:
    """None until it has chosen one that PyTorch launches by itself."""
    launchers = tuner.launchers
    return launchers[0] if len(launchers) == 1 and hasattr(launchers[0], "_is_static") else None


def _describe(tuner: Any, launcher: Any, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """The arguments of launcher::kernel_."""
    kernel, seen = launcher.__globals__["runner"].__self__, []
    scope = launcher.__globals__ | {"runner": lambda *given: seen.extend(given)}
    types.FunctionType(launcher.__code__, scope)(*args, None)
    (x, y, z, _), values = seen[:4], seen[4:]
    changed = tuner.inductor_meta.get("mutated_arg_names", ())
    named = zip(inspect.signature(launcher).parameters, args, strict=False)
    tensors = [(name, it) for name, it in named if isinstance(it, Tensor)]
    read = [it for name, it in tensors if name.startswith("in_ptr") and name not in changed]
    written = [it for name, it in tensors if not name.startswith("in_ptr") or name in changed]
    places = {id(it): place for place, it in enumerate((*written, *read))}
    kinds = list(zip(kernel.arg_tys, values, strict=True))
    # A kernel that the user wrote may make addresses of its own.
    if tuner.custom_kernel or any((kind == "O") != isinstance(it, Tensor) for kind, it in kinds):
        return None
    pack = functools.partial(struct.unpack, "<q")
    words = [
        0 if kind == "O" else pack(struct.pack(_FORMATS.get(kind, "<q"), it))[0]
        for kind, it in kinds
    ]
    sources = [places[id(it)] if kind == "O" else -1 for kind, it in kinds]
    scratch = kernel.has_global_scratch + kernel.has_profile_scratch
    sizes = [kernel.function, x, y, z, kernel.num_warps * _WARP_THREADS, kernel.shared]
    return written, read, sizes, words + [0] * scratch, sources + [-1] * scratch


def _run(self: Any, *args: Any, stream: int, **kwargs: Any) -> Any:
    launcher = None if kwargs else _launcher_of(self)
    launch = launcher and _native.aside(_describe, self, launcher, args)
    if launch is None:
        return _original_run(self, *args, stream=stream, **kwargs)
    return _launch(*launch)


_native.substitute(PART, _call, False)
_native.substitute(CachingAutotuner.run, _run, False)
