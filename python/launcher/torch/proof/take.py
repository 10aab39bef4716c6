"""One call that is followed and recorded, and what comes of that."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from launcher.torch import _native
from launcher.torch.compat.internals import is_internal
from launcher.torch.proof import policy
from launcher.torch.proof.mutables import Changes, Mutables
from launcher.torch.proof.places import Origin, Refusal, line_of
from launcher.torch.proof.recipe import Recipe, UnprovedError, Writer
from launcher.torch.proof.tree import Call


class Prelude(Protocol):
    """Gives, before each replay, numbers that one of its operators reads."""

    #: The tensors that it changes.
    counters: list[Tensor]

    def __call__(self) -> list[float]: ...
    def objection(self, call: Call, recording: _native.Recording) -> str | None:
        """After the followed call: why it cannot run before the call, and not within."""


class Identities:
    """Which container arguments the function also reaches by itself, and so can tell by `is`."""

    __slots__ = ("_known", "_objects", "_reached")

    def __init__(self, call: Call, follower: _native.Follower) -> None:
        # A key has their ids, which must not come to be another's.
        self._objects = call.objects
        self._reached = frozenset(follower.old_ids() if call.containers else ())
        self._known = [(at, it) for at, it in enumerate(call.containers) if id(it) in self._reached]

    def match(self, call: Call) -> bool:
        if not call.containers:
            return True
        if len(self._reached.intersection(map(id, call.containers))) != len(self._known):
            return False
        return all(call.containers[at] is known for at, known in self._known)


class Proof(NamedTuple):
    """While `watch` holds, a call of the same signature does just what `recording` does."""

    watch: _native.Watch
    identities: Identities
    recording: _native.Recording
    recipe: Recipe
    preludes: list[Prelude]
    origins: list[Origin]


class Take:
    """Make it just before the call, which `follower` is to follow."""

    def __init__(self, function: Callable[..., Any], call: Call, mutables: Mutables) -> None:
        self.call = call
        self.watch = _native.Watch(policy.is_as_it_was)
        self._writer = Writer(call)
        self._changes = Changes(mutables)
        self.follower = _native.Follower(
            policy,
            self.watch,
            call.tensors,
            [function, *call.objects],
            call.containers,
            self._changes.watched,
        )

    def conclude(self, live: _native.Live, result: object) -> Proof | Refusal:
        """Says whether later calls can be answered from this one."""
        follower, call = self.follower, self.call
        if reason := follower.refusal:
            return Refusal(reason, line_of(follower.origins()[follower.refused_at]))
        if any(hasattr(it, "__del__") and not is_internal(it) for it in map(type, call.objects)):
            return Refusal("takes an object with a finalizer, which a recording would hold up")
        try:
            self._writer.write(follower, result)
            self._changes.write(self._writer, follower)
            recording = live.conclude(follower, self._writer.outputs)
        except (UnprovedError, _native.Refusal) as refusal:
            return Refusal(str(refusal))
        except RecursionError:
            return Refusal("returns or stores objects that are nested too deeply")
        for prelude in follower.preludes:
            if reason := prelude.objection(call, recording):
                return Refusal(reason)
        identities, origins = Identities(call, follower), follower.origins()
        recipe = self._writer.recipe
        return Proof(self.watch, identities, recording, recipe, follower.preludes, origins)
