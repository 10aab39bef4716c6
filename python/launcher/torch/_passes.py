"""Rewrites of a list of steps. None changes the steps that it is given."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import torch

from launcher.torch._formulas import formula_of
from launcher.torch._regions import Regions
from launcher.torch._trace import Extent, Step, StepKind, View, aligned

# Below this, the driver's own way of copying is as fast.
_MIN_STAGED_BYTES = 1 << 16
_LARGEST_ELEMENT_BYTES = 16


def split_bias(convolution: Step) -> list[Step]:
    """The addition as a step of its own, which can be fused with what follows."""
    bias, output = convolution.arguments[2], convolution.products[0].view
    assert isinstance(bias, View)
    arguments = [*convolution.arguments[:2], None, *convolution.arguments[3:]]
    reads = sorted({view.slot for view in _views_in(arguments)}.intersection(convolution.reads))
    ones = (1,) * (len(output.sizes) - 2)
    by_channel = bias._replace(sizes=bias.sizes + ones, strides=bias.strides + ones)
    slots = sorted({output.slot, bias.slot})
    addition = Step("aten::add_", "Tensor", [output, by_channel, 1], slots, slots, [output.slot])
    addition.origin = convolution.origin
    return [replace(convolution, arguments=arguments, reads=reads), addition]


def drop_unused(steps: Sequence[Step], regions: Regions, wanted: Iterable[int]) -> list[Step]:
    """Leaves out the steps and products that nothing depends on."""
    live = set(wanted)
    kept = []
    for step in reversed(steps):
        is_needed = any(slot in live or regions[slot].is_external for slot in step.writes)
        if step.writes and not is_needed and not step.draws_on_host:
            continue
        if unused := {product.view.slot for product in step.products} - live:
            step = _without_products(step, unused, regions)
        live.update(step.reads, step.writes)
        kept.append(step)
    return kept[::-1]


def _without_products(step: Step, unused: set[int], regions: Regions) -> Step:
    # Even what a GPU operator makes on the host may move to the GPU during a capture.
    on_gpu = any(regions[slot].device.type == "cuda" for slot in step.operands)
    spare_bytes = sum(aligned(regions[slot].size_bytes) for slot in unused) if on_gpu else 0
    return replace(
        step,
        products=[product for product in step.products if product.view.slot not in unused],
        writes=[slot for slot in step.writes if slot not in unused],
        operands=[slot for slot in step.operands if slot not in unused],
        scratch_bytes=step.scratch_bytes + spare_bytes,
    )


def _is_dense(view: View) -> bool:
    expected = 1
    for stride, size in sorted(zip(view.strides, view.sizes, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def _as_transfer(step: Step, regions: Regions) -> Step | None:
    """The step as a plain copy of bytes between host and GPU, if it is one."""
    if step.name == "aten::_to_copy" and step.products:
        target, source = step.products[0].view, step.arguments[0]
    elif step.name == "aten::copy_" and isinstance(step.arguments[0], View):
        target, source = step.arguments[0], step.arguments[1]
    else:
        return None
    if (
        not isinstance(source, View)
        or (source.dtype, source.sizes, source.strides)
        != (target.dtype, target.sizes, target.strides)
        or not _is_dense(source)
        or math.prod(source.sizes) * source.dtype.itemsize < _MIN_STAGED_BYTES
    ):
        return None
    kind = StepKind.UPLOAD if regions[target.slot].device.type == "cuda" else StepKind.DOWNLOAD
    arguments: list[object] = [target, source, False]
    return replace(
        step, name="aten::copy_", overload="", arguments=arguments, products=[], kind=kind
    )


def place(step: Step, regions: Regions, on_gpu: bool) -> Step:
    """Decides what kind of task a step is, in a program for the GPU or the CPU."""
    if not on_gpu:
        return replace(step, kind=StepKind.DEVICE)
    devices = {regions[slot].device.type for slot in step.operands}
    if "cuda" not in devices:
        return replace(step, kind=StepKind.HOST)
    if "cpu" not in devices:
        return step
    return _as_transfer(step, regions) or replace(step, kind=StepKind.MIXED)


def _views_in(value: object) -> list[View]:
    if isinstance(value, list):
        return [view for item in value for view in _views_in(item)]
    return [value] if isinstance(value, View) else []


def _extent_read(step: Step, slot: int, regions: Regions) -> Extent:
    """Narrower than the slot only where no edge depends on it, as a measure of traffic."""
    region = regions[slot]
    views = [view for view in _views_in(step.arguments) if view.slot == slot]
    is_fixed = region.is_external and not region.is_written
    if not is_fixed or not views or any(0 in view.sizes for view in views):
        return Extent(slot, 0, region.size_bytes)
    start = min(view.offset * view.dtype.itemsize for view in views)
    start -= start % _LARGEST_ELEMENT_BYTES
    end = max(
        (view.offset + 1 + sum((n - 1) * s for n, s in zip(view.sizes, view.strides, strict=True)))
        * view.dtype.itemsize
        for view in views
    )
    return Extent(slot, start, end - start)


def declare(step: Step, regions: Regions) -> Step:
    """Adds what the launcher is told of a placed step beyond its slots."""
    extents = [_extent_read(step, slot, regions) for slot in step.reads]
    formula = formula_of(step) if step.kind is StepKind.DEVICE else None
    return replace(step, extents=extents, formula=formula)


def is_harmless(step: Step) -> bool:
    """Whether it has no effect beyond what it writes, and cannot fault whatever it reads."""
    may_index = "pool" not in step.name or "unpool" in step.name
    return not (
        step.kind is not StepKind.DEVICE
        or step.draws_on_host
        or step.random_offset is not None
        or any(word in step.name for word in ("assert", "binary_cross_entropy", "multinomial"))
        or (
            may_index
            and any(v.dtype in (torch.int32, torch.int64) for v in _views_in(step.arguments))
        )
    )


def without_gradients(
    steps: Sequence[Step], seeds: Mapping[int, bool]
) -> tuple[list[Step], set[int]]:
    """A backward pass for when some outputs got no gradient, and the slots that then hold none.

    `seeds` says of each output gradient's slot whether it was given. What only the missing ones
    lead to is set to zero and not computed, since zero times an infinite derivative is NaN.
    """
    given = {slot for slot, is_given in seeds.items() if is_given}
    missing = set(seeds) - given
    rewritten = []
    for step in steps:
        if not given.isdisjoint(step.reads):
            given.update(step.writes)
        elif not missing.isdisjoint(step.reads):
            missing.update(step.writes)
            views = [product.view for product in step.products] or _views_in(step.arguments[:1])
            if {view.slot for view in views} == set(step.writes):
                for view in views:
                    slots = [view.slot]
                    reads = [slot for slot in slots if slot in step.reads]
                    rewritten.append(Step("aten::zero_", "", [view], slots, reads, slots))
                continue
        rewritten.append(step)
    return rewritten, missing - given
