"""One function's recordings, and when another is worth making."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from launcher.torch import _native
from launcher.torch.calls.options import Options
from launcher.torch.proof.places import Refusal
from launcher.torch.proof.take import Proof
from launcher.torch.proof.tree import Call, rebuild

_MAX_RECORDINGS = 128
_MAX_BYTES = 2 << 30
# For one signature: train and eval, with gradients present or not, and so on.
_MAX_VARIANTS = 6
_MAX_SIGNATURES = 1024
# Measuring the modes takes dozens of calls. With more recordings than this, each gets too few.
_MAX_TUNED = 12
_CALLS_BEFORE_FUSING = 4
# A first call often fills a cache, so a few attempts follow at once, and later ones less often.
_FREE_ATTEMPTS = 3
_LONGEST_WAIT_CALLS = 4096
# Recording spends credit, which calls earn back: replayed ones quickly, and others slowly.
_FULL_CREDIT = 64.0
_CREDIT_PER_REPLAY = 1 / 8
_CREDIT_PER_MISS = 1 / 200
# A signature that comes this many times in a row needs no credit.
_STEADY_CALLS = 3


def _wait_after(attempts: int) -> int:
    return 0 if attempts < _FREE_ATTEMPTS else min(4 ** min(attempts - 1, 8), _LONGEST_WAIT_CALLS)


class Recording:
    """A proof, and the programs that stand for the call."""

    __slots__ = (
        "held_bytes",
        "identities",
        "last_used",
        "native",
        "origins",
        "streak",
        "structure",
        "watch",
    )

    def __init__(self, proof: Proof) -> None:
        self.watch, self.identities, self.native, self.structure, self.origins = proof
        #: How many calls in a row it has answered, of those with its signature.
        self.streak = 0
        self.last_used = 0
        self.held_bytes = 0

    def admits(self, call: Call) -> bool:
        return (
            self.native.admits(call.tensors) and self.identities.match(call) and self.watch.holds()
        )

    def finish(self, flight: _native.Flight, is_fork: bool = False) -> Any:
        return rebuild(self.structure, iter(self.native.finish(flight, is_fork)))


@dataclass
class _History:
    """Of one signature."""

    #: The recordings that have been tried since one last answered a call.
    attempts: int = 0
    wait_calls: int = 0
    refusal: Refusal | None = None


class Shelf:
    """Finding needs no lock. All that adds or drops a recording needs the runner's."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._variants: dict[Hashable, tuple[Recording, ...]] = {}
        # By hash, since a signature keeps its objects alive.
        self._histories: OrderedDict[int, _History] = OrderedDict()
        self._credit = _FULL_CREDIT
        self._clock = 0
        self._last_missed = self._misses_in_a_row = 0
        self._refusals_in_a_row = 0
        self._loaded = 0
        #: Calls that need not even be looked up, since every recent attempt was refused.
        self.rest_calls = 0
        self.last_refusal: Refusal | None = None

    def variants(self, key: Hashable) -> tuple[Recording, ...]:
        return self._variants.get(key, ())

    def refusal_for(self, key: Hashable) -> Refusal | None:
        history = self._histories.get(hash(key))
        return (history and history.refusal) or (None if self._variants else self.last_refusal)

    def note_use(self, key: Hashable, recording: Recording) -> None:
        self._clock = recording.last_used = self._clock + 1
        self._credit = min(self._credit + _CREDIT_PER_REPLAY, _FULL_CREDIT)
        self._misses_in_a_row = 0
        # One that answers a few calls has paid for itself.
        if recording.streak == _FREE_ATTEMPTS and not recording.native.is_bypassed:
            self._histories[hash(key)] = _History()

    def wants(self, key: Hashable) -> bool:
        """Counts a miss. Once there is a recording, a signature must come twice to get one."""
        code = hash(key)
        self._misses_in_a_row = self._misses_in_a_row + 1 if code == self._last_missed else 1
        self._last_missed = code
        self._credit = min(self._credit + _CREDIT_PER_MISS, _FULL_CREDIT)
        if (history := self._histories.get(code)) is None:
            self._histories[code] = _History()
            if len(self._histories) > _MAX_SIGNATURES:
                self._histories.popitem(last=False)
            # A first call may have changed the settings, and so the signature.
            return not self._variants and self._refusals_in_a_row < _FREE_ATTEMPTS - 1
        history.wait_calls = max(history.wait_calls - 1, -1)
        return history.wait_calls < 0 and (
            self._credit >= 1 or self._misses_in_a_row >= _STEADY_CALLS
        )

    def add(self, key: Hashable, outcome: Proof | Refusal) -> Recording | None:
        history = self._histories.setdefault(hash(key), _History())
        history.attempts += 1
        history.wait_calls = _wait_after(history.attempts)
        self._credit = max(self._credit - 1, 0)
        if isinstance(outcome, Refusal):
            self._refuse(key, outcome)
            return None
        history.refusal, self._refusals_in_a_row = None, 0
        recording = Recording(outcome)
        recording.last_used = self._clock
        self._variants[key] = (recording, *self.variants(key))[:_MAX_VARIANTS]
        self._evict(recording)
        return recording

    def load(self, key: Hashable, recording: Recording) -> bool:
        """Makes it ready to run, or drops it."""
        mode, fusion, fuses_after = self._options.mode, self._options.fusion, 0
        if mode == "auto" and self._loaded >= _MAX_TUNED:
            mode, fuses_after = "replay", _CALLS_BEFORE_FUSING * (fusion == "auto")
        try:
            recording.native.load(mode, fusion, fuses_after)
        except _native.Refusal as refusal:
            self.drop(key, recording, Refusal(str(refusal)))
            return False
        self._loaded += 1
        programs = filter(None, (recording.native.forward, recording.native.backward))
        recording.held_bytes = sum(program.held_bytes for program in programs)
        self._evict(recording)
        return True

    def drop(self, key: Hashable, recording: Recording, refusal: Refusal) -> None:
        """For one that has turned out to be of no use. Its signature is left alone for long."""
        self._remove(key, recording)
        self._histories[hash(key)] = _History(_FREE_ATTEMPTS * 3, _LONGEST_WAIT_CALLS)
        self._refuse(key, refusal)

    def _refuse(self, key: Hashable, refusal: Refusal) -> None:
        self._histories[hash(key)].refusal = self.last_refusal = refusal
        self._refusals_in_a_row += 1
        if not self._variants:
            self.rest_calls = _wait_after(self._refusals_in_a_row)

    def _remove(self, key: Hashable, recording: Recording) -> None:
        if others := tuple(other for other in self.variants(key) if other is not recording):
            self._variants[key] = others
        else:
            self._variants.pop(key, None)

    def _evict(self, newest: Recording) -> None:
        others = [
            (key, it) for key, some in self._variants.items() for it in some if it is not newest
        ]
        others.sort(key=lambda entry: -entry[1].last_used)
        while len(others) >= _MAX_RECORDINGS or (
            len(others) > 1 and sum(it.held_bytes for _, it in others[1:]) > _MAX_BYTES
        ):
            self._remove(*others.pop())
