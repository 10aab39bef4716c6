"""Takes nested arguments apart: into their tensors, and a key for all the rest."""

import collections
import dataclasses
import enum
import functools
import itertools
import weakref
from collections.abc import Collection, Container, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import Parameter
from torch.optim import Optimizer

from launcher.torch import _native
from launcher.torch.compat.internals import is_internal, is_pytree, is_subclass

#: Instances of these are told apart by ==.
VALUES = frozenset(
    {type(None), bool, int, str, bytes, range, type(...)}
    | {torch.dtype, torch.device, torch.Size, torch.memory_format, torch.layout}
)
#: And these by their repr(), which tells 0.0 from -0.0, and makes NaN equal to itself.
NUMBERS = (complex, np.number, np.bool_)
#: A function's calls are told apart by their first argument, if that is one of these.
OWNERS = (nn.Module, Optimizer)

_BASES = (object, list, tuple, dict, collections.OrderedDict)
# What the containers that have a setting call it.
_SETTINGS: dict[type, str] = {
    collections.deque: "maxlen",
    collections.defaultdict: "default_factory",
}
# Taking a larger nest apart on every call would cost more than replaying saves.
_MAX_TOKENS = 100_000
_FEW_VALUES = 8
_PLAIN_TENSORS = frozenset({Tensor, Parameter})


class TooLargeError(Exception):
    """A nest has too many parts."""


class Form(NamedTuple):
    """How all of an instance's state is read and set, with none of its class's own code."""

    #: The native class that holds its items.
    base: Any
    has_attributes: bool
    #: Its class is made for holding data, so it is never known by its identity.
    is_data: bool
    setting: str | None = None

    def items(self, value: object) -> list[Any]:
        """For a mapping, keys and values in turn."""
        if issubclass(self.base, dict):
            return list(itertools.chain.from_iterable(self.base.items(value)))
        return [] if self.base is object else list(self.base.__iter__(value))


def form_of(kind: type) -> Form | None:
    # A class may hold a model, as that of a parametrized module does.
    return _form_of(weakref.ref(kind))


@functools.lru_cache(maxsize=4096)
def _form_of(weak_kind: weakref.ref[type]) -> Form | None:
    kind: Any = weak_kind()
    if kind in _SETTINGS:
        return Form(kind, False, True, _SETTINGS[kind])
    if kind.__module__ == "torch.return_types":
        return Form(tuple, False, True)
    base = _native.native_base(kind)
    base = object if base.__module__ == "typing" else base
    slots = {name for it in kind.__mro__ for name in vars(it).get("__slots__", ())}
    if (
        base not in _BASES
        or kind is object
        or is_internal(kind)
        or slots - {"__dict__", "__weakref__"}
        or hasattr(kind, "__del__")
        or issubclass(kind, (enum.Enum, *OWNERS))
    ):
        return None
    is_record = dataclasses.is_dataclass(kind) and "__call__" not in dir(kind)
    is_data = kind is base or base is tuple or is_record or is_pytree(kind)
    return Form(base, kind.__dictoffset__ != 0, is_data)


def attributes_of(value: object) -> dict[str, Any]:
    attributes: dict[str, Any] = object.__getattribute__(value, "__dict__")
    return attributes


class Nest:
    """Two nests that differ only in their tensors have equal `tokens`.

    Instances of the classes in `opened` are taken apart, and all that are inside those. Others are
    `objects`, which the tokens name by their ids.
    """

    __slots__ = ("_opened", "_places", "containers", "has_subclass", "objects", "tensors", "tokens")

    def __init__(self, values: Iterable[object], opened: Container[type] = ()) -> None:
        self._opened = opened
        self._places: dict[int, int] = {}
        #: What was taken apart and could be changed. An instance's __dict__ is one too.
        self.containers: list[Any] = []
        self.tensors: list[Tensor] = []
        self.objects: list[object] = []
        self.tokens: list[object] = []
        self.has_subclass = False
        self._take(tuple(values), False)

    def _take(self, values: Collection[Any], opens_all: bool) -> None:
        tokens = self.tokens
        # A graph from torch.compile takes every parameter as an argument.
        if len(values) > _FEW_VALUES and _PLAIN_TENSORS.issuperset(map(type, values)):
            tokens += "tensors", len(values)
            self.tensors += values
            return
        for value in values:
            kind = type(value)
            if kind is Tensor or kind is Parameter:
                tokens.append(Tensor)
                self.tensors.append(value)
            elif kind in VALUES:
                tokens += kind, value
            elif kind is tuple:
                tokens += tuple, len(value)
                self._take(value, opens_all)
            elif kind is float:
                tokens += float, value.hex()
            elif issubclass(kind, Tensor):
                tokens.append(Tensor)
                self.tensors.append(value)
                self.has_subclass |= is_subclass(value)
            elif (place := self._places.get(id(value))) is not None:
                tokens += "again", place
            elif (form := form_of(kind)) and (form.is_data or opens_all or kind in self._opened):
                self._open(value, form, opens_all or not form.is_data)
            else:
                self._take_other(value, opens_all)

    def _open(self, value: object, form: Form, opens_all: bool) -> None:
        self._add_container(value)
        items = form.items(value) if form.base is not object else []
        if form.setting:
            items.append(getattr(value, form.setting))
        self.tokens += type(value), len(items)
        if len(self.tokens) + len(items) > _MAX_TOKENS:
            raise TooLargeError
        self._take(items, opens_all)
        if not form.has_attributes:
            return
        attributes = attributes_of(value)
        if id(attributes) in self._places:
            self._take([attributes], opens_all)
        else:
            self._add_container(attributes)
            self.tokens.append(tuple(attributes))
            self._take(attributes.values(), opens_all)

    def _add_container(self, value: object) -> None:
        self._places[id(value)] = len(self.containers)
        self.containers.append(value)

    def _take_other(self, value: Any, opens_all: bool) -> None:
        kind = type(value)
        if issubclass(kind, NUMBERS):
            self.tokens += kind, repr(value)
        elif kind is slice:
            self.tokens.append(slice)
            self._take((value.start, value.stop, value.step), opens_all)
        elif kind is weakref.ref and (place := self._places.get(id(value()))) is not None:
            self.tokens += "weakly", place
        else:
            self.tokens += "object", id(value)
            self.objects.append(value)


class Call(Nest):
    """One call's arguments, and the `state` outside them that counts as further ones."""

    __slots__ = ("args", "kwargs")

    def __init__(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        opened: Container[type] = (),
        state: Iterable[object] = (),
    ) -> None:
        self.args = args
        self.kwargs = kwargs
        Nest.__init__(self, (*args, *kwargs.values(), *state), opened)
        self.tokens += len(args), tuple(kwargs)
