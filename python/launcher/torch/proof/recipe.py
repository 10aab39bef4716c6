"""How a replay makes a call's result, and the changes that the call made to Python's state."""

import collections
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from launcher.torch import _native
from launcher.torch.compat.internals import is_subclass
from launcher.torch.proof.tree import NUMBERS, VALUES, Call, Form, attributes_of, form_of


class UnprovedError(Exception):
    """The message completes "it ..."."""


def _make_tuple(kind: Any, *items: object) -> object:
    return kind(items) if kind.__module__ == "torch.return_types" else tuple.__new__(kind, items)


def _set_items(base: Any, mapping: object, *items: object) -> None:
    for position in range(0, len(items), 2):
        base.__setitem__(mapping, items[position], items[position + 1])


def extend(base: Any, sequence: object, *items: object) -> None:
    base.extend(sequence, items)


def refill(container: object, items: Sequence[object]) -> None:
    """The reverse of Form.items()."""
    base: Any = _native.native_base(type(container))
    base.clear(container)
    (_set_items if issubclass(base, dict) else extend)(base, container, *items)


def _are_same(some: Sequence[object], others: Sequence[object]) -> bool:
    return list(map(id, some)) == list(map(id, others))


class Recipe:
    """Steps over a list of slots: the call's tensors, its containers, constants and what the steps
    make, and last, in reverse, the replay's outputs.
    """

    __slots__ = ("constants", "has_effects", "result", "steps")

    def __init__(self) -> None:
        self.constants: list[object] = []
        #: The slot that each sets, its function, and the slots of its arguments.
        self.steps: list[tuple[int, Callable[..., object], list[int]]] = []
        self.result = 0
        self.has_effects = False

    def follow(self, call: Call, outputs: list[Tensor]) -> Any:
        slots = [*call.tensors, *call.containers, *self.constants, *reversed(outputs)]
        for slot, function, arguments in self.steps:
            slots[slot] = function(*[slots[argument] for argument in arguments])
        return slots[self.result]


class Writer:
    """Writes the recipe for one followed call. Make it before the call."""

    def __init__(self, call: Call) -> None:
        self.recipe = Recipe()
        #: The tensors that a replay has to give.
        self.outputs: list[Tensor] = []
        self._given = [*call.tensors, *call.containers]
        self._slots = {id(thing): slot for slot, thing in enumerate(self._given)}
        self._before = [(it, *self._state_of(it)) for it in call.containers]
        self._is_old: Callable[[object], bool] = callable
        self._numbers: dict[int, Tensor] = {}
        # Their ids are keys, and must not come to be another's.
        self._seen: list[object] = []

    @staticmethod
    def _state_of(container: object) -> tuple[list[object], list[object]]:
        """What a recipe cannot change, and the items."""
        form = form_of(type(container))
        if form is None:
            return [], []
        attributes = attributes_of(container) if form.has_attributes else None
        setting = getattr(container, form.setting) if form.base is collections.defaultdict else None  # type: ignore[arg-type]
        return [type(container), attributes, setting], form.items(container)

    def write(self, follower: _native.Follower, result: object) -> None:
        """The result, and the changes to the call's containers."""
        self._is_old = follower.is_old
        for number, tensor in follower.read_numbers():
            self._numbers[id(number)] = tensor
        self.recipe.result = self._slot_of(result)
        for container, fixed, items in self._before:
            fixed_now, items_now = self._state_of(container)
            if not _are_same(fixed, fixed_now):
                raise UnprovedError("changes the class or the __dict__ of an argument")
            if not _are_same(items, items_now):
                self.recipe.has_effects = True
                self._change(container, items, items_now)

    def add_effect(self, function: Callable[..., object], *values: object) -> None:
        self.recipe.has_effects = True
        self._add_step(function, *values)

    def _add_constant(self, value: object) -> int:
        self.recipe.constants.append(value)
        return len(self._given) + len(self.recipe.constants) - 1

    def _add_step(self, function: Callable[..., object], *values: object) -> int:
        arguments = list(map(self._slot_of, values))
        self.recipe.steps.append((self._add_constant(None), function, arguments))
        return self.recipe.steps[-1][0]

    def _change(self, container: object, old: list[object], new: list[object]) -> None:
        base: Any = _native.native_base(type(container))
        step = 2 if issubclass(base, dict) else 1
        if not _are_same(old[::step], new[: len(old) : step]):
            self._add_step(base.clear, container)
            old = []
        if step == 1:
            self._add_step(functools.partial(extend, base), container, *new[len(old) :])
            return
        changed = [
            item
            for at in range(0, len(new), 2)
            if at >= len(old) or old[at + 1] is not new[at + 1]
            for item in new[at : at + 2]
        ]
        self._add_step(functools.partial(_set_items, base), container, *changed)

    def _slot_of(self, value: Any) -> int:
        if (slot := self._slots.get(id(value))) is not None:
            return slot
        self._seen.append(value)
        form = None if value is None or self._is_old(value) else form_of(type(value))
        slot = self._slots[id(value)] = self._make(value, form)
        if form is None:
            return slot
        if form.base is not tuple and (items := form.items(value)):
            self._change(value, [], items)
        if form.has_attributes:
            attributes = attributes_of(value)
            if id(attributes) in self._slots or self._is_old(attributes):
                raise UnprovedError(f"makes a {type(value).__name__} that shares its attributes")
            self._slots[id(attributes)] = self._add_step(attributes_of, value)
            self._change(attributes, [], Form(dict, False, True).items(attributes))
        return slot

    def _make(self, value: Any, form: Form | None) -> int:
        """A container is left empty, since it may be among its own items."""
        kind = type(value)
        if issubclass(kind, Tensor):
            if is_subclass(value):
                raise UnprovedError("returns or stores a subclass of Tensor")
            self.outputs.append(value)
            return -len(self.outputs)
        if id(value) in self._numbers:
            return self._add_step(Tensor.item, self._numbers[id(value)])
        if kind in VALUES or kind is float or issubclass(kind, NUMBERS) or self._is_old(value):
            return self._add_constant(value)
        if kind is slice:
            return self._add_step(slice, value.start, value.stop, value.step)
        if kind is weakref.ref and value() is not None:
            return self._add_step(weakref.ref, value())
        if form is None:
            raise UnprovedError(f"returns or stores a new {kind.__name__}, which cannot be rebuilt")
        if form.base is tuple:
            return self._add_step(functools.partial(_make_tuple, kind), *form.items(value))
        if form.setting:
            setting = getattr(value, form.setting)
            return self._add_step(kind, *[()] * (kind is collections.deque), setting)
        return self._add_step(form.base.__new__, kind)
