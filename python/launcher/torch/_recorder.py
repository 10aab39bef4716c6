"""Notes each ATen operator as it runs, with the storages that it reads and writes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._ops import HigherOrderOperator, OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from launcher.torch import _compiler, _native, _passes, _rules
from launcher.torch._origins import Origins
from launcher.torch._randomness import Randomness
from launcher.torch._refusal import Refusal
from launcher.torch._regions import Regions
from launcher.torch._trace import Literal, Product, Step, StepKind, aligned

_Allocations = list[tuple[int, int]]


def _spread(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _spread(item)
    else:
        yield value


def _gpu_of(values: Mapping[str, Any]) -> int | None:
    for value in _spread(list(values.values())):
        device = value.device if isinstance(value, Tensor) else value
        if isinstance(device, torch.device) and device.type == "cuda":
            return torch.cuda.current_device() if device.index is None else device.index
    return None


class Recorder(TorchDispatchMode):
    """Every operator still runs, so the recorded call is also an ordinary one.

    After a refusal it only passes operators on.
    """

    supports_higher_order_operators = True

    def __init__(self, regions: Regions, origins: Origins) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.regions = regions
        self.steps: list[Step] = []
        self.randomness = Randomness()
        self.refusal: Refusal | None = None
        self.is_paused = False
        self.constants: list[Tensor] = []
        #: Asked before each step runs. It may raise a Refusal.
        self.vet: Callable[[Step, _rules.Traits], None] = lambda step, traits: None
        #: The pass is ours, not the user's, so a refusal ends it.
        self.is_trial = False
        self._origins = origins
        self._settings = _native.kernel_settings()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch's way of hiding __torch_dispatch__ imports Dynamo, which takes seconds."""
        return False

    def refuse(self, refusal: Refusal) -> None:
        # The traceback would keep every tensor of the call alive.
        self.refusal = self.refusal or refusal.with_traceback(None)
        if self.is_trial:
            raise refusal

    def __torch_dispatch__(
        self,
        func: OpOverload | HigherOrderOperator,
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        named = kwargs or {}
        if isinstance(func, HigherOrderOperator):
            self.refuse(Refusal(f"calls {func.name()}, which is not an ATen operator"))
            return func(*args, **named)
        traits = _rules.traits_of(func)
        if self.refusal or self.is_paused or traits.is_ignored:
            return func(*args, **named)
        with torch._C.DisableTorchFunction():
            if traits.is_composite:  # Autograd has not taken it apart, as in inference mode.
                with self:
                    return func._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **named)
            values = _rules.bind(traits, args, named)
            try:
                step = self._begin(func, traits, values)
            except Refusal as refusal:
                self.refuse(refusal)
                return func(*args, **named)
            try:
                result, allocations = self._run(step, values, lambda: func(*args, **named))
            except Exception:  # If the function catches it, its path has depended on values.
                self.refusal = Refusal(f"catches an error from {step.name}")
                raise
            try:
                self._end(step, traits, values, result, allocations)
            except Refusal as refusal:
                self.refuse(refusal)
            return result

    def _begin(self, op: OpOverload, traits: _rules.Traits, values: dict[str, Any]) -> Step:
        _rules.require_recordable(op, traits, values)
        if _native.kernel_settings() != self._settings:
            raise Refusal("changes a setting of PyTorch's kernels; change it outside")
        if traits.name == "lift_fresh":
            self._add_constant(values["self"])
        if traits.is_random:
            self.randomness.require_untouched()

        written = _rules.written_arguments(traits, values)
        used: set[int] = set()
        changed: set[int] = set()

        def convert(value: Any, is_written: bool) -> object:
            if isinstance(value, list | tuple):
                return [convert(item, is_written) for item in value]
            if not isinstance(value, Tensor):
                return value
            view = self.regions.view(value)
            region = self.regions[view.slot]
            if (
                region.literal
                and not is_written
                and (view.sizes, view.dtype) == ((), region.literal.dtype)
            ):
                return region.literal
            (changed if is_written else used).add(view.slot)
            return view

        arguments = [convert(value, name in written) for name, value in values.items()]
        if "non_blocking" in values:  # A task's copy to the host must be complete when it returns.
            arguments[list(values).index("non_blocking")] = False
        operands = used | changed
        if traits.changes_layout and any(self.regions[slot].is_external for slot in changed):
            raise Refusal("changes the shape or storage of an argument or variable in place")
        if "as_strided" in traits.name and values.get("storage_offset") is not None:
            self._require_no_inputs(used)
        step = Step(
            name=op._schema.name,
            overload=op._schema.overload_name,
            arguments=arguments,
            operands=sorted(operands),
            reads=[] if traits.only_reads_shape else sorted(operands),
            writes=[] if traits.changes_layout else sorted(changed),
            grad_enabled=torch.is_grad_enabled(),
            origin=self._origins.current(),
        )
        if traits.works_on_host or _rules.has_mask_index(values):
            step.kind = StepKind.MIXED
        self.vet(step, traits)
        return step

    def _require_no_inputs(self, slots: set[int]) -> None:
        if any(self.regions[slot].input is not None for slot in slots):
            raise Refusal("addresses an argument's storage by offset")

    def _add_constant(self, tensor: Tensor) -> None:
        """What torch.tensor() made. Each call starts from a copy of what it holds now."""
        if not _native.is_plain(tensor) or not tensor.untyped_storage().resizable():
            raise Refusal("shares memory with a NumPy array; pass a tensor as an argument")
        if self.regions.find(tensor) is not None:
            return
        snapshot = tensor.clone()
        self.constants.append(snapshot)
        source = self.regions.add_captured(snapshot)
        slot = self.regions.add(tensor)
        self.regions[slot].has_contents = True
        if tensor.is_cpu and tensor.dim() == 0:
            self.regions[slot].literal = Literal(tensor.item(), tensor.dtype)
        arguments = [self.regions.view(tensor), self.regions.view(snapshot), False]
        self.steps.append(Step("aten::copy_", "", arguments, [source, slot], [source], [slot]))

    def _run(
        self, step: Step, values: dict[str, Any], work: Callable[[], Any]
    ) -> tuple[Any, _Allocations]:
        gpu = _gpu_of(values)
        if gpu is None or not _native.has_cuda():
            return work(), []
        torch.cuda.init()
        if "convolution" in step.name and torch.backends.cudnn.benchmark and not step.writes:
            work()  # The first call tries out algorithms, with memory that later ones do not need.
        result, allocations, step.blas = _native.observe(gpu, work)
        return result, allocations

    def _end(
        self,
        step: Step,
        traits: _rules.Traits,
        values: dict[str, Any],
        result: Any,
        allocations: _Allocations,
    ) -> None:
        if traits.is_random:
            step.draws_on_host, step.random_offset = self.randomness.note_draw()
        returned = list(_spread(result))
        first_new = len(self.regions.all)
        for position, tensor in enumerate(returned):
            if not isinstance(tensor, Tensor):
                continue
            is_plain = _native.is_plain(tensor)
            if is_plain and not traits.changes_layout and self.regions.known(tensor) is None:
                self.regions.add(tensor)
            view = self.regions.view(tensor)
            if view.slot >= first_new and not traits.changes_layout:
                step.products.append(Product(position, view))
        if step.writes:  # An out= argument may have been resized.
            for name in traits.written:
                for tensor in _spread(values[name]):
                    if isinstance(tensor, Tensor):
                        self.regions.view(tensor)

        if traits.only_allocates:
            return
        if not step.products and not step.writes:
            if any(isinstance(item, Tensor) for item in returned):
                return  # A view: later steps name its storage themselves.
            if result is not None:
                raise Refusal(f"reads a value into Python through {step.name}")
        self._add(step, allocations)
        if _rules.adds_bias_apart(traits, values):
            self.steps[-1:] = _passes.split_bias(step)

    def _add(self, step: Step, allocations: _Allocations) -> None:
        for slot in step.reads:
            if slot not in step.writes:
                self.require_contents(slot)
        step.reads = [slot for slot in step.reads if self.regions[slot].has_contents]
        for slot in step.writes:
            self.regions[slot].is_written = True
        made = {product.view.slot for product in step.products}
        step.writes = sorted(made.union(step.writes))
        step.operands = sorted(made.union(step.operands))
        for slot in step.writes:
            self.regions[slot].has_contents = True
            self.regions[slot].literal = None

        # An address may be used, freed and used again: the last use is the result's.
        last_use = {allocation: index for index, allocation in enumerate(allocations)}
        kept = set()
        for number, product in enumerate(step.products):
            region = self.regions[product.view.slot]
            index = last_use.get((region.storage_address, region.size_bytes))
            earlier = [size for _, size in allocations[:index]].count(region.size_bytes)
            step.products[number] = product._replace(ordinal=-1 if index is None else earlier)
            kept.add(index)
        step.scratch_bytes = sum(
            aligned(size) for index, (_, size) in enumerate(allocations) if index not in kept
        )
        self.steps.append(step)

    def require_contents(self, slot: int) -> None:
        region = self.regions[slot]
        if not region.has_contents and region.size_bytes != 0:
            raise Refusal(
                "uses a tensor that no PyTorch operator wrote, as after a kernel launched outside "
                "the dispatcher"
            )


_compiler.hide(Recorder.__torch_dispatch__.__code__)
