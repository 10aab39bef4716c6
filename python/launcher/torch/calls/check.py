"""check=True: answers a call from its recording, takes that back, and compares with eager."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from launcher.torch import _native
from launcher.torch.calls.recording import OPERATOR_ERRORS, Recording
from launcher.torch.calls.undo import SavedState, leaving_no_trace
from launcher.torch.proof.mutables import Mutables
from launcher.torch.proof.tree import Call, Nest

#: The replay has raised an error and had no effect, so the call is still to be made.
NOT_MADE = object()


class MismatchError(AssertionError):
    """A replayed call differs from the same call run eagerly."""


def _compare(what: str, replayed: Sequence[Tensor | None], eager: Sequence[Tensor | None]) -> None:
    for index, (got, wanted) in enumerate(zip(replayed, eager, strict=True)):
        # Some kernels add in an order that differs from one run to the next.
        is_rough = wanted is not None and wanted.is_floating_point() and wanted.itemsize < 4
        rtol, atol = (2e-2, 1e-3) if is_rough else (1e-4, 1e-5)
        try:
            torch.testing.assert_close(got, wanted, rtol=rtol, atol=atol, equal_nan=True)
        except (AssertionError, TypeError) as error:
            raise MismatchError(f"{what} {index} differs from eager: {error}") from None


def _split(values: list[object], opened: set[type]) -> tuple[list[object], list[Tensor]]:
    """What must be equal, and what must be close. A float may have been read from a tensor."""
    nest = Nest(values, opened)
    exact, close = [], [tensor.detach().clone() for tensor in nest.tensors]
    for before, token in itertools.pairwise([None, *nest.tokens]):
        if before is float and isinstance(token, str):
            close.append(torch.tensor(float.fromhex(token), dtype=torch.float64))
        else:
            exact.append(token)
    return exact, close


def checked_call(
    function: Callable[..., Any], call: Call, recording: Recording, mutables: Mutables
) -> Any:
    """Returns the eager result, and leaves the eager call's effects."""
    written = [tensor.data for tensor in recording.native.written_by(call.tensors)]
    written += [counter.data for prelude in recording.preludes for counter in prelude.counters]
    owners = recording.native.gradient_owners(call.tensors)
    old_grads = [owner.grad for owner in owners]
    saved = SavedState(call, mutables)
    opened = mutables.opened | {it for it in recording.recipe.constants if isinstance(it, type)}

    def split(result: object) -> tuple[list[object], list[Tensor]]:
        return _split([result, saved.now() if recording.recipe.has_effects else None], opened)

    failure = None
    with leaving_no_trace(recording, written):
        try:
            replayed = recording.finish(call, recording.start(call))
        except OPERATOR_ERRORS as error:
            if recording.can_fail_safely:
                return NOT_MADE
            failure = repr(error)
        else:
            got_outline, got_outputs = split(replayed)
            del replayed  # It must not hold its memory during the eager call.
            got_values = [tensor.clone() for tensor in written]
            got_grads = [None if owner.grad is None else owner.grad.clone() for owner in owners]
    if recording.recipe.has_effects:
        saved.restore()
    for owner, grad in zip(owners, old_grads, strict=True):
        owner.grad = grad

    result = _native.call_eagerly(function, call.args, call.kwargs)
    if failure:
        raise MismatchError(f"the replay raises {failure}, and eager does not")
    outline, outputs = split(result)
    if got_outline != outline:
        raise MismatchError(f"the result or the state differs from eager, which gives {result!r}")
    _compare("output", got_outputs, outputs)
    _compare("gradient", got_grads, [owner.grad for owner in owners])
    _compare("updated tensor", got_values, written)
    return result
