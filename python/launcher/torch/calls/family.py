"""What a function shares with the inner calls that are replayed for it."""

import gc
import math
import time
from dataclasses import dataclass

from launcher.torch import _native
from launcher.torch.calls.options import Options

# Recording may take this long at once: more at the start, where every program warms up, than later,
# where it would be a stall. Beyond that it gets a share of the time that passes, and each replay
# pays a share of what its recording cost, which is about half of what it saves.
_EARLY_BURST_SECONDS = 1.5
_LATE_BURST_SECONDS = 0.2
_START_SECONDS = 3.0
_SHARE_OF_TIME = 0.05
_SHARE_OF_COST = 0.1
# A call that takes longer than this has other reasons, such as loading kernels.
_MOST_SECONDS_A_CALL = 0.25


@dataclass
class Stats:
    """How a function's calls were answered."""

    replayed: int = 0
    recorded: int = 0
    eager: int = 0
    #: Their Python ran, while native threads launched.
    live: int = 0
    #: The inner calls that were replayed within those.
    parts: int = 0

    def add(self, other: "Stats") -> None:
        for name, count in vars(other).items():
            vars(self)[name] += count


class Budget:
    """The time that making recordings may take."""

    def __init__(self) -> None:
        self._seconds = _EARLY_BURST_SECONDS
        self._early_until = math.inf
        self._counted_until = time.monotonic()
        #: The sum of what their recordings cost, for the replays since the time was last counted.
        self.replayed_seconds = 0.0

    def seconds_left(self, pays_soon: bool) -> float:
        """What pays soon may have the longer burst at any time, as a debt."""
        now = time.monotonic()
        earned = (now - self._counted_until) * _SHARE_OF_TIME
        earned += self.replayed_seconds * _SHARE_OF_COST
        most = _EARLY_BURST_SECONDS if now < self._early_until else _LATE_BURST_SECONDS
        self._seconds = min(self._seconds + earned, most)
        self._counted_until, self.replayed_seconds = now, 0.0
        return self._seconds + pays_soon * (_EARLY_BURST_SECONDS - most)

    def note_gpu_recording(self) -> None:
        """On the CPU most of a recorded call is its own arithmetic, so bursts stay long there."""
        self._early_until = min(self._early_until, time.monotonic() + _START_SECONDS)

    def spend_since(self, start: float) -> float:
        seconds = min(time.monotonic() - start, _MOST_SECONDS_A_CALL)
        self._seconds -= seconds
        return seconds


def is_collection_asked_for() -> bool:
    """As one starts: whether it comes from gc.collect(), with which people free a model."""
    return gc.get_count()[0] <= gc.get_threshold()[0] or not gc.isenabled()


class Family:
    def __init__(self, options: Options, stats: Stats) -> None:
        self.options = options
        self.stats = stats
        self.budget = Budget()
        self.pool = _native.Pool()
        #: Under enabled(): whether any part has been called since they were last released.
        self.has_run = False
        #: The classes whose instances are taken apart.
        self.opened: set[type] = set()

    def make_live(self) -> _native.Live:
        mode = "auto" if self.options.mode == "live" else self.options.mode
        return _native.Live(mode, self.options.fusion, self.options.mode == "auto")
