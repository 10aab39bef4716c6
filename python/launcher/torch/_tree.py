"""Takes nested arguments and results apart, and puts them together again."""

import dataclasses
import enum
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree

_VALUES = frozenset(
    {type(None), bool, int, str, bytes, range, type(...)}
    | {torch.dtype, torch.device, torch.Size, torch.memory_format, torch.layout}
)
_TENSOR = "tensor"
_NO_OVERRIDES: object = torch._C._disabled_torch_function_impl

#: Nested tuples, which can be hashed.
Structure = object


def is_subclass(tensor: Tensor) -> bool:
    """Whether its class takes part in each operation, unlike that of a Parameter."""
    kind = type(tensor)
    return kind is not Tensor and kind.__torch_function__ is not _NO_OVERRIDES


class Leaves:
    """The tensors of a nest, and the objects in it that are known only by their identity."""

    __slots__ = ("has_subclass", "objects", "tensors")

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.objects: list[object] = []
        self.has_subclass = False

    def take(self, value: Any) -> Structure:
        """Collects the leaves. Two nests that differ only in their tensors have one structure."""
        kind = type(value)
        if kind is Tensor or isinstance(value, Tensor):
            self.has_subclass |= kind is not Tensor and is_subclass(value)
            self.tensors.append(value)
            return _TENSOR
        if kind is tuple or kind is list:
            return kind, tuple([self.take(item) for item in value])
        if kind in _VALUES or isinstance(value, enum.Enum):
            return "value", kind, value
        if kind is float:
            return float, value.hex()  # Tells 0.0 from -0.0, and makes NaN equal to itself.
        if kind is dict:
            return dict, tuple(value), tuple([self.take(item) for item in value.values()])
        if isinstance(value, complex | np.number | np.bool_):
            return "value", repr(value), value
        if kind is slice:
            return slice, self.take((value.start, value.stop, value.step))
        if not _pytree.tree_is_leaf(value):
            children, spec = _pytree.tree_flatten(value, is_leaf=lambda item: item is not value)
            return "pytree", _Spec(spec), self.take(children)
        if dataclasses.is_dataclass(kind) and hasattr(value, "__dict__") and not callable(value):
            return "dataclass", kind, self.take(vars(value))
        self.objects.append(value)
        return "object", id(value), _Held(value)


class _Held:
    """Keeps an object, and so its id, alive inside a structure."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Held) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class _Spec:
    """A TreeSpec can hold lists, so it is hashed by its type alone."""

    def __init__(self, spec: _pytree.TreeSpec) -> None:
        self.spec = spec

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Spec) and bool(other.spec == self.spec)

    def __hash__(self) -> int:
        return hash(self.spec.type)


def rebuild(structure: Any, tensors: Iterator[Tensor]) -> Any:
    """The reverse of Leaves.take()."""
    if structure is _TENSOR:
        return next(tensors)
    kind = structure[0]
    if kind is tuple or kind is list:
        return kind([rebuild(item, tensors) for item in structure[1]])
    if kind is dict:
        return {k: rebuild(item, tensors) for k, item in zip(*structure[1:], strict=True)}
    if kind is float:
        return float.fromhex(structure[1])
    if kind is slice:
        return slice(*rebuild(structure[1], tensors))
    if kind == "pytree":
        return _pytree.tree_unflatten(rebuild(structure[2], tensors), structure[1].spec)
    if kind == "dataclass":
        instance = object.__new__(structure[1])
        vars(instance).update(rebuild(structure[2], tensors))
        return instance
    return structure[2].value if kind == "object" else structure[2]


class Call:
    """One call's arguments."""

    __slots__ = ("args", "has_subclass", "kwargs", "objects", "structure", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args = args
        self.kwargs = kwargs
        leaves = Leaves()
        self.structure = (leaves.take(args), leaves.take(kwargs) if kwargs else None)
        self.tensors = leaves.tensors
        self.objects = leaves.objects
        self.has_subclass = leaves.has_subclass
