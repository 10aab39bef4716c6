"""Decides who provides the memory of each region, and loads the result on a launcher."""

import atexit
import functools
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch

from launcher.torch import _native, _passes
from launcher.torch._options import Options
from launcher.torch._refusal import Refusal
from launcher.torch._regions import Regions
from launcher.torch._trace import Block, Result, Slot, Source, Step, Trace, View, aligned

# A larger input is used where it is, although a replay then needs its address to repeat.
_MAX_COPIED_INPUT_BYTES = 64 << 20
# Likewise a result: a larger one is written straight into memory that the caller gets.
_MAX_COPIED_RESULT_BYTES = 16 << 20


@functools.cache
def engine(device: torch.device) -> _native.Engine:
    """The process's launcher for a device."""
    made, owner = _native.Engine(str(device)), os.getpid()

    @atexit.register
    def drain() -> None:
        # In a forked child, the jobs that were open never end.
        while os.getpid() == owner and made.jobs_open:
            time.sleep(0.001)

    return made


def temporary_bytes(device: torch.device | str) -> int:
    """The memory that recordings hold on a device and that PyTorch's own statistics leave out."""
    return engine(torch.empty(0, device=device).device).device_bytes


def device_of(regions: Regions, slots: Iterable[int]) -> torch.device:
    gpus = {regions[slot].device for slot in slots} - {torch.device("cpu")}
    if len(gpus) > 1:
        raise Refusal("uses more than one GPU; give each its own process")
    return gpus.pop() if gpus else torch.device("cpu")


class Framed(NamedTuple):
    """Where a forward pass left a slot."""

    frame: int
    frame_bytes: int
    offset_bytes: int


class Layout:
    """One program's trace.

    `results` are given to the caller. Those from `first_bulk` on, which are gradients, share one
    allocation. `saved` slots stay in the call's frames. `inputs` gives the position among the
    call's tensors of each input slot, and `earlier` the slots that are in a forward pass's frames,
    which are the call's first tensors.
    """

    def __init__(
        self,
        regions: Regions,
        steps: Sequence[Step],
        results: Sequence[View],
        first_bulk: int,
        inputs: Mapping[int, int],
        saved: Iterable[int] = (),
        earlier: Mapping[int, Framed] | None = None,
    ) -> None:
        self._regions = regions
        self._saved = set(saved)
        wanted = self._saved.union(view.slot for view in results)
        steps = _passes.drop_unused(steps, regions, wanted)
        self.device = device_of(regions, wanted.union(*(step.operands for step in steps)))
        placed = (_passes.place(step, regions, self.device.type == "cuda") for step in steps)
        self.trace = Trace(steps=[_passes.declare(step, regions) for step in placed])
        self._slots: dict[int, Slot] = {}
        self._frames: dict[bool, int] = {}
        self._export(results, first_bulk)
        for slot in sorted(self._saved - self._slots.keys()):
            self._pack([slot], self._frame(self._is_on_host(slot)))

        self.used = set[int]().union(*(step.reads + step.writes for step in steps))
        earlier_frames: dict[int, int] = {}
        for slot in sorted(self.used - self._slots.keys()):
            size_bytes = regions[slot].size_bytes
            if earlier and slot in earlier:
                frame, frame_bytes, offset_bytes = earlier[slot]
                if frame not in earlier_frames:
                    block = Block(Source.PINNED_INPUT, frame_bytes, self._is_on_host(slot), frame)
                    earlier_frames[frame] = self._add(block)
                self._slots[slot] = Slot(earlier_frames[frame], offset_bytes, size_bytes)
            else:
                self._slots[slot] = Slot(self._add(self._own_block(slot, inputs)), 0, size_bytes)
        # Slots whose bytes no step touches still say which device they are on.
        hollow = {
            on_host: Slot(self._add(Block(Source.TEMPORARY, 0, on_host)), 0, 0)
            for on_host in (False, True)
        }
        self.trace.slots = [
            self._slots.get(slot) or hollow[self._is_on_host(slot)]
            for slot in range(len(regions.all))
        ]

    def load(self, options: Options) -> _native.Program:
        try:
            return _native.Program(engine(self.device), self.trace, options.mode, options.fusion)
        except (TypeError, RuntimeError) as error:
            raise Refusal(f"runs operators that the launcher cannot load ({error})") from error

    def saved_places(self) -> dict[int, Framed]:
        frames = sorted(self._frames.values())
        return {
            slot: Framed(frames.index(block), self.trace.blocks[block].size_bytes, offset_bytes)
            for slot in self._saved
            for block, offset_bytes, _ in [self._slots[slot]]
        }

    @property
    def frame_count(self) -> int:
        return len(self._frames)

    def _is_on_host(self, slot: int) -> bool:
        return self._regions[slot].device != self.device

    def _add(self, block: Block) -> int:
        self.trace.blocks.append(block)
        return len(self.trace.blocks) - 1

    def _frame(self, on_host: bool) -> int:
        if on_host not in self._frames:
            self._frames[on_host] = self._add(Block(Source.FRAME, 0, on_host))
        return self._frames[on_host]

    def _pack(self, slots: Sequence[int], block: int) -> Slot:
        """Appends slots to a block, and gives the range that they take."""
        target = self.trace.blocks[block]
        start = aligned(target.size_bytes)
        for slot in slots:
            placed = Slot(block, aligned(target.size_bytes), self._regions[slot].size_bytes)
            target.size_bytes = placed.offset_bytes + placed.size_bytes
            self._slots[slot] = placed
        return Slot(block, start, target.size_bytes - start)

    def _export(self, results: Sequence[View], first_bulk: int) -> None:
        single = dict.fromkeys(view.slot for view in results[:first_bulk])
        bulk = [slot for slot in dict.fromkeys(view.slot for view in results) if slot not in single]
        groups = [[slot] for slot in single]
        groups += ([s for s in bulk if self._is_on_host(s) == on_host] for on_host in (False, True))
        exported = {}
        for group in filter(None, groups):
            on_host = self._is_on_host(group[0])
            size_bytes = sum(self._regions[slot].size_bytes for slot in group)
            is_fresh = size_bytes > _MAX_COPIED_RESULT_BYTES and self._saved.isdisjoint(group)
            block = self._add(Block(Source.FRESH, 0, on_host)) if is_fresh else self._frame(on_host)
            exported.update(dict.fromkeys(group, len(self.trace.exports)))
            self.trace.exports.append(self._pack(group, block))
        self.trace.results = [Result(view, exported[view.slot]) for view in results]

    def _own_block(self, slot: int, inputs: Mapping[int, int]) -> Block:
        region = self._regions[slot]
        block = Block(Source.TEMPORARY, region.size_bytes, self._is_on_host(slot))
        if region.captured is not None:
            block.source, block.start = Source.CAPTURED, region.storage_address
        elif region.input is not None:
            stays = (
                region.is_written or block.on_host or region.size_bytes > _MAX_COPIED_INPUT_BYTES
            )
            block.source = Source.PINNED_INPUT if stays else Source.INPUT
            block.input, block.start = inputs[slot], region.input_start
        return block
