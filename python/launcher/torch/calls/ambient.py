"""enabled(): finds by itself the calls that parallelize() could have been given."""

import collections
import contextlib
import gc
import inspect
import time
import weakref
from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.optim import Optimizer

from launcher.torch import _native
from launcher.torch.calls import forks
from launcher.torch.calls.family import Family, Stats, is_collection_asked_for
from launcher.torch.calls.options import Fusion, Mode, Options
from launcher.torch.calls.parts import Part, Parts, can_be_part
from launcher.torch.calls.site import RUN, Errand
from launcher.torch.calls.summary import summarize
from launcher.torch.proof.places import is_ours
from launcher.torch.substitutes import meet_new_packages

# A function is left alone until so many of its calls in a row have each been this short. A longer
# one, such as an epoch, gains no more than the calls inside it.
_TRIAL_CALLS = 2
_LONGEST_CALL_SECONDS = 1.0
_MAX_FUNCTIONS = 256
_MAX_LINES = 4096


class _Root(Part):
    """A part that may also be called outside any live call, and then makes its own."""

    #: How many more of its calls are only timed.
    trial_calls = 0

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._family.has_run = True
        if self.trial_calls:
            start = time.monotonic()
            return Errand(finish=lambda *_: self._judge_trial(time.monotonic() - start))
        answer = RUN if self._family.options.mode == "live" else super().call(args, kwargs)
        if answer is not RUN or _native.is_in_session():
            return answer
        if forks.are_open():
            forks.finish_rivals(None, [])
        if not self.live.is_worth_a_call():
            self.stats.eager += 1
            return RUN
        meet_new_packages()
        self.stats.live += 1
        return Errand(self.live)

    def _judge_trial(self, seconds: float) -> None:
        is_short = seconds < _LONGEST_CALL_SECONDS
        self.trial_calls = max(self.trial_calls - 1, 0) if is_short else _TRIAL_CALLS


def _hook_steps(kind: type[Optimizer]) -> None:
    if inspect.isfunction(kind.step):
        _native.hook(kind.step)
    for subclass in kind.__subclasses__():
        _hook_steps(subclass)


class Enabled:
    """What enabled() gives."""

    def __init__(self, options: Options) -> None:
        self._parts = Parts(Family(options, Stats()), _Root)
        # By key. Only an owner that is called twice gets a part.
        self._met: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._sampled: weakref.WeakSet[Any] = weakref.WeakSet()
        self._functions = 0
        self._eager_lines: collections.Counter[str] = collections.Counter()
        self._closed_summary: tuple[Stats, str] | None = None

    @property
    def stats(self) -> Stats:
        """Of all the calls that it has found."""
        if self._closed_summary:
            return self._closed_summary[0]
        total = Stats(parts=self._parts.family.stats.parts)
        for stats in self._parts.account().stats.values():
            total.add(stats)
        return total

    def describe(self) -> str:
        """What was replayed, what ran live, and which lines cost the most."""
        if self._closed_summary:
            return self._closed_summary[1]
        return summarize(self._parts.account(), self._eager_lines)

    def meet(self, function: Any, owner: object) -> Part | None:
        """The extension calls it, for a hooked method that is called outside any live call."""
        if function is nn.Module.register_parameter:
            self._release()
        elif function is Optimizer.add_param_group:
            _hook_steps(type(owner))  # type: ignore[arg-type]
        elif function is nn.Module.__call__ or function is getattr(type(owner), "step", None):
            key = _native.part_key(function, owner)
            if self._met.pop(key, None) is owner:
                self._parts.add(function, owner, is_steady_only=False)
                return self._parts.table.get(key)
            self._met[key] = owner
        return None

    def sample(self, stack: list[tuple[Any, object]]) -> None:
        """And this, now and then, with the calls around an operator that runs eagerly."""
        frame = inspect.currentframe()
        while frame is not None and is_ours(frame.f_code.co_filename):
            frame = frame.f_back
        if frame is not None and len(self._eager_lines) < _MAX_LINES:
            self._eager_lines[f"{frame.f_code.co_filename}:{frame.f_lineno}"] += 1
        for function, owner in stack:
            if not inspect.isfunction(function) or not _may_be_root(function):
                continue
            # A closure that is made for one call is not seen twice.
            if function not in self._sampled:
                self._sampled.add(function)
            elif self._functions < _MAX_FUNCTIONS and (
                key := self._parts.add(function, owner, is_steady_only=False)
            ):
                self._functions += 1
                self._parts.table[key].trial_calls = _TRIAL_CALLS  # type: ignore[attr-defined]

    def _release(self) -> None:
        """Recordings hold their models, and the user may be done with one."""
        if self._parts.family.has_run:
            self._parts.family.has_run, self._functions = False, 0
            self._parts.release()

    def _on_collection(self, phase: str, facts: dict[str, int]) -> None:
        if phase == "start" and facts["generation"] == 2 and is_collection_asked_for():
            self._release()

    def _close(self) -> None:
        self._closed_summary = self.stats, self.describe()
        for key in list(self._parts.table):
            self._parts.remove(key)
        self._parts.release()


def _may_be_root(function: Any) -> bool:
    code = function.__code__
    is_function = bool(code.co_flags & inspect.CO_NEWLOCALS) and not code.co_name.startswith("<")
    is_plain_method = code.co_name not in ("forward", "__init__")
    return (
        is_function and is_plain_method and can_be_part(function) and not is_ours(code.co_filename)
    )


@contextlib.contextmanager
def enabled(
    *, mode: Mode = "auto", fusion: Fusion = "auto", check: bool = False
) -> Iterator[Enabled]:
    """Does what parallelize() does for the modules, optimizers and short functions that this
    thread calls inside the block.
    """
    finder = Enabled(Options(mode, fusion, check))
    for function in (nn.Module.__call__, nn.Module.register_parameter, Optimizer.add_param_group):
        _native.hook(function)
    _hook_steps(Optimizer)
    ambient = _native.Ambient(finder, finder._parts.table)
    gc.callbacks.append(finder._on_collection)
    try:
        yield finder
    finally:
        gc.callbacks.remove(finder._on_collection)
        ambient.close()
        finder._close()
