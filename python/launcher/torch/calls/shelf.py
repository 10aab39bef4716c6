"""One function's recordings, and when another is worth making."""

import math
import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

import torch

from launcher.torch import _native
from launcher.torch.calls.family import Family
from launcher.torch.calls.recording import Recording
from launcher.torch.proof.places import Refusal

_MAX_RECORDINGS = 2048
_MAX_OPERATORS = 500_000
# For one signature: train and eval, with gradients present or not, and so on.
_MAX_VARIANTS = 6
_MAX_SIGNATURES = 4096
# Measuring the modes takes dozens of calls. With more signatures than this, each gets too few.
_FEW_SIGNATURES = 2
# Compiling takes cores, and the fused form a second capture.
_CALLS_BEFORE_FUSING = 4
# A first call often fills a cache, so a few attempts follow at once, and later ones less often.
_FREE_ATTEMPTS = 3
_LONGEST_WAIT_CALLS = 4096
# A signature that comes this many times in a row is recorded whatever that costs.
_STEADY_CALLS = 3
# Where only steady signatures are recorded, so many others in a row end the looking for a while.
_MOST_UNSTEADY_CALLS = 6
# Once so many signatures, and half of all, have come again, a new one is taken to do so too.
_LEAST_REPEATS = 8
_KEPT_FOR_LOADING_SECONDS = 0.05
# Where a call of every signature takes less than this, recordings pay within a few seconds.
_QUICK_ROUND_SECONDS = 0.5
# Calls of other signatures take eager's memory beside the pool's. This is the pool's share then.
_SHARE_OF_PEAK = 1 / 3
_SMALL_BYTES = 16 << 20

_TOO_LARGE = Refusal("has many signatures, and this one's recording would hold too much memory")
_ON_THE_HOST = Refusal("waits for the host between its operators")


def _wait_after(attempts: int) -> int:
    return 0 if attempts < _FREE_ATTEMPTS else min(4 ** min(attempts - 1, 8), _LONGEST_WAIT_CALLS)


@dataclass
class _History:
    """Of one signature."""

    #: The recordings that have been tried since one last answered a call.
    attempts: int = 0
    wait_calls: int = 0
    refusal: Refusal | None = None
    has_come_again: bool = False


class Shelf:
    """Finding needs no lock. All that adds or drops a recording needs the site's."""

    def __init__(self, family: Family, is_part: bool, is_steady_only: bool) -> None:
        self._family = family
        self._is_part = is_part
        self.is_steady_only = is_steady_only
        self._variants: dict[Hashable, tuple[Recording, ...]] = {}
        self._recordings = self._operators = 0
        # By hash, since a signature may be large.
        self._histories: OrderedDict[int, _History] = OrderedDict()
        self._repeats = 0
        self._clock = 0
        self._last_missed = self._misses_in_a_row = 0
        self._missed_at, self._least_call_seconds = -math.inf, math.inf
        self._refusals_in_a_row = self._unsteady_rests = 0
        #: The signatures that have missed, one after another, since a call was last answered.
        self.changes_in_a_row = 0
        #: Calls that need not even be looked up, since every recent attempt was refused.
        self.rest_calls = 0
        self.last_refusal: Refusal | None = None

    def __len__(self) -> int:
        return self._recordings

    def has_many(self) -> bool:
        return len(self._variants) > _FEW_SIGNATURES

    def variants(self, key: Hashable) -> tuple[Recording, ...]:
        return self._variants.get(key, ())

    def refusal_for(self, key: Hashable) -> Refusal | None:
        history = self._histories.get(hash(key))
        return (history and history.refusal) or (None if self._variants else self.last_refusal)

    def note_use(self, key: Hashable, recording: Recording) -> None:
        self._clock = recording.last_used = self._clock + 1
        self._family.budget.replayed_seconds += recording.cost_seconds
        self._misses_in_a_row = self.changes_in_a_row = 0
        # One that answers a few calls has paid for itself.
        if recording.streak == _FREE_ATTEMPTS and not recording.native.is_bypassed:
            self._histories[hash(key)] = _History(has_come_again=True)

    def wants(self, key: Hashable) -> bool:
        """Counts a miss. Once there is a recording, a signature must come twice to get one."""
        code, is_first = hash(key), not self._histories
        self._misses_in_a_row = self._misses_in_a_row + 1 if code == self._last_missed else 1
        self.changes_in_a_row += code != self._last_missed
        self._last_missed, now = code, time.monotonic()
        self._least_call_seconds = min(self._least_call_seconds, now - self._missed_at)
        self._missed_at = now
        is_new = code not in self._histories
        history = self._history_of(code)
        if not (is_new or history.has_come_again):
            history.has_come_again, self._repeats = True, self._repeats + 1
        history.wait_calls = max(history.wait_calls - 1, -1)
        if self._misses_in_a_row >= _STEADY_CALLS:
            return history.wait_calls < 0
        if self.is_steady_only:
            if self.changes_in_a_row >= _MOST_UNSTEADY_CALLS:
                self.changes_in_a_row, self._unsteady_rests = 0, self._unsteady_rests + 1
                self.rest_calls = _wait_after(_FREE_ATTEMPTS + 1 + self._unsteady_rests)
            return False
        if is_new and not self._expects_repeats():
            # A first call may have changed the settings, and so the signature.
            is_early = is_first or 0 < self._refusals_in_a_row < _FREE_ATTEMPTS - 1
            if self._variants or not is_early:
                return False
        has_time = self._seconds_left() > _KEPT_FOR_LOADING_SECONDS
        return history.wait_calls < 0 and has_time and not self._is_full()

    def may_load(self, key: Hashable) -> bool:
        """A recording's first run takes about as long as making it did."""
        is_steady = hash(key) == self._last_missed or not self.has_many()
        self._last_missed = hash(key)
        return is_steady or self._seconds_left() > 0

    def _seconds_left(self) -> float:
        is_quick = self._least_call_seconds * len(self._histories) < _QUICK_ROUND_SECONDS
        return self._family.budget.seconds_left(pays_soon=is_quick and self._expects_repeats())

    def _expects_repeats(self) -> bool:
        is_common = self._repeats >= max(_LEAST_REPEATS, len(self._histories) / 2)
        return is_common and not self._refusals_in_a_row

    def _is_full(self) -> bool:
        return self._recordings >= _MAX_RECORDINGS or self._operators >= _MAX_OPERATORS

    def _history_of(self, code: int) -> _History:
        if code not in self._histories:
            self._histories[code] = _History()
            if len(self._histories) > _MAX_SIGNATURES:
                self._repeats -= self._histories.popitem(last=False)[1].has_come_again
        return self._histories[code]

    def add(self, key: Hashable, outcome: Recording | Refusal) -> None:
        history = self._history_of(hash(key))
        history.attempts += 1
        history.wait_calls = _wait_after(history.attempts)
        if isinstance(outcome, Refusal):
            self._refuse(key, outcome)
            return
        history.refusal, self._refusals_in_a_row = None, 0
        if self._is_full():
            self._make_room()
        for surplus in self.variants(key)[_MAX_VARIANTS - 1 :]:
            self._remove(key, surplus)
        outcome.last_used = self._clock
        self._variants[key] = (outcome, *self.variants(key))
        self._recordings += 1
        self._operators += outcome.operators

    def load(self, key: Hashable, recording: Recording) -> Refusal | None:
        """Makes it ready to run, or drops it."""
        family = self._family
        mode, fusion = family.options.mode, family.options.fusion
        is_of_many = self.has_many()
        is_as_asked = mode != "auto" or not (is_of_many or self._is_part)
        fuses_after = 0 if is_as_asked else _CALLS_BEFORE_FUSING
        try:
            recording.native.load(mode, fusion, fuses_after, is_of_many, family.pool)
            refusal = self._objection(recording)
        except _native.Refusal as error:
            refusal = Refusal(str(error))
        recording.is_loaded = refusal is None
        if refusal:
            self.drop(key, recording, refusal)
        return refusal

    def _objection(self, recording: Recording) -> Refusal | None:
        programs = list(filter(None, (recording.native.forward, recording.native.backward)))
        if self._is_part and any(program.waits_for_host for program in programs):
            return _ON_THE_HOST
        held_bytes, device = sum(program.held_bytes for program in programs), programs[0].device
        if self.changes_in_a_row <= _FEW_SIGNATURES and not self.has_many():
            return None
        if held_bytes <= _SMALL_BYTES or device == "cpu":
            return None
        peak_bytes = torch.cuda.max_memory_allocated(device) - self._family.pool.size_bytes
        return _TOO_LARGE if held_bytes > _SHARE_OF_PEAK * peak_bytes else None

    def drop(self, key: Hashable, recording: Recording, refusal: Refusal) -> None:
        """For one that has turned out to be of no use. Its signature is left alone for long."""
        self._remove(key, recording)
        history = self._history_of(hash(key))
        history.attempts, history.wait_calls = _FREE_ATTEMPTS * 3, _LONGEST_WAIT_CALLS
        self._refuse(key, refusal)

    def start_over(self) -> None:
        """Drops every recording, and lets the next call make one."""
        self._variants, self._histories = {}, OrderedDict()
        self._recordings = self._operators = self._repeats = 0
        self._refusals_in_a_row = self.rest_calls = 0

    def _refuse(self, key: Hashable, refusal: Refusal) -> None:
        self._histories[hash(key)].refusal = self.last_refusal = refusal
        self._refusals_in_a_row += 1
        if not self._variants:
            self.rest_calls = _wait_after(self._refusals_in_a_row)

    def _remove(self, key: Hashable, recording: Recording) -> None:
        if recording not in self.variants(key):
            return
        self._recordings -= 1
        self._operators -= recording.operators
        if others := tuple(other for other in self.variants(key) if other is not recording):
            self._variants[key] = others
        else:
            del self._variants[key]

    def _make_room(self) -> None:
        held = [(key, it) for key, some in self._variants.items() for it in some]
        held.sort(key=lambda entry: -entry[1].last_used)
        while self._is_full():
            self._remove(*held.pop())
