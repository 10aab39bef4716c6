"""The storages that a recording has met."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from launcher.torch import _native
from launcher.torch._refusal import Refusal
from launcher.torch._trace import Literal, View


@dataclass
class Region:
    """A storage, or for an input the part of one that the call's tensors cover."""

    device: torch.device
    size_bytes: int
    storage_address: int
    storage_bytes: int
    start_bytes: int = 0
    #: For an input, the first of the call's tensors in it.
    input: int | None = None
    #: For an input, the distance from that tensor's first element to the region's start.
    input_start: int = 0
    #: Set if it is the same memory on every call.
    captured: Tensor | None = None
    has_contents: bool = False
    is_written: bool = False
    #: Its value, while it is a constant that can be passed as one.
    literal: Literal | None = None

    @property
    def is_external(self) -> bool:
        return self.input is not None or self.captured is not None


def storage_key(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _extent(tensor: Tensor) -> tuple[int, int]:
    """The bytes of its storage that a tensor lies within."""
    start = int(tensor.storage_offset()) * tensor.itemsize
    if tensor.numel() == 0:
        return start, start
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return start, start + (last + 1) * tensor.itemsize


class Regions:
    """A region's position in `all` is its slot."""

    def __init__(self, reachable: Sequence[Tensor]) -> None:
        self.all: list[Region] = []
        # The captured storages must outlive a backward pass even if their tensors move on.
        self._kept: list[torch.UntypedStorage] = []
        self._reachable = {storage_key(tensor): tensor for tensor in reachable}
        self._slots: dict[int, int] = {}
        # A weak reference frees the bytes but not the key, which so names one storage only.
        self._pins: list[StorageWeakRef] = []

    def __getitem__(self, slot: int) -> Region:
        return self.all[slot]

    def add(self, tensor: Tensor) -> int:
        """A new region for all of the tensor's storage."""
        storage = tensor.untyped_storage()
        size_bytes = storage.nbytes()
        self._pins.append(StorageWeakRef(storage))
        self._slots[storage._cdata] = len(self.all)
        self.all.append(Region(tensor.device, size_bytes, storage.data_ptr(), size_bytes))
        return len(self.all) - 1

    def add_captured(self, tensor: Tensor) -> int:
        slot = self.add(tensor)
        self.all[slot].captured = tensor
        self._kept.append(tensor.untyped_storage())
        self.all[slot].has_contents = True
        return slot

    def add_inputs(self, tensors: Sequence[Tensor], first_index: int = 0) -> None:
        """An input that shares a storage with a reachable tensor counts as captured."""
        sharers: dict[int, list[int]] = {}
        for index, tensor in enumerate(tensors):
            if self.find(tensor) is None or storage_key(tensor) in sharers:
                sharers.setdefault(storage_key(tensor), []).append(index)
        for indices in sharers.values():
            extents = [_extent(tensors[index]) for index in indices]
            region = self.all[self.add(tensors[indices[0]])]
            region.start_bytes = min(start for start, _ in extents)
            region.size_bytes = max(end for _, end in extents) - region.start_bytes
            region.input = first_index + indices[0]
            region.input_start = region.start_bytes - extents[0][0]
            region.has_contents = True

    def known(self, tensor: Tensor) -> int | None:
        """The slot of a storage that has been met."""
        return self._slots.get(storage_key(tensor))

    def find(self, tensor: Tensor) -> int | None:
        """The same, but a reachable tensor's storage is added on first sight."""
        key = storage_key(tensor)
        if key not in self._slots and key in self._reachable:
            return self.add_captured(self._reachable[key])
        return self._slots.get(key)

    def view(self, tensor: Tensor) -> View:
        if not _native.is_plain(tensor):
            raise Refusal(
                "uses a tensor that is sparse, nested, quantized, conjugate, a subclass, or on a "
                "device that this build cannot run"
            )
        slot = self.find(tensor)
        if slot is None:
            raise Refusal(
                f"uses a tensor of shape {list(tensor.shape)} that is no argument and was not "
                "found among its variables; pass it as an argument"
            )
        region = self.all[slot]
        storage = tensor.untyped_storage()
        if (storage.data_ptr(), storage.nbytes()) != (region.storage_address, region.storage_bytes):
            raise Refusal("resizes a tensor's storage")
        offset = int(tensor.storage_offset())
        if region.input is not None:
            start, end = (edge - region.start_bytes for edge in _extent(tensor))
            offset, misaligned = divmod(start if end > start else 0, tensor.itemsize)
            if misaligned or (end > start and (start < 0 or end > region.size_bytes)):
                raise Refusal("reads an argument's storage beyond the argument")
        return View(slot, tensor.dtype, offset, tuple(tensor.shape), tensor.stride())
