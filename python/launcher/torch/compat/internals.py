"""What the proof and the calls need to know of PyTorch's Python."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch._library import custom_ops
from torch.optim import Optimizer
from torch.utils import _pytree

_C: Any = torch._C
_CUSTOM_OP: Any = custom_ops.CustomOpDef
_SERIES = tuple(map(int, torch.__version__.split(".")[:2]))

#: Whether it is known how Inductor and the Triton that comes with it pass a kernel its parameters.
KNOWS_KERNEL_LAUNCHES = _SERIES == (2, 11)

MODULE_CALL = nn.Module._call_impl.__code__
MODULE_GETATTR = nn.Module.__getattr__.__code__
#: The first is tried as Module.__call__, and the others go on from a history made outside them.
NO_PARTS = frozenset(
    [MODULE_CALL]
    + [
        function.__code__
        for function in (
            Tensor.backward,
            torch.autograd.backward,
            torch.autograd.grad,
            torch.autograd.graph._engine_run_backward,
        )
    ]
)
#: These only label a profile, and need not be followed.
TRUSTED_CODE: frozenset[CodeType] = frozenset(
    function.__code__
    for function in (
        torch.autograd.profiler.record_function.__init__,
        torch.autograd.profiler.record_function.__enter__,
        torch.autograd.profiler.record_function.__exit__,
    )
)
#: These pass their arguments to an operator.
DISPATCH_CODE = (
    torch._ops.OpOverload.__call__.__code__,
    torch._ops.OpOverloadPacket.__call__.__code__,
)


def _inner_code(code: CodeType, *names: str) -> CodeType:
    for name in names:
        code = next(it for it in code.co_consts if getattr(it, "co_name", None) == name)
    return code


#: It chooses the function behind an operator of torch.library.custom_op().
KERNEL_CODE = (
    _inner_code(_CUSTOM_OP.register_kernel.__code__, "inner", "wrapped_fn")
    if _SERIES < (2, 16)
    else _inner_code(_CUSTOM_OP._make_backend_fn.__code__, "wrapped_fn")
)
#: The class of a custom autograd Function's `ctx`.
FUNCTION_BASE: type = _C._FunctionBase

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
        "_cuda_exchangeDevice",
        "_cuda_maybeExchangeDevice",
        "_cuda_setDevice",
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
        "unwrap_if_dead",
    ]
)
BACKWARD_CODE = torch.autograd.graph._engine_run_backward.__code__
#: From 2.13 on, that calls these.
CONTEXT_FUNCTIONS = (
    ("_contextvars", "copy_context"),
    ("torch._C", "_stash_obj_in_tls"),
    ("torch._C", "_remove_obj_from_tls"),
)
#: How the names of torch._C's other functions start, if they only report something.
QUERY_PREFIXES = ("_get_", "get_", "_is_", "is_", "_len_", "_cuda_getDevice", "_cuda_is")


@functools.cache
def operator_names() -> frozenset[str]:
    names = _C._dispatch_get_all_op_names()
    return frozenset(name[6:].partition(".")[0] for name in names if name.startswith("aten::"))


def forward_of(graph: torch.fx.GraphModule) -> Callable[..., Any]:
    """Until a lazy graph's code is asked for, its `forward` calls the module, and so its hooks."""
    graph.recompile()
    _ = graph.code
    return graph.forward


def is_subclass(tensor: Tensor) -> bool:
    """Whether its class takes part in each operation, unlike that of a Parameter."""
    kind = type(tensor)
    return kind is not Tensor and kind.__torch_function__ is not _C._disabled_torch_function_impl


def is_internal(kind: type) -> bool:
    """Whether it is one of PyTorch's own that users do not see, such as a compiled graph."""
    return kind.__module__.startswith("torch._")


def is_pytree(kind: type) -> bool:
    return kind in _pytree.SUPPORTED_NODES


def copy_of(function: Any) -> Callable[..., Any]:
    """A Python function that does the same, and that no hook takes over."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def kernels_beside(function: FunctionType) -> object:
    """For a function of KERNEL_CODE: the table that it was found in."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return cells["self"].cell_contents._backend_fns


def table_for_attribute(module: nn.Module, name: str) -> str | None:
    """Where setting it would put a value, if nothing else would happen."""
    own = vars(module)
    if name in own.get("_parameters", (name,)) or name in own["_modules"]:
        return None
    if name not in own["_buffers"]:
        return "attributes"
    is_stock = getattr(module.register_buffer, "__func__", None) is nn.Module.register_buffer
    has_hooks = bool(nn.modules.module._global_buffer_registration_hooks)
    return "buffers" if is_stock and not has_hooks else None


def _without_dynamo(function: Any) -> Any:
    """The first torch.compile() wraps some functions of every optimizer, to leave them alone."""
    while isinstance(function, FunctionType) and hasattr(function, "__wrapped__"):
        if function.__globals__["__name__"] != "torch._dynamo.eval_frame":
            break
        function = function.__wrapped__
    return function


def module_tagging_code() -> tuple[list[CodeType], list[CodeType]] | None:
    """From the first torch.compile() on, some releases keep each living module in a weak table.
    Gives the code that does so, and that which calls it after a module's own initialization.
    """
    module: Any = sys.modules.get("torch._dynamo.mutation_guard")
    if (tracker := getattr(module, "GenerationTracker", None)) is None:
        return None
    callbacks, callers = (
        [it for it in function.__code__.co_consts if isinstance(it, CodeType)]
        for function in (
            tracker.generation_values.__setitem__,
            module.install_generation_tagging_init,
        )
    )
    return [tracker.tag.__code__, *callbacks], callers


def without_tagging(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Those of nn.Module, as they were before that."""
    _, callers = module_tagging_code() or ([], [])
    marks = ("___needs_generation_tag_patch", "___has_generation_tag_patch")  # Renamed in 2.15.
    plain = {name: it for name, it in attributes.items() if name not in marks}
    for name, it in plain.items():
        if (
            isinstance(it, FunctionType)
            and it.__code__ in callers
            and len(it.__closure__ or ()) == 1
        ):
            (plain[name],) = inspect.getclosurevars(it).nonlocals.values()
    return plain


_STEP_FUNCTIONS = tuple(
    (sys.modules[f"torch.optim.{kind}"], name, getattr(sys.modules[f"torch.optim.{kind}"], name))
    for kind in ("adam", "sgd")
    for name in (kind, f"_single_tensor_{kind}", f"_multi_tensor_{kind}")
)


def has_stock_step(optimizer: Optimizer, kind: Any) -> bool:
    """Whether the step of `kind`, which is Adam or SGD, would run PyTorch's own code alone."""
    own = vars(optimizer)
    return (
        _without_dynamo(getattr(type(optimizer), "_init_group", None))
        is _without_dynamo(kind._init_group)
        and all(getattr(module, name) is stock for module, name, stock in _STEP_FUNCTIONS)
        and "_init_group" not in own
        and own.get("grad_scale") is None
        and own.get("found_inf") is None
        and not optimizer.defaults["differentiable"]
    )


def written_by_triton(function: Any, arguments: dict[str, Any]) -> frozenset[str]:
    """The names of the tensors that a kernel may write."""
    analysis = importlib.import_module("torch._higher_order_ops.triton_kernel_wrap")
    return frozenset(analysis.identify_mutated_tensors(function, arguments, {}))


# From Python 3.12 on, these need no trace function.
_tool_for = getattr(getattr(sys, "monitoring", None), "get_tool", None)
_DEBUGGER, _COVERAGE = 0, 1


def must_run_python() -> bool:
    """Whether something around the call has Python of its own that a replay would skip."""
    return bool(
        _C._is_torch_function_mode_enabled()
        or sys.gettrace() is not None
        or (_tool_for is not None and (_tool_for(_DEBUGGER) or _tool_for(_COVERAGE)))
        or _C._autograd._top_saved_tensors_default_hooks(False) is not None
    )


def storage_key(tensor: Tensor) -> int:
    return int(_C._storage_id(tensor))
