"""A recorded call, and how a later call is answered from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from launcher.torch import _native
from launcher.torch._backward import Backward
from launcher.torch._tree import Structure, rebuild

#: Choices for Results.set_grads().
NO_GRAD = -1
SAME_GRAD = -2


class Borrowed(NamedTuple):
    """An output that is an argument or a variable, or a view of one."""

    #: A position among the call's tensors, or the variable.
    base: int | Tensor
    #: Sizes, strides and the offset from the base's own; None for the base itself.
    layout: tuple[tuple[int, ...], tuple[int, ...], int] | None = None

    def of(self, inputs: Sequence[Tensor]) -> Tensor:
        base = inputs[self.base] if isinstance(self.base, int) else self.base
        if self.layout is None:
            return base
        sizes, strides, offset = self.layout
        return base.detach().as_strided(sizes, strides, base.storage_offset() + offset)


@dataclass
class Gradients:
    """What a function that uses .grad assumes of it, and does to it."""

    #: The owners are these, then the call's tensors at `argument_leaves`.
    leaves: _native.TensorList
    argument_leaves: list[int]
    had_grads: bytes
    #: Set if the gradients from before the call are used. They then follow the call's tensors.
    signature: bytes | None = None
    #: Each optimizer that steps eagerly, with the gradients that it is to see.
    steps: list[tuple[Optimizer, list[int]]] = field(default_factory=list)
    final: list[int] = field(default_factory=list)

    def owners(self, tensors: Sequence[Tensor]) -> _native.TensorList:
        if not self.argument_leaves:
            return self.leaves
        return self.leaves.joined(_native.TensorList([tensors[i] for i in self.argument_leaves]))


@dataclass
class Recording:
    watch: _native.Watch
    arrays: list[tuple[Any, bytes]]
    captured: _native.CapturedTensors
    overlaps: list[int]
    program: _native.Program
    device: torch.device
    structure: Structure
    #: For each tensor of the output, a position among the program's results, or where else it is.
    outputs: list[int | Borrowed]
    #: How many of the results are outputs. Gradients follow.
    result_count: int
    #: The variables that it reads or writes, and their memory.
    used: _native.TensorList
    anchors: _native.Anchors
    #: The keys of those storages, and of the ones whose values or gradients it changes.
    used_storages: frozenset[int]
    changed_storages: frozenset[int]
    written: list[Tensor]
    written_inputs: list[int]
    #: Those among them whose version an eager call advances.
    bumped: _native.TensorList
    bumped_inputs: list[int]
    #: A run has no effect but its results, so one may start before it is known to be wanted.
    is_harmless: bool
    #: How many calls in a row it has answered, of those with its signature.
    streak: int = 0
    gradients: Gradients | None = None
    backward: Backward | None = None
    #: The results that have gradients, and the tensors that they depend on.
    differentiable: list[int] = field(default_factory=list)
    source_inputs: list[int] = field(default_factory=list)
    source_variables: _native.TensorList = field(default_factory=lambda: _native.TensorList([]))

    def admit(self, tensors: list[Tensor]) -> list[Tensor] | None:
        """The program's inputs, if it stands for a call that has the recorded signature."""
        gradients = self.gradients
        if gradients and gradients.owners(tensors).have_grads() != gradients.had_grads:
            return None
        if not self.watch.holds() or not self.captured.are_unchanged():
            return None
        if self.arrays and any(array.tobytes() != before for array, before in self.arrays):
            return None
        if gradients and gradients.signature is not None:
            tensors = tensors + gradients.owners(tensors).grads()
            if _native.signature(tensors) != gradients.signature:
                return None
        return tensors if self.captured.overlaps(tensors) == self.overlaps else None

    def finish(
        self,
        flight: _native.Flight,
        inputs: list[Tensor],
        *,
        steps: bool = True,
        is_fork: bool = False,
    ) -> Any:
        """Completes a call. Without `steps`, the eager optimizer steps are left out."""
        results = flight.finish()
        if self.written or self.written_inputs:
            self.bumped.bump_versions()
            _native.TensorList([inputs[index] for index in self.bumped_inputs]).bump_versions()
        if gradients := self.gradients:
            owners = gradients.owners(inputs)
            for optimizer, choices in gradients.steps:
                results.set_grads(owners, choices)
                if steps:
                    optimizer.step()
            results.set_grads(owners, gradients.final)
        tensors = results.first(self.result_count)
        if backward := self.backward:
            sources = self.source_variables
            if self.source_inputs:
                sources = _native.TensorList([inputs[i] for i in self.source_inputs]).joined(
                    sources
                )
            differentiable = [tensors[index] for index in self.differentiable]
            backward.attach(backward.saved_from(flight, inputs), differentiable, sources, is_fork)
        outputs = (tensors[o] if isinstance(o, int) else o.of(inputs) for o in self.outputs)
        return rebuild(self.structure, outputs)
