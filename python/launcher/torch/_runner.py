"""Chooses, for each call, among a recording, making one, and running eagerly."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from launcher.torch import _explain, _forks, _native
from launcher.torch._check import checked_call
from launcher.torch._explain import Explanation
from launcher.torch._forks import Pending
from launcher.torch._options import Options
from launcher.torch._recording import Recording
from launcher.torch._refusal import Refusal, Unsettled
from launcher.torch._session import Session
from launcher.torch._tree import Call

_MAX_RECORDINGS = 32
# For one signature: train and eval, with gradients present or not, and so on.
_MAX_VARIANTS = 6
_MAX_SIGHTINGS = 256
_MAX_UNSETTLED = 3
# A recording that has answered this many calls in a row is started before its guards are checked.
_TRUSTED_STREAK = 8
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

    def __init__(self, function: Callable[..., Any], name: str, options: Options) -> None:
        self.function = function
        self.options = options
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
        key = self._key_of(call)
        guess = self._guess(key)
        # Checking the guards of a large model takes long, and the device can work meanwhile.
        flight = guess.program.start(call.tensors, False) if guess else None
        found = self._find(call, key)
        if flight and isinstance(found, _Hit) and found.recording is guess:
            return found.recording.finish(flight, found.inputs)
        del flight
        return self._answer(call, key, found)

    def fork(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pending[Any]:
        call = Call(args, kwargs)
        key = self._key_of(call)
        found = self._find(call, key)
        if isinstance(found, _Hit) and not self.options.check:
            return _forks.start(self._name, *found)
        value = self._answer(call, key, found)
        return Pending(lambda: value)

    def describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        call = Call(args, kwargs)
        key = self._key_of(call)
        found = self._look_up(call, key)
        if isinstance(found, _Hit):
            return _explain.describe(found.recording)
        return self._why_eager(key, found)

    def explain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Explanation:
        call = Call(args, kwargs)
        key = self._key_of(call)
        found = self._find(call, key)
        if isinstance(found, _Hit):
            report = _explain.explain(self._name, *found)
            self._answer(call, key, found)
            return report
        if found is None and key is not None:
            with self._lock:
                _, found = self._record(call, key)
        else:
            self._answer(call, key, found)
        if isinstance(found, _Hit):
            return _explain.explain(self._name, *found)
        return Explanation(self._why_eager(key, found))

    def _why_eager(self, key: Hashable, refused: _Refused | None) -> str:
        if key is None:
            return f"{self._name} runs eagerly: a mode or an argument rules recording out here"
        if refused is None:
            return f"{self._name} has no recording for these arguments and variables yet"
        if isinstance(refused.refusal, Unsettled) and self._unsettled < _MAX_UNSETTLED:
            return f"{refused.refusal.describe(self._name)}; a later call may be recorded"
        return refused.refusal.describe(self._name)

    def _key_of(self, call: Call) -> Hashable:
        """None if this call cannot be recorded, whatever the function does."""
        if _must_stay_visible():
            return None
        signature = _native.signature(call.tensors)
        if signature is None or call.has_subclass:
            if call.has_subclass or not all(map(_native.is_plain, call.tensors)):
                self._warn(Refusal("is given a tensor that is not dense and ordinary"))
            return None
        gpu = torch._C._cuda_getDevice() if torch.cuda.is_initialized() else 0
        return signature, gpu, call.structure

    def _guess(self, key: Hashable) -> Recording | None:
        for variant in self._variants.get(key, ()):
            if isinstance(variant, Recording) and variant.streak >= _TRUSTED_STREAK:
                may_start = variant.is_harmless and not self.options.check and not _forks.are_open()
                return variant if may_start and variant.anchors.hold() else None
        return None

    def _look_up(self, call: Call, key: Hashable) -> _Hit | _Refused | None:
        for variant in self._variants.get(key, ()):
            if isinstance(variant, _Refused):
                if variant.watch.holds():
                    return variant
            elif (inputs := variant.admit(call.tensors)) is not None:
                return _Hit(variant, inputs)
        return None

    def _find(self, call: Call, key: Hashable) -> _Hit | _Refused | None:
        """Looks up a call that is about to be made."""
        found = self._look_up(call, key)
        if _forks.are_open():
            recording, inputs = found if isinstance(found, _Hit) else (None, [])
            if _forks.finish_rivals(recording, inputs):
                return self._find(call, key)
        taken = found.recording if isinstance(found, _Hit) else None
        for variant in self._variants.get(key, ()):
            if isinstance(variant, Recording):
                variant.streak = variant.streak + 1 if variant is taken else 0
        if taken:
            self._stats.replayed += 1
            self._last_used[key] = self._stats.replayed
            self._credit = min(self._credit + _CREDIT_PER_REPLAY, _FULL_CREDIT)
        return found

    def _answer(self, call: Call, key: Hashable, found: _Hit | _Refused | None) -> Any:
        if not isinstance(found, _Hit):
            return self._miss(call, None if found else key)
        recording, inputs = found
        if self.options.check:
            return checked_call(self.function, call, recording, inputs)
        return recording.finish(recording.program.start(inputs, False), inputs)

    def _miss(self, call: Call, key: Hashable) -> Any:
        if key is not None and self._is_worth_recording(key) and self._lock.acquire(blocking=False):
            try:
                return self._record(call, key)[0]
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

    def _record(self, call: Call, key: Hashable) -> tuple[Any, _Hit | _Refused]:
        """Makes the call. Gives its result, and what came of recording it."""
        self._credit -= 1
        self._stats.recorded += 1
        try:
            session = Session(self.function, call)
        except Refusal as refusal:
            refused = self._refuse(key, _native.Watch(), refusal)
            return self.function(*call.args, **call.kwargs), refused
        output = session.run()
        try:
            recording = session.build(output, self.options)
            if not session.has_side_effects or self._is_confirmed(key, session.fingerprint):
                self._keep(key, recording)
                self._unsettled = 0
        except Refusal as refusal:
            return output, self._refuse(key, session.state.watch, refusal)
        return output, _Hit(recording, session.program_inputs)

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

    def _refuse(self, key: Hashable, watch: _native.Watch, refusal: Refusal) -> _Refused:
        refusal.__traceback__ = refusal.__cause__ = refusal.__context__ = None
        refused = _Refused(watch, refusal)
        self._unsettled += isinstance(refusal, Unsettled)
        if not isinstance(refusal, Unsettled) or self._unsettled >= _MAX_UNSETTLED:
            self._keep(key, refused)
            self._warn(refusal)
        return refused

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
