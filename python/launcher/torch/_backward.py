"""Records a function's backward pass, and replays it as one autograd node."""

import collections
import contextlib
import functools
import graphlib
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor
from torch.autograd.graph import Node, _engine_run_backward

from launcher.torch import _native, _passes
from launcher.torch._layout import Framed, Layout
from launcher.torch._observer import history
from launcher.torch._options import Options
from launcher.torch._recorder import Recorder
from launcher.torch._refusal import Refusal
from launcher.torch._regions import storage_key
from launcher.torch._rules import Traits
from launcher.torch._trace import Step, View

_MAX_PATTERNS = 8


@contextlib.contextmanager
def _isolated(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Keeps a backward pass from reaching the tensors' hooks and history."""
    with contextlib.ExitStack() as undo:
        for tensor in tensors:
            if hooks := tensor._backward_hooks:
                undo.callback(hooks.update, dict(hooks))
                hooks.clear()
            if not tensor.is_leaf:
                undo.callback(_native.Cut(tensor).undo)
        yield


def _feeders(outputs: Sequence[Tensor]) -> list[tuple[int, list[int]]]:
    """The outputs in the order of their making, each with the nearest that it is computed from.

    It is empty if no output is computed from another.
    """
    positions = {(out.grad_fn, out.output_nr): index for index, out in enumerate(outputs)}
    behind: dict[Node | None, set[int]] = {}
    parents = {node: [parent for parent, _ in node.next_functions] for node in history(outputs)}
    for node in graphlib.TopologicalSorter(parents).static_order():
        found = behind[node] = set()
        for edge in node.next_functions if node in parents else ():
            found.update([positions[edge]] if edge in positions else behind[edge[0]])
    ranks = {node: rank for rank, node in enumerate(behind)}
    order = sorted(range(len(outputs)), key=lambda index: ranks[outputs[index].grad_fn])
    feeders = [(index, sorted(behind[outputs[index].grad_fn])) for index in order]
    return feeders if any(fed_by for _, fed_by in feeders) else []


class Backward:
    """The gradients of `outputs` with respect to those `sources` that they depend on.

    Making one runs a backward pass, which leaves the outputs' graph and every .grad as they were.
    """

    def __init__(
        self,
        recorder: Recorder,
        outputs: Sequence[Tensor],
        sources: Sequence[Tensor],
        options: Options,
    ) -> None:
        self._regions = regions = recorder.regions
        self._options = options
        self._first_slot = len(regions.all)
        sharers = collections.Counter(map(storage_key, outputs))
        self._aliases = [i for i, output in enumerate(outputs) if sharers[storage_key(output)] > 1]
        self._feeders = _feeders(outputs)
        seeds = [torch.ones_like(output) for output in outputs]
        self._seed_layouts = [
            (seed.shape, seed.stride(), seed.dtype, seed.device) for seed in seeds
        ]
        regions.add_inputs(seeds)
        self._seed_slots = [regions.view(seed).slot for seed in seeds]
        grads = self._record(recorder, outputs, sources, seeds)

        #: Positions in `sources`.
        self.targets = [index for index, grad in enumerate(grads) if grad is not None]
        self._results = [grad for grad in grads if grad is not None]
        self._steps = _passes.drop_unused(
            recorder.steps, regions, (view.slot for view in self._results)
        )
        read = {slot for step in self._steps for slot in step.reads} - set(self._seed_slots)
        #: What the forward pass must leave in its frames.
        self.saved = {s for s in read if s < self._first_slot and not regions[s].is_external}
        self._input_slots = sorted(slot for slot in read if regions[slot].input is not None)
        # The forward call's tensors that it reads.
        self._inputs = [index for s in self._input_slots if (index := regions[s].input) is not None]
        captured = [tensor for slot in read if (tensor := regions[slot].captured) is not None]
        self._captured, self._anchors = _native.TensorList(captured), _native.Anchors(captured)
        self._programs: dict[tuple[bool, ...], tuple[_native.Program, list[bool]]] = {}

    def _record(
        self,
        recorder: Recorder,
        outputs: Sequence[Tensor],
        sources: Sequence[Tensor],
        seeds: Sequence[Tensor],
    ) -> list[View | None]:
        recorder.steps, recorder.vet, recorder.is_trial = [], self._vet, True
        views: list[View | None] = []
        taken = set(self._seed_slots)
        with (
            _isolated(sources),
            torch._C._DisableAutocast(),
            recorder,
        ):
            try:
                # As autograd.grad(), whose check of the seeds imports SymPy and so takes a second.
                grads = _engine_run_backward(
                    tuple(outputs),
                    tuple(seeds),
                    keep_graph=True,
                    create_graph=False,
                    inputs=tuple(sources),
                    allow_unreachable=True,
                    accumulate_grad=False,
                )
            except RuntimeError as error:
                cause = str(error).partition("\n")[0]
                raise Refusal(f"has a backward pass that cannot be recorded: {cause}") from None
            for grad in grads:
                if grad is None:
                    views.append(None)
                    continue
                with torch._C._DisableTorchDispatch():
                    view = self._regions.view(grad)
                # Autograd may keep a gradient as .grad and add to it, so none may share memory.
                if view.slot in taken or view.slot < self._first_slot:
                    copy = grad.clone()
                    with torch._C._DisableTorchDispatch():
                        view = self._regions.view(copy)
                recorder.require_contents(view.slot)
                taken.add(view.slot)
                views.append(view)
        recorder.randomness.require_untouched()
        return views

    def _vet(self, step: Step, traits: Traits) -> None:
        # This pass is an extra one, so it must leave no trace.
        if traits.is_random and "backward" not in traits.name and "attention" not in traits.name:
            raise Refusal("draws random numbers in its backward pass")
        if any(self._regions[slot].is_external for slot in step.writes):
            raise Refusal("changes an argument or variable in its backward pass")
        if any(slot < self._first_slot for slot in step.writes) and "rnn" not in traits.name:
            raise Refusal("changes a saved tensor in its backward pass")

    def load(self, places: Mapping[int, Framed], frame_count: int, first_bulk: int) -> None:
        """Makes it ready, once the forward pass's layout is known."""
        self._places = places
        self._first_bulk = first_bulk
        self._positions = {
            slot: frame_count + i for i, slot in enumerate(self._input_slots + self._seed_slots)
        }
        self.whole_program()

    def _program(self, given: tuple[bool, ...]) -> tuple[_native.Program, list[bool]]:
        if (found := self._programs.get(given)) is None:
            seeds = dict(zip(self._seed_slots, given, strict=True))
            steps, empty = _passes.without_gradients(self._steps, seeds)
            present = [view.slot not in empty for view in self._results]
            results = [view for view in self._results if view.slot not in empty]
            first_bulk = sum(present[: self._first_bulk])
            layout = Layout(
                self._regions, steps, results, first_bulk, self._positions, earlier=self._places
            )
            if len(self._programs) >= _MAX_PATTERNS:
                self._programs.popitem()
            found = self._programs[given] = layout.load(self._options), present
        return found

    def whole_program(self) -> _native.Program:
        """For when every output has a gradient. Its inputs are saved_from(), then the gradients."""
        return self._program((True,) * len(self._seed_slots))[0]

    def saved_from(self, flight: _native.Flight, inputs: Sequence[Tensor]) -> list[Tensor]:
        """What it needs of a forward call."""
        return flight.frames() + [inputs[index] for index in self._inputs]

    def unit_seeds(self) -> list[Tensor]:
        return [
            torch.empty_strided(shape, strides, dtype=dtype, device=device).fill_(1)
            for shape, strides, dtype, device in self._seed_layouts
        ]

    def attach(
        self, saved: list[Tensor], outputs: list[Tensor], sources: _native.TensorList, is_fork: bool
    ) -> None:
        """Joins the results of a replayed forward pass to the tensors that they depend on."""
        aliases = [outputs[index].detach() for index in self._aliases]
        run = functools.partial(self._run, self._captured.version_sum(), aliases)
        _native.attach(run, saved, outputs, sources, self._feeders, is_fork)

    def _run(
        self,
        version: int,
        aliases: list[Tensor],
        saved: list[Tensor],
        grads: list[Tensor | None],
    ) -> tuple[_native.Results, list[bool]]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "a parallelized function cannot be differentiated twice from outside; move "
                "autograd.grad(..., create_graph=True) inside it"
            )
        if self._captured.version_sum() != version:
            raise RuntimeError(
                "a parameter or buffer needed for gradient computation has been modified by an "
                "inplace operation since the parallelized function ran"
            )
        # To autograd they are separate tensors, so it knows of a write to only one of them.
        if any(alias._version for alias in aliases):
            raise RuntimeError(
                "a result of a parallelized function that shares memory with another has been "
                "modified by an inplace operation; clone it first"
            )
        if not self._anchors.hold():
            raise RuntimeError(
                "the storage of a parameter or buffer needed for gradient computation has been "
                "resized or moved since the parallelized function ran"
            )
        program, present = self._program(tuple(grad is not None for grad in grads))
        seeds = []
        for grad, (shape, strides, dtype, device) in zip(grads, self._seed_layouts, strict=True):
            if grad is None or grad.stride() != strides or not _native.is_plain(grad):
                seed = torch.empty_strided(shape, strides, dtype=dtype, device=device)
                grad = seed.zero_() if grad is None else seed.copy_(grad.to_dense())
            seeds.append(grad)
        return program.start(saved + seeds, False).finish(), present
