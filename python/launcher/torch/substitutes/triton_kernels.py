"""A launch of a Triton kernel, as an operator that says what it reads and writes."""

import struct
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import knobs  # type: ignore[import-untyped]
from triton.runtime.jit import JITFunction  # type: ignore[import-untyped]

from launcher.torch import _native
from launcher.torch.compat.internals import copy_of, written_by_triton
from launcher.torch.proof.policy import question

_WARP_THREADS = 32
# How each type of parameter is packed into its word.
_FORMATS = {"fp32": "<f4x", "fp64": "<d", "i1": "<q", "i32": "<q", "i64": "<q", "u64": "<Q"}
# A kernel with one of these makes addresses of its own, or cannot be seen into.
_OPAQUE = ("int_to_ptr", "ptr_to_int", "pure = false", "descriptor")
_SCRATCH_PARAMETERS = 2

_launch = torch.ops.launcher.kernel_.default
_original_run = copy_of(JITFunction.run)
_written_names: weakref.WeakKeyDictionary[Any, frozenset[str]] = weakref.WeakKeyDictionary()


class Launch(NamedTuple):
    """The arguments of launcher::kernel_, but for the grid."""

    kernel: Any
    named: dict[str, Any]
    written: list[Tensor]
    read: list[Tensor]
    function: int
    threads: int
    shared_bytes: int
    words: list[int]
    sources: list[int]


def _is_simple(kernel: Any) -> bool:
    facts = kernel.metadata
    return not (
        facts.num_ctas != 1
        or facts.global_scratch_size
        or facts.profile_scratch_size
        or facts.launch_cooperative_grid
        or facts.launch_pdl
        or any(part in kernel.asm["ttir"] for part in _OPAQUE)
    )


def _prepare(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Launch | None:
    if function.pre_run_hooks:
        return None
    kernel = _original_run(function, *args, grid=None, warmup=True, **kwargs)
    if kernel is None or hasattr(kernel, "result") or not _is_simple(kernel):
        return None
    known = {name: value for name, value in kwargs.items() if name in function.arg_names}
    bound = function.signature.bind(*args, **known)
    bound.apply_defaults()
    named = dict(bound.arguments)
    kinds = {name: kind for name, kind in kernel.src.signature.items() if kind != "constexpr"}
    pointers = [name for name, kind in kinds.items() if kind[0] == "*"]
    device = torch.device("cuda", torch.cuda.current_device())
    if (
        not pointers
        or any(not isinstance(named[it], Tensor) or named[it].device != device for it in pointers)
        or any(kind not in _FORMATS for name, kind in kinds.items() if name not in pointers)
    ):
        return None
    if kernel not in _written_names:
        _written_names[kernel] = written_by_triton(function, named)
    pointers.sort(key=lambda name: name not in _written_names[kernel])
    count = len(_written_names[kernel].intersection(pointers))
    tensors = [named[name] for name in pointers]
    words = [
        0 if name in pointers else struct.unpack("<q", struct.pack(_FORMATS[kind], named[name]))[0]
        for name, kind in kinds.items()
    ]
    sources = [pointers.index(name) if name in pointers else -1 for name in kinds]
    kernel._init_handles()
    return Launch(
        kernel,
        named,
        tensors[:count],
        tensors[count:],
        kernel.function,
        kernel.metadata.num_warps * _WARP_THREADS,
        kernel.metadata.shared,
        words + [0] * _SCRATCH_PARAMETERS,
        sources + [-1] * _SCRATCH_PARAMETERS,
    )


@question
def _settings_of(function: Any, kernel: Any) -> tuple[Any, ...] | None:
    """All beside its arguments that decides what a launch does. Asking keeps the kernel loaded."""
    hooks = (knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook)
    if function.pre_run_hooks or any(getattr(hook, "calls", hook) for hook in hooks):
        return None
    used = [scope.get(name) for (name, _), (_, scope) in function.used_global_vals.items()]
    modes = function.debug, knobs.runtime.debug, knobs.compilation.instrumentation_mode
    return function.hash, *modes, *map(repr, used)


def _run(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    launch = None if warmup else _native.aside(_prepare, self, args, kwargs)
    if launch is None or _settings_of(self, launch.kernel) is None:
        return _original_run(self, *args, grid=grid, warmup=warmup, **kwargs)
    blocks: list[int] = list(grid(launch.named) if callable(grid) else grid)
    x, y, z = [*blocks, 1, 1][:3]
    sizes = [launch.function, x, y, z, launch.threads, launch.shared_bytes]
    _launch(launch.written, launch.read, sizes, launch.words, launch.sources)
    return launch.kernel


# The autotuner reads settings, which come from the environment.
_read_knob = question(copy_of(knobs.env_base.__get__))
_native.substitute(knobs.env_base.__get__, lambda *args: _read_knob(*args), False)
_native.substitute(JITFunction.run, _run, False)
