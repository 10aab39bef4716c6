"""The native functions that go around the dispatcher. Importing this gives each its gate."""

import contextlib
import ctypes
import enum
import importlib.machinery
import re
import sys
from pathlib import Path
from typing import Any

import torch

from launcher.torch import _native


class Role(enum.IntEnum):
    """What a gate does, beyond launching all that is queued."""

    BARRIER = 0
    #: The rest of the call runs at once.
    STOP = 1
    #: The memory is exposed from now on, unless the caller is one of _TRUSTED_PACKAGES.
    GIVES_ADDRESS = 2
    #: The memory is exposed from now on.
    EXPORTS = 3
    #: It must not meet a capture of ours.
    SYNCHRONIZES = 4
    OPENS_POOL = 5
    CLOSES_POOL = 6
    #: It runs a backward pass, which may be live. Nothing is launched for it.
    BACKWARD = 7
    #: It changes what a custom operator does, which ends the recordings that use any.
    REGISTERS = 8


_C: Any = torch._C
# They use an address at once, or only to tell storages apart.
_TRUSTED_PACKAGES = ["torch", "triton", "transformers", "accelerate", "safetensors", "peft"]
# Their native code is gated by name, or cannot reach a tensor that is queued.
_TRUSTED_FILES = ["/libtorch_", "/lib-dynload/", "/numpy/", str(Path(_native.__file__).name)]

# For each owner, patterns of names. The first that fits decides.
_GATED: list[tuple[Any, dict[str, Role]]] = [
    (
        _C,
        {
            "_cuda_synchronize|_accelerator_synchronizeDevice": Role.SYNCHRONIZES,
            "_(cuda|accelerator|host)_emptyCache": Role.SYNCHRONIZES,
            "_cuda_beginAllocate.*": Role.OPENS_POOL,
            "_cuda_endAllocateToPool": Role.CLOSES_POOL,
            "_to_dlpack(_versioned)?": Role.EXPORTS,
            "_dispatch_tls_local_include_set|_cuda_record_memory_history.*": Role.STOP,
            # Settings that kernels read.
            "_set_(cudnn|mkldnn|onednn|nnpack|cublas|cpu|deterministic|sdp|math_sdp|float32|fp32)_.*"
            "|_set_(linalg|blas|sm|default)_.*|_set_warnAlways|set_flush_denormal|set_num_threads"
            "|_cuda_(set_|tunableop_).*": Role.BARRIER,
            # Streams, and the allocator.
            "_(cuda|accelerator)_(setStream|reset.*|.*Stats|memorySnapshot|getMemoryInfo|sleep)"
            "|_cuda_(getCurrentRawStream|getCurrentBlasHandle|clearCublasWorkspaces|ipc_collect)"
            "|_cuda_(cudaCachingAllocator_.*|setMemoryFraction|jiterator_.*|.*Checkpoint.*)": (
                Role.BARRIER
            ),
            # Memory.
            "_nccl_.*|_gds_.*|_broadcast.*|_scatter.*|_gather.*|_(storage|data)_address"
            "|_storage_Use_Count|_tensors_data_ptrs_at_indices_equal|_is_cow_tensor"
            "|_pickle_save|_save_.*": Role.BARRIER,
        },
    ),
    (
        _C.TensorBase,
        {
            "data_ptr": Role.GIVES_ADDRESS,
            "untyped_storage|tolist|numpy|apply_|map_|map2_": Role.BARRIER,
        },
    ),
    (
        _C.StorageBase,
        {
            "data_ptr": Role.GIVES_ADDRESS,
            "_share_.*": Role.EXPORTS,
            "copy_|fill_|resize_|_write_file|_set_from_file|_byteswap|_set_cdata": Role.BARRIER,
        },
    ),
    (_C.Generator, {"__reduce__|__setstate__|.*(state|offset|seed)": Role.BARRIER}),
    (
        _C.Stream,
        {"query|synchronize|wait_.*|record_event|__enter__|__exit__|native_handle": Role.BARRIER},
    ),
    (_C.Event, {"record|wait": Role.BARRIER}),
    (_C._CudaStreamBase, {"query|synchronize|cuda_stream": Role.BARRIER}),
    (_C._CudaEventBase, {"record|wait": Role.BARRIER}),
    (_C._CUDAGraph, {"capture_begin": Role.STOP, "replay": Role.BARRIER}),
    (_C.Future, {"set_result": Role.BARRIER}),
    (_C.ScriptFunction, {"__call__": Role.BARRIER}),
    (_C.ScriptMethod, {"__call__": Role.BARRIER}),
    (getattr(_C, "_StaticCudaLauncher", object), {"_launch_kernel": Role.BARRIER}),
    (
        getattr(getattr(_C, "_aoti", None), "AOTIModelPackageLoader", object),
        {".*run": Role.BARRIER},
    ),
    (_C._autograd, {"_(prepare|enable)_profiler.*": Role.STOP}),
    (_C._DispatchModule, {"impl.*|def_.*|define|reset|fallback.*": Role.REGISTERS}),
    (_C._ImperativeEngine, {"run_backward": Role.BACKWARD}),
]
_FOREIGN = "native code outside PyTorch"
_seen_modules: set[str] = set()
_module_count = 0


def _add_gate(native: object, role: Role, cause: str) -> bool:
    return _native.add_gate(getattr(native, "__func__", native), role, cause)


def _gate_members(owner: object) -> None:
    for member in list(vars(owner).values()):
        inner = getattr(member, "__func__", member)
        if isinstance(member, type):
            if member.__module__ == getattr(owner, "__name__", None):
                _gate_members(member)
        elif type(inner).__name__.startswith(("nb_", "cython_")):
            _native.gate_calls_of(type(inner))
        elif callable(inner):
            _add_gate(inner, Role.BARRIER, _FOREIGN)


def gate_new_extensions() -> None:
    """Gates all of each extension that is built against PyTorch, and so may read any tensor."""
    global _module_count
    if len(sys.modules) == _module_count:
        return
    modules = sys.modules.copy()
    _module_count = len(modules)
    for name in modules.keys() - _seen_modules:
        _seen_modules.add(name)
        # Asking a lazy module for an attribute would import it.
        with contextlib.suppress(AttributeError, KeyError):
            spec = object.__getattribute__(modules[name], "__dict__")["__spec__"]
            if not isinstance(spec.loader, importlib.machinery.ExtensionFileLoader):
                continue
            if name == "_cffi_backend":
                _native.gate_calls_of(modules[name]._CDataBase)
            elif not name.startswith(("torch.", "launcher.")) and _native.can_unpack_tensors(
                spec.origin
            ):
                _gate_members(modules[name])


def _install() -> None:
    _native.install_gates(_TRUSTED_FILES, _TRUSTED_PACKAGES, _C._dlpack_exchange_api())
    for owner, roles in _GATED:
        patterns = [(re.compile(pattern), role) for pattern, role in roles.items()]
        for name, native in vars(owner).items():
            role = next((role for pattern, role in patterns if pattern.fullmatch(name)), None)
            if role is not None:
                prefix = f"{owner.__name__}." if isinstance(owner, type) else ""
                _add_gate(native, role, f"{prefix}{name}()")
    _native.gate_calls_of(ctypes._CFuncPtr)  # type: ignore[attr-defined]
    gate_new_extensions()


_install()
