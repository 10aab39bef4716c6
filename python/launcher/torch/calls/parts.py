"""Finds the largest calls inside a live one that can be replayed by themselves."""

import copy
import inspect
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

from launcher.torch import _native
from launcher.torch.calls.family import Family, Stats
from launcher.torch.calls.site import Errand, InnerCall, Site
from launcher.torch.compat.internals import NO_PARTS
from launcher.torch.proof.places import is_ours, is_this_package
from launcher.torch.proof.tree import OWNERS
from launcher.torch.substitutes import hidden_parts

_MAX_PARTS = 2048
_RESUMES = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_native.install_hooks(OWNERS, Errand)


def can_be_part(function: Any) -> bool:
    code = function.__code__
    return not (code.co_flags & _RESUMES or code in NO_PARTS or is_this_package(code.co_filename))


class Part(Site):
    """The calls of one Python function, with one module or optimizer or none as its `self`."""

    def __init__(
        self, function: Callable[..., Any], owner: object, parts: "Parts", is_steady_only: bool
    ) -> None:
        self.inside = InnerCalls(parts)
        super().__init__(function, parts.family, self.inside, True, is_steady_only)
        kind = type(owner).__name__
        is_forward = function is nn.Module.__call__
        self.name = kind if is_forward else function.__code__.co_qualname
        if owner is not None and not is_forward:
            self.name = f"{kind}.{function.__name__}"


class Account:
    """What became of some parts' calls. It holds none of them, so it may outlive their models."""

    def __init__(self) -> None:
        self.stats: defaultdict[str, Stats] = defaultdict(Stats)
        #: The operators that each refusal has left unreplayed.
        self.costs: Counter[str] = Counter()

    def add(self, part: Part) -> None:
        self.stats[part.name].add(part.stats)
        if refusal := part.shelf.last_refusal:
            tally = part.live.last_call
            operators = tally["deferred"] + sum(tally["barriers"].values())
            self.costs[f"{part.name}: {refusal}"] += operators * (
                part.stats.live + part.stats.eager
            )


class Parts:
    """All those of one family."""

    def __init__(self, family: Family, make: Callable[..., Part] = Part) -> None:
        self.family = family
        #: By _native.part_key().
        self.table: dict[int, Part] = {}
        #: Whether any is a function that Python calls directly.
        self.has_functions = False
        self._departed = Account()
        self._make = make
        self._owners: dict[int, weakref.ref[Any]] = {}

    def add(self, function: Any, owner: object, is_steady_only: bool) -> int | None:
        """Gives the key, if the part is new."""
        key = _native.part_key(function, owner)
        if (known := self.table.get(key)) is not None:
            known.shelf.is_steady_only &= is_steady_only
            return None
        if len(self.table) == _MAX_PARTS:
            return None
        _native.hook(function)
        self.has_functions |= function is not nn.Module.__call__
        self.table[key] = self._make(function, owner, self, is_steady_only)
        if owner is not None:
            parts = weakref.ref(self)

            def forget(_: object) -> None:
                if (living := parts()) is not None:
                    living.remove(key)

            self._owners[key] = weakref.ref(owner, forget)
        return key

    def remove(self, key: int) -> None:
        self._owners.pop(key, None)
        if (part := self.table.pop(key, None)) is not None:
            self._departed.add(part)
            part.inside.close()

    def account(self) -> Account:
        """For all that there have been."""
        account = copy.deepcopy(self._departed)
        for part in list(self.table.values()):
            account.add(part)
        return account

    def release(self) -> None:
        """Drops every recording, and each part whose function has variables of the user's."""
        self.family.pool = _native.Pool()
        for key, part in list(self.table.items()):
            part.release()
            function: Any = part.function
            if function.__closure__ and not is_ours(function.__code__.co_filename):
                self.remove(key)


class InnerCalls:
    """Those that one site's last followed call made."""

    def __init__(self, parts: Parts) -> None:
        # The parts hold their sites, and all should go as soon as the wrapper does.
        self._parts = weakref.ref(parts)
        self._calls: list[InnerCall] = []
        self._keys: list[int] = []

    def note(self, calls: list[InnerCall]) -> None:
        # The one outermost call is the site's own.
        self._calls = calls[0][-1] if len(calls) == 1 else calls

    def open(self, is_steady_only: bool) -> None:
        if (parts := self._parts()) is None:
            return
        hidden: list[tuple[Any, None, list[Any]]] = [
            (function, None, []) for function in hidden_parts
        ]
        for function, owner, inner in (*_candidates(self._calls), *hidden):
            if (key := parts.add(function, owner, is_steady_only)) is not None:
                parts.table[key].inside._calls = inner
                self._keys.append(key)

    def close(self) -> None:
        keys, self._keys = self._keys, []
        if parts := self._parts():
            for key in keys:
                if key in parts.table and not len(parts.table[key].shelf):
                    parts.remove(key)


def _candidates(calls: list[InnerCall]) -> Iterator[tuple[Any, object, list[Any]]]:
    waiting = list(calls)
    while waiting:
        weak_function, weak_owner, _, is_blamed, inner = waiting.pop()
        function, owner = weak_function(), weak_owner and weak_owner()
        # What is gone by now was made for that one call.
        is_gone = function is None or (weak_owner is not None and owner is None)
        if is_blamed or is_gone or not can_be_part(function):
            waiting += inner
        else:
            yield function, owner, inner
