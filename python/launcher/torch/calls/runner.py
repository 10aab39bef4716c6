"""Makes the calls of one wrapped function."""

import warnings
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch

from launcher.torch import _native
from launcher.torch.calls import explain, forks
from launcher.torch.calls.explain import Explanation
from launcher.torch.calls.family import Family, Stats
from launcher.torch.calls.forks import Pending
from launcher.torch.calls.options import Options
from launcher.torch.calls.parts import InnerCalls, Parts
from launcher.torch.calls.site import RUN, Errand, Site
from launcher.torch.calls.summary import describe_parts
from launcher.torch.proof.places import callers_depth
from launcher.torch.proof.tree import Call
from launcher.torch.substitutes import meet_new_packages


class EagerFallbackWarning(UserWarning):
    """None of a call's operators could be taken over, so it ran as ordinary PyTorch code."""


class _Repeats:
    """Notices that shapes have begun to repeat. Each time it asks for one repeat more."""

    def __init__(self) -> None:
        self._signature: bytes | None = None
        self._count = 0
        self._enough = 1

    def are_enough(self, arguments: Iterable[object]) -> bool:
        signature = _native.signature([it for it in arguments if type(it) is torch.Tensor])
        self._count = self._count + 1 if signature == self._signature else 0
        self._signature = signature
        if self._count != self._enough:
            return False
        self._count = self._enough = self._enough + 1
        return True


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
        self._parts = Parts(Family(options, self.stats))
        self._site = Site(function, self._parts.family, InnerCalls(self._parts))
        self._live = self._site.live
        self._repeats = _Repeats()
        self._may_warn = True

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Inside a call that is being compiled or recorded, this one is part of that.
        if torch.compiler.is_dynamo_compiling() or _native.is_recording():
            return self.function(*args, **kwargs)
        answer = RUN if self._is_only_live else self._site.call(args, kwargs)
        return self._do(answer, args, kwargs) if type(answer) is Errand else answer

    def fork(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pending[Any]:
        call, key = self._identify(args, kwargs)
        found = self._site.find(call, key, self._site.shelf.variants(key))
        if found and not (self.options.check or found.recipe.has_effects):
            self.stats.replayed += 1
            return forks.start(self._name, found, call)
        value = self._complete(self._site.answer(call, key, found), args, kwargs)
        return Pending(lambda: value)

    def describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        call, key = self._identify(args, kwargs)
        found = self._site.look_up(call, key, self._site.shelf.variants(key))
        return explain.describe(self._name, found) if found else self._describe_python(key)

    def explain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Explanation:
        site = self._site
        call, key = self._identify(args, kwargs)
        earlier = site.shelf.variants(key)
        if found := site.find(call, key, earlier):
            report = explain.explain(self._name, found, self.function, call)
            self._complete(site.answer(call, key, found), args, kwargs)
            return report
        self._do(RUN if key is None else site.take(call, key), args, kwargs)
        for made in site.shelf.variants(key)[:1]:
            if (
                made not in earlier
                and site.load(key, made)
                and made.native.can_run_on(call.tensors)
            ):
                return explain.explain(self._name, made, self.function, call)
        return Explanation(self.describe(args, kwargs))

    def release(self) -> None:
        """Lets go of all that its calls have used."""
        self._site.release()
        self._parts.release()

    def _identify(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, Hashable]:
        return (Call((), {}), None) if self._is_only_live else self._site.identify(args, kwargs)

    def _describe_python(self, key: Hashable) -> str:
        if not _native.can_intercept():
            return f"{self._name} runs eagerly: a mode or a capture around the call needs that"
        if self._is_only_live:
            cause = 'its mode is "live"'
        elif key is None:
            cause = "an argument, or a mode around the call, rules a replay out"
        else:
            cause = str(
                self._site.shelf.refusal_for(key) or "it has no recording for this call yet"
            )
        lines = explain.describe_live(self._name, cause, self._live)
        return "\n".join(lines + describe_parts(list(self._parts.table.values())))

    def _complete(self, answer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._do(answer, args, kwargs) if type(answer) is Errand else answer

    def _do(self, errand: Errand, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if errand.finish is None:
            return self._run_python(args, kwargs)
        try:
            result, _ = self._call_live(args, kwargs, errand.follower)
        except BaseException:
            errand.finish()
            raise
        errand.finish(result)
        return result

    def _call_live(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], follower: _native.Follower | None
    ) -> tuple[Any, bool]:
        table, has_functions = self._parts.table or None, self._parts.has_functions
        return self._live.call(self.function, args, kwargs, follower, table, has_functions)

    def _run_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if forks.are_open():
            forks.finish_rivals(None, [])
        if not (_native.can_intercept() and self._is_worth_a_call(args, kwargs)):
            self.stats.eager += 1
            return _native.call_eagerly(self.function, args, kwargs)
        meet_new_packages()
        result, was_live = self._call_live(args, kwargs, None)
        self.stats.live += was_live
        self.stats.eager += not was_live
        if self._may_warn and (self._is_only_live or self._site.has_had_no_key):
            self._warn_if_idle()
        return result

    def _is_worth_a_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if self._live.is_worth_a_call():
            return True
        # Live calls have lost on other shapes. On a steady one, parts may be replayed.
        if not (self._parts.table and self._repeats.are_enough((*args, *kwargs.values()))):
            return False
        self._live.try_again()
        return True

    def _warn_if_idle(self) -> None:
        tally = self._live.last_call
        if tally["odd"] and not (tally["deferred"] or tally["first_sights"] or tally["in_parts"]):
            self._may_warn = False
            message = f"{self._name} runs eagerly: its tensors are not dense and ordinary"
            warnings.warn(message, EagerFallbackWarning, stacklevel=callers_depth())
