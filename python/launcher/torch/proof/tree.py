"""Takes nested arguments and results apart, and puts them together again."""

import dataclasses
import enum
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from launcher.torch import _native
from launcher.torch.compat.internals import is_subclass, pytree

_VALUES = frozenset(
    {type(None), bool, int, str, bytes, range, type(...)}
    | {torch.dtype, torch.device, torch.Size, torch.memory_format, torch.layout}
)
_TENSOR = "tensor"

#: Nested tuples, which can be hashed.
Structure = object


class Leaves:
    """The tensors of a nest, and the objects in it that are known only by their identity.

    What `is_whole` holds for is such an object, even if it could be taken apart.
    """

    __slots__ = ("containers", "has_subclass", "is_whole", "objects", "tensors")

    def __init__(self, is_whole: Callable[[object], bool] | None = None) -> None:
        self.is_whole = is_whole
        #: What was taken apart and could be changed.
        self.containers: list[object] = []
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
        if kind is tuple:
            return kind, tuple([self.take(item) for item in value])
        if kind in _VALUES:
            return "value", kind, value
        if kind is float:
            return float, value.hex()  # Tells 0.0 from -0.0, and makes NaN equal to itself.
        if kind is complex or isinstance(value, np.number | np.bool_):
            return "value", repr(value), value
        if kind is slice:
            return slice, self.take((value.start, value.stop, value.step))
        if not (self.is_whole and self.is_whole(value)) and (parts := self._open(value)):
            self.containers.append(value)
            return parts
        self.objects.append(value)
        return "object", id(value), _Held(value)

    def _open(self, value: Any) -> Structure:
        kind = type(value)
        if kind is list:
            return kind, tuple([self.take(item) for item in value])
        if kind is dict:
            return dict, self.take(tuple(value)), self.take(tuple(value.values()))
        if isinstance(value, enum.Enum):
            return None
        if not pytree.tree_is_leaf(value):
            return self._open_pytree(value)
        is_record = dataclasses.is_dataclass(kind) and _native.native_base(kind) is object
        if is_record and not callable(value) and not hasattr(kind, "__slots__"):
            return "dataclass", kind, self._open(vars(value))
        return None

    def _open_pytree(self, value: object) -> Structure:
        """Its attributes count as well, whether or not they are among its children."""
        parts, spec = pytree.tree_flatten(value, is_leaf=lambda item: item is not value)
        positions = {id(part): position for position, part in enumerate(parts)}
        attributes = []
        for name, attribute in getattr(value, "__dict__", {}).items():
            attributes.append((name, positions.setdefault(id(attribute), len(parts))))
            if attributes[-1][1] == len(parts):
                parts.append(attribute)
        return "pytree", _Spec(spec), self.take(tuple(parts)), tuple(attributes)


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

    def __init__(self, spec: pytree.TreeSpec) -> None:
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
        return dict(
            zip(rebuild(structure[1], tensors), rebuild(structure[2], tensors), strict=True)
        )
    if kind is float:
        return float.fromhex(structure[1])
    if kind is slice:
        return slice(*rebuild(structure[1], tensors))
    if kind == "pytree":
        parts, spec = rebuild(structure[2], tensors), structure[1].spec
        node = pytree.tree_unflatten(parts[: spec.num_leaves], spec)
        for name, position in structure[3]:
            node.__dict__[name] = parts[position]
        return node
    if kind == "dataclass":
        instance = object.__new__(structure[1])
        vars(instance).update(rebuild(structure[2], tensors))
        return instance
    return structure[2].value if kind == "object" else structure[2]


class Call:
    """One call's arguments."""

    __slots__ = ("args", "containers", "has_subclass", "kwargs", "objects", "structure", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args = args
        self.kwargs = kwargs
        leaves = Leaves()
        self.structure = (leaves.take(args), tuple(kwargs), leaves.take(tuple(kwargs.values())))
        self.tensors = leaves.tensors
        self.objects = leaves.objects
        self.containers = leaves.containers
        self.has_subclass = leaves.has_subclass

    def has_a_container_twice(self) -> bool:
        count = len(self.containers)
        return count > 1 and len(set(map(id, self.containers))) != count
