"""Chooses, for each call of one function, among a replay, making a recording and its Python."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

from launcher.torch import _native
from launcher.torch.calls import forks
from launcher.torch.calls.check import NOT_MADE, checked_call
from launcher.torch.calls.family import Family, Stats
from launcher.torch.calls.recording import OPERATOR_ERRORS, Recording
from launcher.torch.calls.shelf import Shelf
from launcher.torch.compat.internals import copy_of, must_run_python
from launcher.torch.proof.mutables import Mutables
from launcher.torch.proof.places import Refusal
from launcher.torch.proof.take import Take
from launcher.torch.proof.tree import Call, TooLargeError
from launcher.torch.substitutes import meet_new_packages

# A recording that has answered this many calls in a row is started before its guards are checked.
_TRUSTED_STREAK = 8
# And after this many, before the values that it reads have reached the host.
_STEADY_STREAK = 2
_MOST_FAILED_CHECKS = 8
# After so many signatures in a row with no recording, the calls inside get their chance.
_CHANGES_BEFORE_PARTS = 4
# A part whose operators are larger than this gains nothing, and costs memory.
_MOST_BYTES_AN_OPERATOR = 2 << 20

_BYPASSED = Refusal(
    "needs eager's own graph: its results are differentiated twice, apart from each other, for "
    "some inputs only, under a mode or with hooks, or its parameters have aliases from .data"
)
_CHANGING_VALUES = Refusal("reads values into Python that differ from call to call")
_NO_GAIN = Refusal("has too few operators, or too large ones, to gain from a replay")


class Errand(NamedTuple):
    """The caller is to run the function: in a live call if `live` is set, and followed if
    `follower` is. Then it gives `finish` the result, or nothing after an error.
    """

    live: _native.Live | None = None
    follower: _native.Follower | None = None
    finish: Callable[..., None] | None = None


#: Weak references to its function and to its owner or None, its count of operators, whether what
#: ruled a replay out was in it, and the calls in it.
InnerCall = tuple[Any, Any, int, bool, list[Any]]
#: The function is to be run, and nothing more.
RUN = Errand()


class Inside(Protocol):
    """The calls inside a site's, which may be replayed by themselves."""

    def note(self, calls: list[InnerCall]) -> None: ...
    def open(self, is_steady_only: bool) -> None: ...
    def close(self) -> None: ...


class Site:
    """Any thread may call it. Where a method gives a result, it may give an Errand instead."""

    def __init__(
        self,
        function: Callable[..., Any],
        family: Family,
        inside: Inside,
        is_part: bool = False,
        is_steady_only: bool = False,
    ) -> None:
        self.function = function
        self.live = family.make_live()
        self.stats = Stats() if is_part else family.stats
        self.shelf = Shelf(family, is_part, is_steady_only)
        #: Of the last call that was looked up and not replayed.
        self.has_had_no_key = False
        self._family = family
        self._inside = inside
        self._is_part = is_part
        self._mutables = Mutables(family.opened)
        self._lock = threading.RLock()
        self._is_taking = False

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.shelf.rest_calls > 0:
            self.shelf.rest_calls -= 1
            return RUN
        call, key = self.identify(args, kwargs)
        variants = self.shelf.variants(key)
        if variants and not variants[0].has_run:
            return self._call_first(call, key, variants)
        flight, guess = None, self._guess(variants)
        if guess and guess.has_checks:
            if guess.admits(call) and (flight := guess.native.start_checked(call.tensors)):
                self._note_found(key, variants, guess)
                return self.answer(call, key, guess, flight)
        elif guess:  # Checking the guards of a large model takes long, and the device can work.
            with contextlib.suppress(RuntimeError):
                flight = guess.start(call)
        found = self.find(call, key, variants)
        if found is not guess:
            flight = None
        return self.answer(call, key, found, flight)

    def _call_first(self, call: Call, key: Hashable, variants: tuple[Recording, ...]) -> Any:
        if len(variants) == 1 and not self.shelf.may_load(key):
            return RUN
        start = time.monotonic()
        found = self.find(call, key, variants)
        answer = self.answer(call, key, found)
        if found is variants[0]:
            found.cost_seconds += self._family.budget.spend_since(start)
        return answer

    def identify(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, Hashable]:
        """The key is None if this call cannot be replayed, whatever the function does."""
        try:
            call = self._mutables.take_apart(args, kwargs)
        except (TooLargeError, RecursionError):
            return Call((), {}), None
        if call.has_subclass or must_run_python() or not _native.can_intercept():
            return call, None
        signature = _native.signature(call.tensors)
        return call, signature and (signature, *call.tokens)

    def _guess(self, variants: tuple[Recording, ...]) -> Recording | None:
        if self._family.options.check or forks.are_open():
            return None
        for variant in variants:
            if variant.streak >= _STEADY_STREAK and variant.native.may_outrun_check:
                return variant
            if variant.streak >= _TRUSTED_STREAK and variant.native.may_start_early():
                return variant
        return None

    def look_up(
        self, call: Call, key: Hashable, variants: tuple[Recording, ...], may_run: bool = False
    ) -> Recording | None:
        """What it gives is loaded. Unless it `may_run` operators, values are taken to match."""
        for variant in variants:
            if not variant.admits(call):
                if variant.native.is_bypassed:
                    self._drop(key, variant, _BYPASSED)
            elif not (variant.is_loaded or self.load(key, variant)):
                return None
            elif not (variant.has_checks and may_run):
                return variant
            elif forks.are_open() and forks.finish_rivals(variant, call.tensors):
                return self.look_up(call, key, variants, may_run)
            elif variant.passes_checks(call):
                return variant
            elif variant.failed_checks > _MOST_FAILED_CHECKS:
                self._drop(key, variant, _CHANGING_VALUES)
        return None

    def load(self, key: Hashable, recording: Recording) -> bool:
        with self._lock:
            is_held = recording in self.shelf.variants(key)
            if is_held and not recording.is_loaded and self.shelf.load(key, recording):
                self._inside.open(self.shelf.is_steady_only)
        return recording.is_loaded

    def _drop(self, key: Hashable, recording: Recording, refusal: Refusal) -> None:
        with self._lock:
            self.shelf.drop(key, recording, refusal)
            if refusal is not _BYPASSED:
                self._inside.open(self.shelf.is_steady_only)

    def find(self, call: Call, key: Hashable, variants: tuple[Recording, ...]) -> Recording | None:
        """Looks up a call that is about to be made."""
        found = self.look_up(call, key, variants, may_run=True)
        if forks.are_open() and forks.finish_rivals(found, call.tensors):
            return self.find(call, key, variants)
        self._note_found(key, variants, found)
        return found

    def _note_found(
        self, key: Hashable, variants: tuple[Recording, ...], found: Recording | None
    ) -> None:
        for variant in variants:
            variant.streak = variant.streak + 1 if variant is found else 0
        if found:
            found.has_run = True
            found.failed_checks = max(found.failed_checks - 1, 0)
            self.shelf.note_use(key, found)

    def answer(
        self,
        call: Call,
        key: Hashable,
        found: Recording | None,
        flight: _native.Flight | None = None,
    ) -> Any:
        if found is None:
            self.has_had_no_key = key is None
            return RUN if key is None else self._miss(call, key)
        if self._family.options.check:
            function = copy_of(self.function) if self._is_part else self.function
            result = _native.without_parts(checked_call, function, call, found, self._mutables)
            if result is NOT_MADE:
                return RUN
        else:
            try:
                result = found.finish(call, flight or found.start(call))
            except OPERATOR_ERRORS:
                if found.can_fail_safely:
                    return RUN
                raise
        self.stats.replayed += 1
        self._family.stats.parts += self._is_part and _native.is_in_session()
        return result

    def _miss(self, call: Call, key: Hashable) -> Errand:
        with self._lock:
            if self._is_taking:
                return RUN
            if call.objects and self._mutables.open_new_instances(call):
                return self._start_over(call)
            is_wanted = self.shelf.wants(key)
            if self.shelf.changes_in_a_row == _CHANGES_BEFORE_PARTS:
                self._inside.open(is_steady_only=True)
            if not is_wanted:
                return RUN
            for stale in self.shelf.variants(key)[:1]:
                if self._mutables.learn_from_guards(stale.watch.changes()):
                    return self._start_over(call)
            return self.take(call, key)

    def _start_over(self, call: Call) -> Errand:
        """For when signatures have come to hold more than before."""
        self.shelf.start_over()
        call, key = self.identify(call.args, call.kwargs)
        return RUN if key is None else self._miss(call, key)

    def take(self, call: Call, key: Hashable) -> Errand:
        meet_new_packages()
        start = time.monotonic()
        take = Take(self.function, call, self._mutables)
        self._is_taking = True
        return Errand(self.live, take.follower, functools.partial(self._finish, take, key, start))

    def _finish(self, take: Take, key: Hashable, start: float, *result: object) -> None:
        outcome: Recording | Refusal = Refusal("raises an error")
        try:
            if result:
                proof = take.conclude(self.live, *result)
                outcome = proof if isinstance(proof, Refusal) else self._judge(Recording(proof))
        finally:
            with self._lock:
                self._is_taking = False
                self._file(take, key, outcome, has_returned=bool(result))
                seconds = self._family.budget.spend_since(start)
                if any(tensor.is_cuda for tensor in take.call.tensors):
                    self._family.budget.note_gpu_recording()
            if isinstance(outcome, Recording):
                outcome.cost_seconds = seconds

    def _judge(self, recording: Recording) -> Recording | Refusal:
        is_gain = (
            recording.operators >= _native.LEAST_OPERATORS
            and recording.native.moved_bytes <= _MOST_BYTES_AN_OPERATOR * recording.operators
        )
        return recording if is_gain or not self._is_part else _NO_GAIN

    def _file(
        self, take: Take, key: Hashable, outcome: Recording | Refusal, has_returned: bool
    ) -> None:
        self.shelf.add(key, outcome)
        if not has_returned:
            return
        self._inside.note(take.follower.inner_calls)
        if isinstance(outcome, Recording):
            self.stats.recorded += 1
            self._inside.close()
            if self.shelf.has_many():  # Its kernels can be compiled before it comes again.
                self.load(key, outcome)
            return
        self.stats.live += 1
        if self._mutables.learn_from_call(take.call, take.watch.changes(), take.follower.misused):
            self.shelf.start_over()
        if outcome is not _NO_GAIN:
            self._inside.open(self.shelf.is_steady_only)

    def release(self) -> None:
        """Lets go of all that its calls have used."""
        with self._lock:
            if len(self.shelf):
                self.shelf.start_over()
            self._mutables = Mutables(self._family.opened)
