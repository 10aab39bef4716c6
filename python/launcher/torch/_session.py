"""Runs a function once under the recorder, and makes a Recording of what it did."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.nn import Parameter

from launcher.torch import _native, _passes
from launcher.torch._backward import Backward
from launcher.torch._compiler import without_compiling
from launcher.torch._layout import Layout
from launcher.torch._observer import Observer, history
from launcher.torch._options import Options
from launcher.torch._origins import Origins
from launcher.torch._randomness import python_state
from launcher.torch._recorder import Recorder
from launcher.torch._recording import NO_GRAD, SAME_GRAD, Borrowed, Gradients, Recording
from launcher.torch._refusal import Refusal, Unsettled
from launcher.torch._regions import Regions, storage_key
from launcher.torch._state import State
from launcher.torch._trace import View
from launcher.torch._tree import Call, Leaves
from launcher.torch._undo import refusing_changes


@contextlib.contextmanager
def _without_autocast_cache() -> Iterator[None]:
    """A cast that autocast has kept from an earlier call would not be recorded."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_enabled)


def _versions(tensors: Sequence[Tensor]) -> list[int]:
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


class Session:
    """Making one takes stock of the state. Then call run(), then build()."""

    def __init__(self, function: Callable[..., Any], call: Call) -> None:
        self.state = State([function, *call.objects])
        #: After build(): whether the function changed Python state.
        self.has_side_effects = False
        #: After build(): equal for two calls that did the same.
        self.fingerprint: object = None
        #: After build(): what the recording's program would have been given for this call.
        self.program_inputs: list[Tensor] = []
        self._function = function
        self._call = call
        self._python_draws = python_state(self.state.generators)
        self._variables = variables = self.state.tensors
        self._captured = _native.CapturedTensors(variables)
        self._arguments = _native.CapturedTensors(call.tensors)
        self._epochs = [scheduler.last_epoch for scheduler in self.state.schedulers]
        self._versions = _versions([*variables, *call.tensors])

        self._leaf_variables = [t for t in variables if t.requires_grad and t.is_leaf]
        self._leaf_arguments = [
            i for i, t in enumerate(call.tensors) if t.requires_grad and t.is_leaf
        ]
        self._leaves = self._leaf_variables + [call.tensors[i] for i in self._leaf_arguments]
        self._old_grads = [leaf.grad for leaf in self._leaves]
        grads = [grad for grad in self._old_grads if grad is not None]
        self._inputs = call.tensors + grads
        self._signature = _native.signature(self._inputs)
        if self._signature is None:
            raise Refusal("can reach a parameter whose gradient is sparse or otherwise special")
        self._regions = Regions(variables)
        self._regions.add_inputs(self._inputs)
        self._recorder = Recorder(self._regions, Origins(function, call.objects))
        self._observer = Observer(self._recorder, self.state.optimizers, self._leaves)
        self._results: list[View] = []

    def run(self) -> Any:
        with (
            _without_autocast_cache(),
            without_compiling(self.state.may_compile),
            torch.autograd.set_multithreading_enabled(False),
            self._observer.watching_optimizers(),
            self._observer,
            self._recorder,
        ):
            return self._function(*self._call.args, **self._call.kwargs)

    def build(self, output: Any, options: Options) -> Recording:
        """Raises a Refusal if later calls cannot be answered from this one."""
        self._require_repeatable()
        regions, recorder = self._regions, self._recorder
        leaves = Leaves()
        structure = leaves.take(output)
        if leaves.has_subclass:
            raise Refusal("returns a subclass of Tensor")
        if leaves.objects:
            kind = type(leaves.objects[0]).__name__
            raise Refusal(f"returns a {kind}, which is not a tensor, number or known container")
        made: dict[int, Tensor] = {}
        outputs = [self._describe_output(tensor, made) for tensor in leaves.tensors]
        gradients = self._describe_gradients() if self._observer.touches_grads else None
        steps, random_total = recorder.steps, recorder.randomness.gpu_total

        results = list(made.values())
        differentiable = [i for i, tensor in enumerate(results) if self._has_live_graph(tensor)]
        source_inputs, source_variables = self._sources() if differentiable else ([], [])
        backward = None
        if source_inputs or source_variables:
            sources = [self._call.tensors[i] for i in source_inputs] + source_variables
            ends = [results[i] for i in differentiable]
            with torch.autograd.set_multithreading_enabled(False), self._leaving_no_trace(ends):
                backward = Backward(recorder, ends, sources, options)
            count = len(source_inputs)
            source_variables = [sources[t] for t in backward.targets if t >= count]
            source_inputs = [source_inputs[t] for t in backward.targets if t < count]

        positions = {s: r.input for s, r in enumerate(regions.all) if r.input is not None}
        saved = backward.saved if backward else set()
        layout = Layout(regions, steps, self._results, len(results), positions, saved)
        layout.trace.random_total = random_total if layout.device.type == "cuda" else 0
        if backward:
            single = [i for i in source_inputs if not isinstance(self._call.tensors[i], Parameter)]
            backward.load(layout.saved_places(), layout.frame_count, len(single))
        uses_old_grads = any(positions.get(s, -1) >= len(self._call.tensors) for s in layout.used)
        if gradients and uses_old_grads:
            gradients.signature = self._signature
        elif uses_old_grads:
            raise Refusal("uses a parameter's gradient other than through .grad")
        self.program_inputs = inputs = self._inputs if uses_old_grads else self._call.tensors

        everything = [*self._variables, *self._call.tensors]
        bumped = [a != b for a, b in zip(self._versions, _versions(everything), strict=True)]
        written = [tensor for tensor in self._variables if self._is_written(tensor)]
        written_inputs = [i for i, tensor in enumerate(inputs) if self._is_written(tensor)]
        bumped_ids = {id(t) for t, is_bumped in zip(everything, bumped, strict=True) if is_bumped}
        self.fingerprint = (structure, layout.trace.steps, self._constants())
        used = [region.captured for region in regions.all if region.captured is not None]
        leaves_set = [tensor for tensor in used if gradients and tensor.requires_grad]
        return Recording(
            watch=self.state.watch,
            arrays=self.state.arrays,
            captured=self._captured,
            overlaps=self._captured.overlaps(inputs),
            program=layout.load(options),
            device=layout.device,
            structure=structure,
            outputs=outputs,
            result_count=len(results),
            used=_native.TensorList(used),
            anchors=_native.Anchors(used),
            used_storages=frozenset(map(storage_key, used)),
            changed_storages=frozenset(map(storage_key, written + leaves_set)),
            written=written,
            written_inputs=written_inputs,
            bumped=_native.TensorList([tensor for tensor in written if id(tensor) in bumped_ids]),
            bumped_inputs=[i for i in written_inputs if id(inputs[i]) in bumped_ids],
            is_harmless=not (written or written_inputs or uses_old_grads)
            and all(map(_passes.is_harmless, layout.trace.steps)),
            gradients=gradients,
            backward=backward,
            differentiable=differentiable,
            source_inputs=source_inputs,
            source_variables=_native.TensorList(source_variables),
        )

    @contextlib.contextmanager
    def _leaving_no_trace(self, ends: Sequence[Tensor]) -> Iterator[None]:
        """For an extra backward pass, in which hooks and custom Functions run their Python."""
        if not self._observer.adds_hooks and not any(
            isinstance(node, BackwardCFunction) for node in history(ends)
        ):
            yield
            return
        roots = [self._function, *self._call.objects]
        state = State(roots) if self.has_side_effects else self.state
        with refusing_changes(state, "changes Python state in its backward pass"):
            yield
        self._require_no_python_draws()

    def _require_no_python_draws(self) -> None:
        if python_state(self.state.generators) != self._python_draws:
            raise Refusal("draws random numbers in Python or NumPy")

    def _constants(self) -> list[object]:
        if not self.has_side_effects:
            return []
        return [constant.tolist() for constant in self._recorder.constants]

    def _require_repeatable(self) -> None:
        recorder, call = self._recorder, self._call
        self.has_side_effects, problem = self.state.drop_own_changes()
        if recorder.refusal:
            raise recorder.refusal
        if self._epochs != [scheduler.last_epoch for scheduler in self.state.schedulers]:
            raise Refusal("steps a learning-rate scheduler; step it outside")
        recorder.randomness.require_untouched()
        self._require_no_python_draws()
        if recorder.constants and self.state.has_large_arrays:
            raise Refusal("may make a tensor from a large NumPy array; pass a tensor instead")
        after = Call(call.args, call.kwargs)
        if (
            after.structure != call.structure
            or any(a is not b for a, b in zip(after.tensors, call.tensors, strict=True))
            or not self._arguments.are_unchanged()
        ):
            raise Refusal("changes its arguments other than by writing to their tensors")
        if any(array.tobytes() != before for array, before in self.state.arrays):
            raise Unsettled("changes a NumPy array")
        if problem:
            raise Unsettled(problem)
        if not self._captured.are_unchanged():
            raise Unsettled("replaces the data of a variable; update it in place")
        for tensor in (*call.tensors, *self._variables):
            if tensor.is_leaf or not torch.is_grad_enabled():
                continue
            if self._is_written(tensor):
                raise Refusal("writes in place to an argument or variable that has a history")
            if tensor.grad_fn in self._observer.reached:
                raise Refusal("runs a backward pass into the history of an argument or variable")

    def _is_written(self, tensor: Tensor) -> bool:
        slot = self._regions.known(tensor)
        return slot is not None and self._regions[slot].is_written

    def _add_result(self, view: View) -> int:
        self._recorder.require_contents(view.slot)
        self._results.append(view)
        return len(self._results) - 1

    def _describe_output(self, tensor: Tensor, made: dict[int, Tensor]) -> int | Borrowed:
        """Adds a new tensor to `made`, by its id."""
        view = self._regions.view(tensor)
        region = self._regions[view.slot]
        if not region.is_external:
            if id(tensor) in made:
                return list(made).index(id(tensor))
            made[id(tensor)] = tensor
            return self._add_result(view)
        for index, argument in enumerate(self._call.tensors):
            if argument is tensor:
                return Borrowed(index)
        if any(variable is tensor for variable in self._variables):
            return Borrowed(tensor)
        base = region.captured if region.input is None else self._inputs[region.input]
        is_old_grad = (region.input or 0) >= len(self._call.tensors) and region.input is not None
        if base is None or base.dtype != tensor.dtype or tensor.requires_grad or is_old_grad:
            raise Refusal("returns a view of an argument, variable or gradient; return a clone")
        offset = int(tensor.storage_offset() - base.storage_offset())
        source = base if region.input is None else region.input
        return Borrowed(source, (view.sizes, view.strides, offset))

    def _describe_gradients(self) -> Gradients:
        positions: dict[int, int] = {}
        current = self._old_grads

        def choose(grad: Tensor | None, before: Tensor | None) -> int:
            if grad is before:
                return SAME_GRAD
            if grad is None:
                return NO_GRAD
            if id(grad) not in positions:
                view = self._regions.view(grad)
                if self._regions[view.slot].is_external:
                    raise Refusal("sets .grad to an argument or variable")
                positions[id(grad)] = self._add_result(view)
            return positions[id(grad)]

        had_grads = bytes(b"01"[grad is not None] for grad in self._old_grads)
        gradients = Gradients(
            _native.TensorList(self._leaf_variables), self._leaf_arguments, had_grads
        )
        for optimizer, grads in self._observer.deferred:
            gradients.steps.append((optimizer, list(map(choose, grads, current))))
            current = grads
        final = [leaf.grad for leaf in self._leaves]
        gradients.final = list(map(choose, final, current))
        return gradients

    def _has_live_graph(self, tensor: Tensor) -> bool:
        if not tensor.requires_grad:
            return False
        if tensor.is_leaf:
            raise Refusal("returns a new tensor that requires a gradient of its own")
        return not self._observer.spent or self._observer.spent.isdisjoint(history([tensor]))

    def _sources(self) -> tuple[list[int], list[Tensor]]:
        """The arguments, by position, and the variables that gradients may flow to."""
        variables = [tensor for tensor in self._variables if tensor.requires_grad]
        seen = set(map(id, variables))
        positions = []
        for index, tensor in enumerate(self._call.tensors):
            if tensor.requires_grad and id(tensor) not in seen:
                seen.add(id(tensor))
                positions.append(index)
        if any(t.retains_grad for t in (*variables, *self._call.tensors) if t.requires_grad):
            raise Refusal("uses a tensor on which retain_grad() was called")
        if self._observer.deferred:
            raise Refusal("returns a differentiable result after optimizer.step(); detach it")
        # Parameters go last, as their gradients are one allocation. torch.compile passes them all.
        positions.sort(key=lambda index: isinstance(self._call.tensors[index], Parameter))
        return positions, variables
