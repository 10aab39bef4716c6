"""check=True: answers a call from its recording, takes that back, and compares with eager."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from launcher.torch._recording import Recording
from launcher.torch._regions import storage_key
from launcher.torch._tree import Call, Leaves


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


def checked_call(
    function: Callable[..., Any], call: Call, recording: Recording, inputs: list[Tensor]
) -> Any:
    """Returns the eager result, and leaves the eager call's effects."""
    written = [t.data for t in recording.written + [inputs[i] for i in recording.written_inputs]]
    gradients = recording.gradients
    owners = gradients.owners(inputs).all() if gradients else []
    old_values = [tensor.clone() for tensor in written]
    old_grads = [owner.grad for owner in owners]

    gpus = [recording.device] if recording.device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        replayed = recording.finish(recording.program.start(inputs, False), inputs, steps=False)
    got = Leaves()
    structure = got.take(replayed)
    got_outputs = [tensor.detach().clone() for tensor in got.tensors]
    got_values = [tensor.clone() for tensor in written]
    got_grads = [None if owner.grad is None else owner.grad.clone() for owner in owners]
    for tensor, value in zip(written, old_values, strict=True):
        tensor.copy_(value)
    for owner, grad in zip(owners, old_grads, strict=True):
        owner.grad = grad

    result = function(*call.args, **call.kwargs)
    wanted = Leaves()
    if wanted.take(result) != structure:
        raise MismatchError(f"the result differs from eager: {replayed!r}, not {result!r}")
    _compare("output", got_outputs, [tensor.detach() for tensor in wanted.tensors])
    _compare("gradient", got_grads, [owner.grad for owner in owners])
    # The replay left out the eager optimizer steps.
    groups = [g for o, _ in gradients.steps for g in o.param_groups] if gradients else []
    stepped = {storage_key(parameter) for group in groups for parameter in group["params"]}
    kept = [i for i, tensor in enumerate(written) if storage_key(tensor) not in stepped]
    _compare("updated tensor", [got_values[i] for i in kept], [written[i] for i in kept])
    return result
