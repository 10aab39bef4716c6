"""The native functions that go around the dispatcher. Importing this gives each its gate."""

import contextlib
import ctypes
import enum
import functools
import importlib.machinery
import re
import sys
import warnings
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
    #: It writes the memory, or gives the means to, and advances no version.
    WRITES_UNSEEN = 9
    #: It gives aliases that have versions of their own. Nothing is launched for it.
    MAKES_ALIASES = 10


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
            "_(cuda|accelerator|host)_empty(Host)?Cache": Role.SYNCHRONIZES,
            "_cuda_beginAllocate.*": Role.OPENS_POOL,
            "_cuda_endAllocateToPool": Role.CLOSES_POOL,
            "_to_dlpack(_versioned)?": Role.EXPORTS,
            "_dispatch_tls_local_include_set|_cuda_record_memory_history.*"
            "|_host_beginAllocate.*": Role.STOP,
            # Settings that kernels read.
            "_set_(cudnn|mkldnn|onednn|nnpack|cublas|cpu|deterministic|sdp|math_sdp|float32|fp32)_.*"
            "|_set_(linalg|blas|cublaslt|native_aot|grad_layout|sm|default)_.*"
            "|_set_warnAlways|set_flush_denormal|set_num_threads|_cuda_setCublas.*"
            "|_cuda_(set_|tunableop_).*": Role.BARRIER,
            # Streams, and the allocator.
            "_(cuda|accelerator)_(setStream|reset.*|.*Stats|memorySnapshot|getMemoryInfo|sleep)"
            "|_cuda_(getCurrentRawStream|getCurrent.*Handle|clearCublasWorkspaces|ipc_collect)"
            "|_cuda_(cudaCachingAllocator_.*|setMemoryFraction|jiterator_.*|.*Checkpoint.*)": (
                Role.BARRIER
            ),
            # Memory.
            "_nccl_.*|_gds_.*|_broadcast.*|_scatter.*|_gather.*|_(storage|data)_address"
            "|_storage_Use_Count|_tensors_data_ptrs_at_indices_equal|_is_cow_tensor"
            "|_pickle_save|_save_.*|_cow_record_done|_cudnn_clear_dropout_state": Role.BARRIER,
        },
    ),
    (
        _C.TensorBase,
        {
            "(const_)?data_ptr": Role.GIVES_ADDRESS,
            "numpy|untyped_storage|apply_|map_|map2_": Role.WRITES_UNSEEN,
            "set_|unsafe_(chunk|split.*)": Role.MAKES_ALIASES,
            "tolist": Role.BARRIER,
        },
    ),
    (
        _C.StorageBase,
        {
            "data_ptr": Role.GIVES_ADDRESS,
            "_share_.*": Role.EXPORTS,
            "copy_|fill_|_set_from_file|_byteswap": Role.WRITES_UNSEEN,
            "resize_|_write_file|_set_cdata|_resize_with_addr_|_swap_data_ptr_": Role.BARRIER,
        },
    ),
    (_C._VariableFunctionsClass, {"unsafe_(chunk|split.*)": Role.MAKES_ALIASES}),
    (_C.Generator, {"__reduce__|__setstate__|.*(state|offset|seed)": Role.BARRIER}),
    (
        _C.Stream,
        {"query|synchronize|wait_.*|record_event|__enter__|__exit__|native_handle": Role.BARRIER},
    ),
    (_C.Event, {"record|wait": Role.BARRIER}),
    (_C._CudaStreamBase, {"query|synchronize|cuda_stream": Role.BARRIER}),
    (_C._CudaEventBase, {"record|wait": Role.BARRIER}),
    (_C._CUDAGraph, {"capture_begin": Role.STOP, "replay": Role.BARRIER}),
    (
        getattr(_C, "_acceleratorGraph", object),
        {"capture_begin": Role.STOP, "replay": Role.BARRIER},
    ),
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


def _set_python(registry: Any, name: str, is_on: bool) -> None:
    if is_on:
        registry.reenable_op_overrides(enable_op_symbols=name)
    else:
        registry.deregister_op_overrides(disable_op_symbols=name)


def go_around_python(key: str) -> None:
    """Lets workers skip the Python with which PyTorch chooses among an operator's kernels."""
    registry: Any = sys.modules.get("torch._native.registry")
    for (*space, name, its_key), nodes in list(getattr(registry, "_graphs", {}).items()):
        is_optional = all(
            node.active
            and not node.unconditional_override
            and node.impl_fn.__module__.startswith("torch._native.")
            for node in nodes
        )
        if nodes and is_optional and its_key == key and space in ([], ["aten"]):
            with warnings.catch_warnings(action="ignore"):
                _native.go_around_python(name, key, functools.partial(_set_python, registry, name))


def _install() -> None:
    exchanges = [make() for name, make in vars(_C).items() if name.endswith("dlpack_exchange_api")]
    _native.install_gates(_TRUSTED_FILES, _TRUSTED_PACKAGES, exchanges)
    for owner, roles in _GATED:
        patterns = [(re.compile(pattern), role) for pattern, role in roles.items()]
        for name, native in vars(owner).items():
            role = next((role for pattern, role in patterns if pattern.fullmatch(name)), None)
            if role is not None:
                prefix = f"{owner.__name__}." if isinstance(owner, type) else ""
                _add_gate(native, role, f"{prefix}{name}()")
    _native.gate_data(vars(_C.TensorBase)["data"])
    if hasattr(_C, "_FastCudaLauncher"):
        _native.gate_calls_of(_C._FastCudaLauncher)
    _native.gate_calls_of(ctypes._CFuncPtr)  # type: ignore[attr-defined]
    go_around_python("CUDA")
    gate_new_extensions()


_install()
