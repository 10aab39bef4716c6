"""Chooses, for each call, among a replay, making a recording, a live call and an eager one."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch

from launcher.torch import _native
from launcher.torch.calls import explain, forks
from launcher.torch.calls.check import checked_call
from launcher.torch.calls.explain import Explanation
from launcher.torch.calls.forks import Pending
from launcher.torch.calls.options import Options
from launcher.torch.calls.recording import Recording, Shelf
from launcher.torch.compat.gates import gate_new_extensions
from launcher.torch.compat.internals import must_run_python
from launcher.torch.proof.places import Refusal, callers_depth
from launcher.torch.proof.take import take
from launcher.torch.proof.tree import Call

# A recording that has answered this many calls in a row is started before its guards are checked.
_TRUSTED_STREAK = 8
_BYPASSED = Refusal(
    "has results that are differentiated twice, apart from each other, for some inputs only, or "
    "with a hook on one that another is computed from"
)


class EagerFallbackWarning(UserWarning):
    """None of a call's operators could be taken over, so it ran as ordinary PyTorch code."""


@dataclass
class Stats:
    """How a function's calls were answered."""

    replayed: int = 0
    recorded: int = 0
    eager: int = 0
    #: Their Python ran, while native threads launched.
    live: int = 0


class Runner:
    """All that is kept for one function. Any thread may call it."""

    def __init__(
        self, function: Callable[..., Any], name: str, options: Options, stats: Stats | None = None
    ) -> None:
        self.function = function
        self.options = options
        self.stats = stats or Stats()
        self._name = name
        self._is_only_live = options.mode == "live"
        mode = "auto" if self._is_only_live else options.mode
        self._live = _native.Live(mode, options.fusion, options.mode == "auto")
        self._shelf = Shelf(options)
        self._lock = threading.Lock()
        self._has_warned = False

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Inside a call that is being compiled or recorded, this one is part of that.
        if torch.compiler.is_dynamo_compiling() or _native.is_recording():
            return self.function(*args, **kwargs)
        if self._is_only_live or self._shelf.rest_calls > 0:
            self._shelf.rest_calls -= 1
            return self._run_python(args, kwargs)
        return self.run(Call(args, kwargs))

    def run(self, call: Call) -> Any:
        key = self._key_of(call)
        flight, guess = None, self._guess(key)
        if guess:  # Checking the guards of a large model takes long, and the device can work.
            with contextlib.suppress(RuntimeError):
                flight = guess.native.start(call.tensors, False)
        found = self._find(call, key)
        if found is not guess:
            flight = None
        return self._answer(call, key, found, flight)

    def fork(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pending[Any]:
        call = Call(args, kwargs)
        key = self._key_of(call)
        found = self._find(call, key)
        if found and not self.options.check:
            self.stats.replayed += 1
            return forks.start(self._name, found, call.tensors)
        value = self._answer(call, key, found)
        return Pending(lambda: value)

    def describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        call = Call(args, kwargs)
        key = self._key_of(call)
        found = self._look_up(call, key)
        return explain.describe(self._name, found) if found else self._describe_python(call, key)

    def explain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Explanation:
        call = Call(args, kwargs)
        key = self._key_of(call)
        if found := self._find(call, key):
            report = explain.explain(self._name, found, self.function, call)
            self._answer(call, key, found)
            return report
        if key is None:
            self._run_python(args, kwargs)
            return Explanation(self._describe_python(call, key))
        with self._lock:
            _, made = self._record(call, key)
            is_ready = made and self._shelf.load(key, made)
        if made and is_ready and made.native.can_run_on(call.tensors):
            return explain.explain(self._name, made, self.function, call)
        return Explanation(self.describe(args, kwargs))

    def _describe_python(self, call: Call, key: Hashable) -> str:
        if not _native.can_intercept():
            return f"{self._name} runs eagerly: a mode or a capture around the call needs that"
        if self._is_only_live:
            cause = 'its mode is "live"'
        elif key is None:
            cause = "an argument, or a mode around the call, rules a replay out"
        else:
            cause = str(self._shelf.refusal_for(key) or "it has no recording for this call yet")
        return explain.describe_live(self._name, cause, self._live)

    def _key_of(self, call: Call) -> Hashable:
        """None if this call cannot be replayed, whatever the function does."""
        if (
            self._is_only_live
            or call.has_subclass
            or call.has_a_container_twice()
            or must_run_python()
            or not _native.can_intercept()
        ):
            return None
        signature = _native.signature(call.tensors)
        return signature and (signature, call.structure)

    def _guess(self, key: Hashable) -> Recording | None:
        for variant in self._shelf.variants(key):
            if variant.streak >= _TRUSTED_STREAK:
                may_start = not self.options.check and not forks.are_open()
                return variant if may_start and variant.native.may_start_early() else None
        return None

    def _look_up(self, call: Call, key: Hashable) -> Recording | None:
        """What it gives is loaded."""
        for variant in self._shelf.variants(key):
            if variant.admits(call):
                if variant.held_bytes or variant.native.is_loaded:
                    return variant
                with self._lock:
                    is_ready = variant.native.is_loaded or self._shelf.load(key, variant)
                return variant if is_ready else None
            if variant.native.is_bypassed:
                with self._lock:
                    self._shelf.drop(key, variant, _BYPASSED)
        return None

    def _find(self, call: Call, key: Hashable) -> Recording | None:
        """Looks up a call that is about to be made."""
        found = self._look_up(call, key)
        if forks.are_open() and forks.finish_rivals(found, call.tensors):
            return self._find(call, key)
        for variant in self._shelf.variants(key):
            variant.streak = variant.streak + 1 if variant is found else 0
        if found:
            self._shelf.note_use(key, found)
        return found

    def _answer(
        self,
        call: Call,
        key: Hashable,
        found: Recording | None,
        flight: _native.Flight | None = None,
    ) -> Any:
        if found is None:
            return self._miss(call, key)
        try:
            if self.options.check:
                result = checked_call(self.function, call, found)
            else:
                result = found.finish(flight or found.native.start(call.tensors, False))
        except (RuntimeError, IndexError, ValueError):
            if found.native.writes or found.native.draws or self.options.check:
                raise
        else:
            self.stats.replayed += 1
            return result
        # It has had no effect, so its Python can raise the error where eager does, or catch it.
        return self._run_python(call.args, call.kwargs)

    def _miss(self, call: Call, key: Hashable) -> Any:
        if key is not None and self._lock.acquire(blocking=False):
            try:
                if self._shelf.wants(key):
                    return self._record(call, key)[0]
            finally:
                self._lock.release()
        result = self._run_python(call.args, call.kwargs)
        if key is None and not self._has_warned:
            self._warn_if_idle()
        return result

    def _record(self, call: Call, key: Hashable) -> tuple[Any, Recording | None]:
        gate_new_extensions()
        try:
            result, outcome = take(self._live, self.function, call)
        except Exception:
            self._shelf.add(key, Refusal("raises an error"))
            raise
        recording = self._shelf.add(key, outcome)
        self.stats.recorded += recording is not None
        self.stats.live += recording is None
        return result, recording

    def _run_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if forks.are_open():
            forks.finish_rivals(None, [])
        if not (_native.can_intercept() and self._live.is_worth_a_call()):
            self.stats.eager += 1
            return self.function(*args, **kwargs)
        gate_new_extensions()
        result, was_live = self._live.call(self.function, args, kwargs, None)
        self.stats.live += was_live
        self.stats.eager += not was_live
        return result

    def _warn_if_idle(self) -> None:
        tally = self._live.last_call
        if tally["odd"] and not tally["deferred"] and not tally["first_sights"]:
            self._has_warned = True
            message = f"{self._name} runs eagerly: its tensors are not dense and ordinary"
            warnings.warn(message, EagerFallbackWarning, stacklevel=callers_depth())
