"""Learns which of Python's state differs on every call, so that it need not be guarded."""

import contextlib
import enum
import functools
import types
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch.nn import Parameter

from launcher.torch import _native
from launcher.torch.proof import policy
from launcher.torch.proof.recipe import UnprovedError, Writer, extend
from launcher.torch.proof.tree import OWNERS, Call, Nest, TooLargeError, form_of

_MAX_MUTABLES = 32
_FEW_INSTANCES = 3

#: As Watch.changes() gives it.
Change = tuple[Any, Any, list[object], bool]


class Kind(enum.IntEnum):
    """All that a call may do with it."""

    #: Set it, and read it only after that.
    STORED = 0
    #: Add a constant integer.
    COUNTER = 1
    #: Append to it.
    LOG = 2
    #: Anything: its value counts as an argument.
    VALUE = 3
    #: Anything: it is a container, and counts as an argument.
    CONTAINER = 4


@dataclass(eq=False)
class Mutable:
    """A key of a dict, a closure's cell, or a whole container."""

    holder: Any
    key: Any
    kind: Kind

    def read(self) -> tuple[Any, ...]:
        """Empty if it has no value."""
        try:
            if self.key is not None:
                return (dict.__getitem__(self.holder, self.key),)
            is_cell = type(self.holder) is types.CellType
            return (self.holder.cell_contents if is_cell else self.holder,)
        except (KeyError, ValueError):
            return ()

    def store(self, *value: object) -> None:
        if self.key is None and value:
            self.holder.cell_contents = value[0]
        elif self.key is None:
            del self.holder.cell_contents
        elif value:
            self.holder[self.key] = value[0]
        else:
            self.holder.pop(self.key, None)

    def increase(self, amount: int) -> None:
        self.store(self.read()[0] + amount)

    def is_integer(self) -> bool:
        return list(map(type, self.read())) == [int]


def _nest_of_data(values: Iterable[object], opened: Iterable[type] = ()) -> Nest | None:
    """None if it holds a model's or an optimizer's parts, or what cannot be guarded."""
    with contextlib.suppress(TooLargeError, RecursionError):
        nest = Nest(values, set(opened))
        if not any(
            isinstance(it, (Parameter, *OWNERS)) or policy.is_opaque(it)
            for it in (*nest.tensors, *nest.objects)
        ):
            return nest
    return None


def _holds_tensors(values: tuple[Any, ...]) -> bool:
    nest = _nest_of_data(values, map(type, values))
    return bool(nest and nest.tensors)


class Mutables:
    """Those of one function. `opened` has the classes whose instances are taken apart."""

    def __init__(self, opened: set[type]) -> None:
        self.all: list[Mutable] = []
        self.opened = opened
        # By the holder's id and the key.
        self._suspects: set[tuple[int, Any]] = set()
        self._hopeless: set[tuple[int, Any]] = set()
        # The ids of each class's first instances.
        self._seen: dict[type, set[int]] = {}

    def take_apart(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        if not self.all:
            return Call(args, kwargs, self.opened)
        state = [it.is_integer() for it in self.all if it.kind is Kind.COUNTER]
        values = [it.read() for it in self.all if it.kind >= Kind.VALUE]
        return Call(args, kwargs, self.opened, [*state, *values])

    def open_new_instances(self, call: Call) -> bool:
        """Instances are known by their identity until a few of their class have come."""
        count = len(self.opened)
        for thing in call.objects:
            kind = type(thing)
            if form_of(kind) and len(seen := self._seen.setdefault(kind, set())) < _FEW_INSTANCES:
                seen.add(id(thing))
                if len(seen) == _FEW_INSTANCES and _nest_of_data([thing], [kind]):
                    self.opened.add(kind)
        return len(self.opened) != count

    def learn_from_call(self, call: Call, changes: list[Change], misused: int | None) -> bool:
        """After a followed call that was refused. True if the next may do better."""
        if misused is not None:
            self._demote([it for it in self.all if it.kind is not Kind.CONTAINER][misused])
            return True
        count, holders = len(self.opened), {id(change[0]) for change in changes}
        for thing in call.objects:
            nest = form_of(type(thing)) and changes and _nest_of_data([thing], [type(thing)])
            if nest and nest.tensors and not holders.isdisjoint(map(id, nest.containers)):
                self.opened.add(type(thing))
        return len(self.opened) != count or self._learn(changes, is_own=True)

    def learn_from_guards(self, changes: list[Change]) -> bool:
        """For what has changed since a recording was made."""
        return self._learn(changes, is_own=False)

    def _learn(self, changes: list[Change], is_own: bool) -> bool:
        # What changes only once is a cache that is being filled.
        suspects, self._suspects = self._suspects, {(id(it[0]), it[1]) for it in changes}
        count = len(self.all)
        for holder, key, old, is_read in changes:
            place = id(holder), key
            if place not in suspects or place in self._hopeless or len(self.all) == _MAX_MUTABLES:
                continue
            if key is None and type(holder) not in (types.CellType, list, dict):
                continue
            found = Mutable(holder, key, Kind.STORED)
            if is_own and type(holder) is list and len(holder) > len(old):
                found.kind = Kind.LOG
            elif is_own and is_read and found.is_integer():
                found.kind = Kind.COUNTER
            elif (is_read or not is_own) and not self._make_argument(found):
                continue
            self.all.append(found)
        return len(self.all) != count

    @staticmethod
    def _make_argument(found: Mutable) -> bool:
        is_whole = found.key is None and type(found.holder) is not types.CellType
        found.kind = Kind.CONTAINER if is_whole else Kind.VALUE
        return _holds_tensors(found.read())

    def _demote(self, found: Mutable) -> None:
        if found.kind is Kind.VALUE or not self._make_argument(found):
            self.all.remove(found)
            self._hopeless.add((id(found.holder), found.key))


class Changes:
    """What one followed call does to the mutables. Make it before the call."""

    def __init__(self, mutables: Mutables) -> None:
        #: Those that the follower is to watch over.
        self.watched = [it for it in mutables.all if it.kind is not Kind.CONTAINER]
        self._counts = [
            len(it.holder) if it.kind is Kind.LOG else it.read()[0] if it.is_integer() else None
            for it in self.watched
        ]

    def write(self, writer: Writer, follower: _native.Follower) -> None:
        for it, count, is_written in zip(
            self.watched, self._counts, follower.were_written, strict=True
        ):
            if it.kind is Kind.LOG:
                if added := it.holder[count:]:
                    writer.add_effect(functools.partial(extend, list, it.holder), *added)
            elif is_written and it.kind is not Kind.COUNTER:
                writer.add_effect(it.store, *it.read())
            elif is_written and count is not None:
                writer.add_effect(it.increase, it.read()[0] - count)
            elif is_written:
                raise UnprovedError("counts in what is no integer")
