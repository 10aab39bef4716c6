"""Makes one call while it is followed and recorded, and says what came of that."""

from collections.abc import Callable
from typing import Any, NamedTuple

from launcher.torch import _native
from launcher.torch.proof import policy
from launcher.torch.proof.places import Origin, Refusal, line_of
from launcher.torch.proof.tree import Call, Leaves, Structure


class Proof(NamedTuple):
    """While `watch` holds, a call of the same signature does just what `recording` does."""

    watch: _native.Watch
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
    if after.structure != call.structure or list(map(id, after.tensors)) != list(
        map(id, call.tensors)
    ):
        return result, Refusal("changes its arguments other than by writing to their tensors")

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
    return result, Proof(watch, recording, structure, follower.origins())
