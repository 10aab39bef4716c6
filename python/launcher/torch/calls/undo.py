"""Takes back what extra runs of a recording do."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from launcher.torch.calls.recording import Recording
from launcher.torch.compat.internals import storage_key
from launcher.torch.proof.mutables import Kind, Mutables
from launcher.torch.proof.recipe import refill
from launcher.torch.proof.tree import Call, form_of


@contextlib.contextmanager
def leaving_no_trace(
    recording: Recording, written: Sequence[Tensor]
) -> Iterator[Callable[[], None]]:
    """Puts back the generators and the tensors' bytes. What it gives does the latter at once."""
    storages = {storage_key(tensor): tensor.untyped_storage() for tensor in written}
    copies = [(storage, storage.clone()) for storage in storages.values()]

    def restore() -> None:
        for storage, copy in copies:
            storage.copy_(copy)

    device = torch.device(recording.native.forward.device)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        try:
            yield restore
        finally:
            restore()


class SavedState:
    """All of Python's state that a replay may change."""

    def __init__(self, call: Call, mutables: Mutables) -> None:
        self._items = [
            (it, form.items(it))
            for it in call.containers
            if (form := form_of(type(it))) and form.base not in (object, tuple)
        ]
        self._logs = [(it.holder, len(it.holder)) for it in mutables.all if it.kind is Kind.LOG]
        self._values = [
            (it, it.read()) for it in mutables.all if it.kind not in (Kind.LOG, Kind.CONTAINER)
        ]

    def now(self) -> list[object]:
        return [
            *(container for container, _ in self._items),
            *(log[length:] for log, length in self._logs),
            *(mutable.read() for mutable, _ in self._values),
        ]

    def restore(self) -> None:
        for container, items in self._items:
            refill(container, items)
        for log, length in self._logs:
            del log[length:]
        for mutable, value in self._values:
            mutable.store(*value)
