"""Takes back what extra runs of a recording do."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from launcher.torch.calls.recording import Recording
from launcher.torch.compat.internals import storage_key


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
