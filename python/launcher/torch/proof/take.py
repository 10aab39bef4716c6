"""Makes one call while it is followed and recorded, and says what came of that."""

from collections.abc import Callable
from typing import Any, NamedTuple

from launcher.torch import _native
from launcher.torch.proof import policy
from launcher.torch.proof.places import Origin, Refusal, line_of
from launcher.torch.proof.tree import Call, Leaves, Structure


class Identities:
    """Which container arguments the function also reaches by itself, and so can tell by `is`."""

    __slots__ = ("_containers", "_reached")

    def __init__(self, call: Call, follower: _native.Follower) -> None:
        self._reached = frozenset(follower.old_ids() if call.containers else ())
        self._containers = [it if id(it) in self._reached else None for it in call.containers]

    def match(self, call: Call) -> bool:
        return not self._containers or all(
            id(given) not in self._reached if known is None else given is known
            for given, known in zip(call.containers, self._containers, strict=True)
        )


class Proof(NamedTuple):
    """While `watch` holds, a call of the same signature does just what `recording` does."""

    watch: _native.Watch
    identities: Identities
    recording: _native.Recording
    structure: Structure
    origins: list[Origin]


def take(
    live: _native.Live, function: Callable[..., Any], call: Call
) -> tuple[Any, Proof | Refusal]:
    """Gives the function's result, and whether later calls can be answered from this one."""
    watch = _native.Watch()
    follower = _native.Follower(policy, watch, call.tensors, [function, *call.objects])
    result, _ = live.call(function, call.args, call.kwargs, follower)
    if reason := follower.refusal:
        return result, Refusal(reason, line_of(follower.origins()[follower.refused_at]))
    after = Call(call.args, call.kwargs)
    were, are = ([id(part) for part in (*it.tensors, *it.containers)] for it in (call, after))
    if after.structure != call.structure or were != are:
        return result, Refusal("changes its arguments other than by writing to their tensors")
    if any(hasattr(type(thing), "__del__") for thing in call.objects):
        return result, Refusal("takes an object with a finalizer, which a recording would hold up")

    leaves = Leaves(follower.is_old)
    structure = leaves.take(result)
    if leaves.has_subclass:
        return result, Refusal("returns a subclass of Tensor")
    for thing in leaves.objects:
        if not follower.is_old(thing):
            kind = type(thing).__name__
            return result, Refusal(f"returns a new {kind}, which is no tensor or known container")
    containers = [id(container) for container in (*leaves.containers, *call.containers)]
    if len(set(containers)) != len(containers):
        return result, Refusal("takes or returns one list, dict or dataclass in two places")
    try:
        recording = live.conclude(follower, leaves.tensors)
    except _native.Refusal as refusal:
        return result, Refusal(str(refusal))
    return result, Proof(
        watch, Identities(call, follower), recording, structure, follower.origins()
    )
