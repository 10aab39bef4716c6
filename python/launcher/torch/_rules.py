"""What has to be known about ATen operators beyond their schemas."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload

from launcher.torch._refusal import Refusal

_ALLOCATES = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}
_SHAPED_LIKE = {"zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "randint_like"}
_SHAPED_LIKE |= {"new_zeros", "new_ones", "new_full"}
# They neither compute nor look at values.
_IGNORED = {"record_stream", "is_same_size", "_fused_sdp_choice", "_assert_tensor_metadata"}
_IGNORED |= {"_has_compatible_shallow_copy_type", "is_set_to", "_has_same_storage_numel"}
# Values decide their shapes, although they are not tagged so.
_VALUE_SHAPED = {"_pack_padded_sequence", "_unique", "unique_consecutive"}
# These compute on the host too, or wait for the device, so a CUDA graph cannot stand for them.
_HOST_WORK = ("linalg", "cholesky", "lu_", "triangular_solve", "geqrf", "ormqr", "ctc_loss")
_PURE_LINALG = {"linalg_vector_norm", "linalg_cross"}
# Arguments that are written although the schema does not say so.
_RUNNING = ("running_mean", "running_var")
_UNDECLARED_WRITES = {
    "native_batch_norm": _RUNNING,
    "cudnn_batch_norm": _RUNNING,
    "_batch_norm_impl_index": _RUNNING,
    "batch_norm_update_stats": _RUNNING,
    "batch_norm_gather_stats": _RUNNING,
    "batch_norm_gather_stats_with_counts": _RUNNING,
    "_cudnn_rnn_backward": ("reserve",),
    "mkldnn_rnn_layer_backward": ("workspace",),
}


@dataclass(frozen=True)
class Traits:
    """What depends on the operator alone. Asking PyTorch for it on every call is slow."""

    name: str
    #: Each argument's name and default, in the schema's order.
    formals: tuple[tuple[str, Any], ...]
    reads_values: bool
    is_value_shaped: bool
    is_composite: bool
    is_ignored: bool
    only_allocates: bool
    only_reads_shape: bool
    changes_layout: bool
    is_random: bool
    works_on_host: bool
    written: frozenset[str]


@functools.cache
def traits_of(op: OpOverload) -> Traits:
    name = op._schema.name.partition("::")[2]
    kernels = (DispatchKey.CPU, DispatchKey.CUDA, DispatchKey.CompositeExplicitAutograd)

    def has_kernel(key: DispatchKey) -> bool:
        return op.namespace == "aten" and torch._C._dispatch_has_kernel_for_dispatch_key(
            op.name(), key
        )

    return Traits(
        name=name,
        formals=tuple((formal.name, formal.default_value) for formal in op._schema.arguments),
        reads_values=torch.Tag.data_dependent_output in op.tags,
        is_value_shaped=torch.Tag.dynamic_output_shape in op.tags or name in _VALUE_SHAPED,
        is_composite=has_kernel(DispatchKey.CompositeImplicitAutograd)
        and not any(map(has_kernel, kernels)),
        is_ignored=op.namespace in ("profiler", "prim") or name in _IGNORED,
        only_allocates=name in _ALLOCATES,
        only_reads_shape=name in _SHAPED_LIKE and len(_tensor_arguments(op)) == 1,
        changes_layout=torch.Tag.inplace_view in op.tags or name in ("set_", "resize_"),
        is_random=torch.Tag.nondeterministic_seeded in op.tags,
        works_on_host=name not in _PURE_LINALG
        and name.lstrip("_").removeprefix("cudnn_").startswith(_HOST_WORK),
        written=frozenset(
            formal.name
            for formal in op._schema.arguments
            if formal.alias_info is not None and formal.alias_info.is_write
        ),
    )


def _tensor_arguments(op: OpOverload) -> list[str]:
    return [formal.name for formal in op._schema.arguments if "Tensor" in str(formal.type)]


def bind(traits: Traits, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument by name, in the schema's order."""
    return {
        name: args[i] if i < len(args) else kwargs.get(name, default)
        for i, (name, default) in enumerate(traits.formals)
    }


def written_arguments(traits: Traits, values: Mapping[str, Any]) -> frozenset[str]:
    if traits.name in _UNDECLARED_WRITES and values.get("training", True):
        return traits.written.union(_UNDECLARED_WRITES[traits.name])
    return traits.written


def has_mask_index(values: Mapping[str, Any]) -> bool:
    indices = values.get("indices")
    return isinstance(indices, list | tuple) and any(
        getattr(index, "dtype", None) in (torch.bool, torch.uint8) for index in indices
    )


def adds_bias_apart(traits: Traits, values: Mapping[str, Any]) -> bool:
    """Whether it is a convolution that PyTorch runs without its bias, and then adds that."""
    if traits.name != "convolution" or values["bias"] is None or not values["input"].is_cuda:
        return False
    backend = torch._C._select_conv_backend(*values.values(), None)
    return backend.name in ("Cudnn", "CudnnTranspose")


def require_recordable(op: OpOverload, traits: Traits, values: Mapping[str, Any]) -> None:
    if op.namespace != "aten":
        raise Refusal(f"calls {op}, which is not an ATen operator")
    if traits.reads_values:
        raise Refusal("reads a tensor's value into Python, as .item() or `if tensor:` does")
    if traits.is_value_shaped:
        is_fixed = values.get("output_size") is not None or (
            traits.name == "index" and not has_mask_index(values)
        )
        if not is_fixed:
            raise Refusal(f"calls {op}, whose shape depends on values")
    if values.get("generator") is not None:
        raise Refusal("draws from a generator of its own")
    if values.get("pin_memory") or "pin_memory" in traits.name:
        raise Refusal("allocates pinned memory")
