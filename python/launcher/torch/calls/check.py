"""check=True: answers a call from its recording, takes that back, and compares with eager."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from launcher.torch.calls.recording import Recording
from launcher.torch.calls.undo import leaving_no_trace
from launcher.torch.proof.tree import Call, Leaves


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


def checked_call(function: Callable[..., Any], call: Call, recording: Recording) -> Any:
    """Returns the eager result, and leaves the eager call's effects."""
    written = [tensor.data for tensor in recording.native.written_by(call.tensors)]
    owners = recording.native.gradient_owners(call.tensors)
    old_grads = [owner.grad for owner in owners]
    with leaving_no_trace(recording, written):
        replayed = recording.finish(recording.native.start(call.tensors, False))
        got = Leaves()
        structure = got.take(replayed)
        got_outputs = [tensor.detach().clone() for tensor in got.tensors]
        got_values = [tensor.clone() for tensor in written]
        got_grads = [None if owner.grad is None else owner.grad.clone() for owner in owners]
    for owner, grad in zip(owners, old_grads, strict=True):
        owner.grad = grad

    result = function(*call.args, **call.kwargs)
    wanted = Leaves()
    if wanted.take(result) != structure:
        raise MismatchError(f"the result differs from eager: {replayed!r}, not {result!r}")
    _compare("output", got_outputs, [tensor.detach() for tensor in wanted.tensors])
    _compare("gradient", got_grads, [owner.grad for owner in owners])
    _compare("updated tensor", got_values, written)
    return result
