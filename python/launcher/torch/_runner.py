"""Chooses, for each call, among a recording, making one, and running eagerly."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from launcher.torch import _native
from launcher.torch._check import checked_call
from launcher.torch._explain import explain
from launcher.torch._recording import Recording
from launcher.torch._refusal import Refusal, Unsettled
from launcher.torch._session import Session
from launcher.torch._tree import Call

_T = TypeVar("_T")

MODES = ("auto", "serial", "threads", "replay")
_MAX_RECORDINGS = 32
# For one signature: train and eval, with gradients present or not, and so on.
_MAX_VARIANTS = 6
_MAX_SIGHTINGS = 256
_MAX_UNSETTLED = 3
# Recording takes many times as long as a call. So it spends credit, which calls earn back:
# replayed ones quickly, and eager ones slowly, in case the function has become regular.
_FULL_CREDIT = 24.0
_CREDIT_PER_REPLAY = 1 / 8
_CREDIT_PER_EAGER_CALL = 1 / 500


@dataclass
class Stats:
    """How a function's calls were answered."""

    replayed: int = 0
    recorded: int = 0
    eager: int = 0


class Pending(Generic[_T]):
    """A call that fork() started."""

    def __init__(self, finish: Callable[[], _T]) -> None:
        self._finish: Callable[[], _T] | None = finish
        self._value: _T
        self._error: Exception | None = None

    def result(self) -> _T:
        """What the function returns, ready for the current stream. It raises what that raised."""
        finish, self._finish = self._finish, None
        if finish is not None:
            try:
                self._value = finish()
            except Exception as error:
                self._error = error
        if self._error is not None:
            raise self._error
        return self._value


class _Refused(NamedTuple):
    """The function cannot be recorded while the watched state lasts."""

    watch: _native.Watch
    refusal: Refusal


class _Hit(NamedTuple):
    recording: Recording
    inputs: list[Tensor]


def _must_stay_visible() -> bool:
    """Whether something around the call needs to see the operators themselves."""
    return (
        torch._C._is_torch_function_mode_enabled()
        or torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
        or torch.is_anomaly_enabled()
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )


class Runner:
    """The recordings of one function. Any thread may call it."""

    def __init__(self, function: Callable[..., Any], name: str, mode: str, check: bool) -> None:
        if mode not in MODES:
            raise ValueError(f"unknown mode {mode!r}; the modes are {', '.join(MODES)}")
        self.function = function
        self.mode = mode
        self.check = check
        self._name = name
        self._stats = Stats()
        self._credit = _FULL_CREDIT
        # Held to record. Each signature's variants are replaced whole, so finding needs no lock.
        self._lock = threading.Lock()
        self._variants: dict[Hashable, tuple[Recording | _Refused, ...]] = {}
        self._last_used: dict[Hashable, int] = {}
        self._sightings: OrderedDict[int, None] = OrderedDict()
        self._unconfirmed: dict[Hashable, object] = {}
        self._unsettled = 0
        self._warned: set[str] = set()

    @property
    def stats(self) -> Stats:
        return replace(self._stats)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self.function(*args, **kwargs)
        return self.run(Call(args, kwargs))

    def run(self, call: Call) -> Any:
        key, found = self._find(call)
        if not isinstance(found, _Hit):
            return self._miss(call, None if found else key)
        recording, inputs = found
        if self.check:
            return checked_call(self.function, call, recording, inputs)
        return recording.finish(recording.program.start(inputs, False), inputs)

    def fork(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pending[Any]:
        call = Call(args, kwargs)
        key, found = self._find(call)
        if not isinstance(found, _Hit):
            value = self._miss(call, None if found else key)
            return Pending(lambda: value)
        recording, inputs = found
        if self.check:
            value = checked_call(self.function, call, recording, inputs)
            return Pending(lambda: value)
        if recording.gradients or recording.written or recording.written_inputs:
            # The caller's next lines may use what it changes, so they are ordered after it.
            value = recording.finish(recording.program.start(inputs, False), inputs)
            return Pending(lambda: value)
        flight = recording.program.start(inputs, True)
        used = recording.used.joined(inputs)
        version = used.version_sum()

        def finish() -> Any:
            if used.version_sum() != version:
                raise RuntimeError(
                    f"a tensor that {self._name} reads was modified between fork() and result()"
                )
            return recording.finish(flight, inputs)

        return Pending(finish)

    def explain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        call = Call(args, kwargs)
        key, found = self._find(call, counts=False)
        if key is None:
            return f"{self._name} runs eagerly: a mode or an argument rules recording out here"
        for _ in range(_MAX_UNSETTLED + 1):
            if found is None:
                with self._lock:
                    self._record(call, key)
                key, found = self._find(call, counts=False)
        if isinstance(found, _Hit):
            return explain(found.recording)
        if found is None:
            return f"{self._name} runs eagerly: its state differs on every call"
        return found.refusal.describe(self._name)

    def _find(self, call: Call, counts: bool = True) -> tuple[Hashable, _Hit | _Refused | None]:
        """The key is None if this call cannot be recorded, whatever the function does."""
        if _must_stay_visible():
            return None, None
        signature = _native.signature(call.tensors)
        if signature is None or call.has_subclass:
            if call.has_subclass or not all(map(_native.is_plain, call.tensors)):
                self._warn(Refusal("is given a tensor that is not dense and ordinary"))
            return None, None
        gpu = torch._C._cuda_getDevice() if torch.cuda.is_initialized() else 0
        key = (signature, gpu, call.structure)
        for variant in self._variants.get(key, ()):
            if isinstance(variant, _Refused):
                if variant.watch.holds():
                    return key, variant
            elif (inputs := variant.admit(call.tensors)) is not None:
                self._stats.replayed += counts
                self._last_used[key] = self._stats.replayed
                self._credit = min(self._credit + _CREDIT_PER_REPLAY, _FULL_CREDIT)
                return key, _Hit(variant, inputs)
        return key, None

    def _miss(self, call: Call, key: Hashable) -> Any:
        if key is not None and self._is_worth_recording(key) and self._lock.acquire(blocking=False):
            try:
                return self._record(call, key)
            finally:
                self._lock.release()
        self._stats.eager += 1
        self._credit = min(self._credit + _CREDIT_PER_EAGER_CALL, _FULL_CREDIT)
        return self.function(*call.args, **call.kwargs)

    def _is_worth_recording(self, key: Hashable) -> bool:
        """After the first, a signature is recorded only when it comes a second time."""
        is_known = not self._sightings or hash(key) in self._sightings
        self._sightings[hash(key)] = None
        if len(self._sightings) > _MAX_SIGHTINGS:
            self._sightings.popitem(last=False)
        if (is_known and self._credit < 1) or (
            len(self._sightings) == _MAX_SIGHTINGS and not self._stats.replayed
        ):
            self._warn(Refusal("keeps being called with new shapes, numbers or variables"))
        return is_known and self._credit >= 1

    def _record(self, call: Call, key: Hashable) -> Any:
        self._credit -= 1
        self._stats.recorded += 1
        try:
            session = Session(self.function, call)
        except Refusal as refusal:
            self._refuse(key, _native.Watch(), refusal)
            return self.function(*call.args, **call.kwargs)
        output = session.run()
        try:
            recording = session.build(output, self.mode)
            if not session.has_side_effects or self._is_confirmed(key, session.fingerprint):
                self._keep(key, recording)
                self._unsettled = 0
        except Refusal as refusal:
            self._refuse(key, session.state.watch, refusal)
        return output

    def _is_confirmed(self, key: Hashable, fingerprint: object) -> bool:
        """A function that changes Python state is trusted once two calls have done the same."""
        earlier = self._unconfirmed.pop(key, None)
        if earlier == fingerprint:
            return True
        if len(self._unconfirmed) == _MAX_RECORDINGS:
            self._unconfirmed.clear()
        self._unconfirmed[key] = fingerprint
        if earlier is not None:
            raise Unsettled("changes Python state that decides what it computes")
        return False

    def _refuse(self, key: Hashable, watch: _native.Watch, refusal: Refusal) -> None:
        if isinstance(refusal, Unsettled):
            self._unsettled += 1
            if self._unsettled < _MAX_UNSETTLED:
                return
        refusal.__traceback__ = refusal.__cause__ = refusal.__context__ = None
        self._keep(key, _Refused(watch, refusal))
        self._warn(refusal)

    def _warn(self, refusal: Refusal) -> None:
        if refusal.reason not in self._warned and len(self._warned) < _MAX_RECORDINGS:
            self._warned.add(refusal.reason)
            refusal.warn(self._name)

    def _keep(self, key: Hashable, variant: Recording | _Refused) -> None:
        self._variants[key] = (variant, *self._variants.get(key, ()))[:_MAX_VARIANTS]
        self._last_used[key] = self._stats.replayed + 1
        while sum(map(len, self._variants.values())) > _MAX_RECORDINGS:
            oldest = min(self._variants, key=self._last_used.__getitem__)
            del self._variants[oldest], self._last_used[oldest]
