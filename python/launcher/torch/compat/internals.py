"""What the proof and the calls need to know of PyTorch's Python."""

import functools
from types import CodeType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

__all__ = ["pytree"]

_C: Any = torch._C

MODULE_CALL = nn.Module._call_impl.__code__
MODULE_GETATTR = nn.Module.__getattr__.__code__
#: These only label a profile or pass their arguments to an operator, and need not be followed.
TRUSTED_CODE: frozenset[CodeType] = frozenset(
    function.__code__
    for function in (
        torch.autograd.profiler.record_function.__init__,
        torch.autograd.profiler.record_function.__enter__,
        torch.autograd.profiler.record_function.__exit__,
        torch._ops.OpOverload.__call__,
        torch._ops.OpOverloadPacket.__call__,
    )
)

TENSOR_BASE: type = _C.TensorBase
#: Native classes whose instances never change.
VALUE_CLASSES: tuple[type, ...] = (
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size),
    *(torch.finfo, torch.iinfo, getattr(_C, "_CudaDeviceProperties", torch.dtype)),
    *(_C._ImperativeEngine, _C._VariableFunctionsClass),
)
#: Native classes that set a mode for a `with` block. A mode that is left set is noticed.
MODE_CLASSES: tuple[type, ...] = (_C._InferenceMode, _C.DisableTorchFunctionSubclass)
#: The modules of the functions that call operators.
OPERATOR_MODULES = frozenset(
    {"torch", "torch._C._nn", "torch._C._fft", "torch._C._linalg", "torch._C._special"}
)

#: Beside those that are named as an operator is.
PURE_TENSOR_METHODS = frozenset(
    [
        "bfloat16",
        "bool",
        "byte",
        "cdouble",
        "cfloat",
        "char",
        "cpu",
        "cuda",
        "dim",
        "double",
        "element_size",
        "float",
        "get_device",
        "half",
        "has_names",
        "int",
        "is_contiguous",
        "long",
        "ndimension",
        "nelement",
        "new",
        "new_tensor",
        "numel",
        "short",
        "size",
        "stride",
        "type",
    ]
)
IMPURE_TENSOR_METHODS = frozenset(
    [
        "__delitem__",
        "_version",
        "detach_",
        "is_pinned",
        "is_set_to",
        "retain_grad",
        "set_data",
        "storage_offset",
        "sym_storage_offset",
    ]
)
PURE_TENSOR_FIELDS = frozenset(
    [
        "H",
        "T",
        "data",
        "device",
        "dtype",
        "grad_fn",
        "imag",
        "is_cpu",
        "is_cuda",
        "is_leaf",
        "is_meta",
        "is_mkldnn",
        "is_mps",
        "is_mtia",
        "is_nested",
        "is_quantized",
        "is_sparse",
        "is_sparse_csr",
        "is_xla",
        "is_xpu",
        "itemsize",
        "layout",
        "mH",
        "mT",
        "names",
        "nbytes",
        "ndim",
        "real",
        "requires_grad",
        "shape",
    ]
)
#: Of torch._C and the operators' modules. What these read or set is part of a call's signature.
PURE_FUNCTIONS = frozenset(
    [
        "_any_requires_grad",
        "_are_functorch_transforms_active",
        "_autocast_supported_devices",
        "_disabled_torch_function_impl",
        "_get_tracing_state",
        "_group_tensors_by_device_and_dtype",
        "_has_torch_function",
        "_has_torch_function_unary",
        "_has_torch_function_variadic",
        "_infer_size",
        "_is_any_autocast_enabled",
        "_is_autocast_available",
        "_is_torch_function_enabled",
        "_is_torch_function_mode_enabled",
        "_is_tracing",
        "_log_api_usage_once",
        "_parse_to",
        "_set_grad_enabled",
        "as_tensor",
        "autocast_decrement_nesting",
        "autocast_increment_nesting",
        "clear_autocast_cache",
        "get_autocast_dtype",
        "get_device",
        "is_autocast_cache_enabled",
        "is_autocast_enabled",
        "is_grad_enabled",
        "is_inference_mode_enabled",
        "numel",
        "set_autocast_cache_enabled",
        "set_autocast_dtype",
        "set_autocast_enabled",
        "tensor",
    ]
)
#: How the names of torch._C's other functions start, if they only report something.
QUERY_PREFIXES = ("_get_", "get_", "_is_", "is_", "_len_", "_cuda_getDevice", "_cuda_is")


@functools.cache
def operator_names() -> frozenset[str]:
    names = _C._dispatch_get_all_op_names()
    return frozenset(name[6:].partition(".")[0] for name in names if name.startswith("aten::"))


def is_subclass(tensor: Tensor) -> bool:
    """Whether its class takes part in each operation, unlike that of a Parameter."""
    kind = type(tensor)
    return kind is not Tensor and kind.__torch_function__ is not _C._disabled_torch_function_impl


def must_run_python() -> bool:
    """Whether something around the call has Python of its own that a replay would skip."""
    return bool(
        _C._is_torch_function_mode_enabled()
        or _C._autograd._top_saved_tensors_default_hooks(False) is not None
    )


def storage_key(tensor: Tensor) -> int:
    return int(_C._storage_id(tensor))
