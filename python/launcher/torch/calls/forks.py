"""Calls that have been started and not yet finished."""

import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from torch import Tensor

from launcher.torch.calls.recording import Recording
from launcher.torch.compat.internals import storage_key
from launcher.torch.proof.tree import Call

_T = TypeVar("_T")


class Pending(Generic[_T]):
    """A call that fork() started."""

    def __init__(self, finish: Callable[[], _T]) -> None:
        self._finish: Callable[[], _T] | None = finish
        self._value: _T
        self._error: Exception | None = None

    def result(self) -> _T:
        """What the function returns, ready for the current stream. It raises what that raised."""
        self._complete()
        if self._error is not None:
            raise self._error
        return self._value

    def _complete(self) -> None:
        finish, self._finish = self._finish, None
        if finish is not None:
            try:
                self._value = finish()
            except Exception as error:
                self._error = error


class _Footprint:
    """The storages that a call uses, and those among them that it changes."""

    def __init__(self, recording: Recording, inputs: list[Tensor]) -> None:
        self._native = recording.native
        self._inputs = inputs
        self.has_effects = self._native.writes or self._native.uses_gradients
        # The gradients that it adds to may be gone by the time that this is asked.
        changed = self._native.written_by(inputs) if self.has_effects else []
        self._changed = changed + self._native.gradient_owners(inputs)

    def disturbs(self, other: "_Footprint") -> bool:
        if not self.has_effects:
            return False
        used = map(storage_key, other._native.used_variables + other._inputs + other._changed)
        return not set(map(storage_key, self._changed)).isdisjoint(used)


class _Forked(Pending[Any]):
    def __init__(self, finish: Callable[[], Any], footprint: _Footprint) -> None:
        super().__init__(finish)
        self.footprint = footprint

    def __del__(self) -> None:
        if self.footprint.has_effects:
            self._complete()


class _Open(threading.local):
    def __init__(self) -> None:
        self.forks: list[weakref.ref[_Forked]] = []


_open = _Open()


def are_open() -> bool:
    """Whether this thread has started a call that is not finished."""
    if not _open.forks:
        return False
    _open.forks = [ref for ref in _open.forks if (fork := ref()) and fork._finish]
    return bool(_open.forks)


def finish_rivals(recording: Recording | None, inputs: list[Tensor]) -> bool:
    """Finishes the open calls that a new one must follow, and says whether there were any.

    A call with no recording may use anything.
    """
    new = _Footprint(recording, inputs) if recording else None

    def is_rival(old: _Footprint) -> bool:
        return (old.disturbs(new) or new.disturbs(old)) if new else old.has_effects

    rivals = [fork for ref in _open.forks if (fork := ref()) and is_rival(fork.footprint)]
    for fork in rivals:
        fork._complete()
    return bool(rivals)


def start(name: str, recording: Recording, call: Call) -> Pending[Any]:
    inputs = call.tensors
    footprint = _Footprint(recording, inputs)
    flight = recording.start(call, in_background=True)
    version = recording.native.version_sum(inputs)

    def finish() -> Any:
        if recording.native.version_sum(inputs) != version:
            raise RuntimeError(
                f"a tensor that {name} uses was modified between fork() and result()"
            )
        return recording.finish(call, flight, is_fork=True)

    fork = _Forked(finish, footprint)
    _open.forks.append(weakref.ref(fork))
    return fork
