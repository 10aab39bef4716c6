import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import Tensor

from launcher.torch._trace import Trace

_T = TypeVar("_T")

def is_plain(tensor: Tensor, /) -> bool:
    """Whether it is dense, ordinary, and on a device that this build can run."""

def kernel_settings() -> bytes:
    """The process's settings that kernels read, such as whether TF32 is allowed."""

def signature(tensors: Sequence[Tensor], /) -> bytes | None:
    """What a recording assumes of a call's tensors and modes; None if there can be none."""

def observe(device: int, work: Callable[[], _T], /) -> tuple[_T, list[tuple[int, int]], int]:
    """Runs one CUDA operator. Adds what it allocated (address, size), and if it used cuBLAS."""

class CapturedTensors:
    """Remembers the memory, layout, type and requires_grad of some tensors."""

    def __init__(self, tensors: Sequence[Tensor], /) -> None: ...
    def are_unchanged(self) -> bool: ...
    def overlaps(self, inputs: Sequence[Tensor], /) -> list[int]:
        """The position and address of each input that shares a storage with one of them."""

class Anchors:
    """Keeps the storages of some tensors alive."""

    def __init__(self, tensors: Sequence[Tensor], /) -> None: ...
    def hold(self) -> bool:
        """Whether their memory is still where it was."""

class Watch:
    """Remembers what some containers hold."""

    def add(self, container: object, /) -> None: ...
    def add_key(self, container: dict[Any, Any], key: object, /) -> None: ...
    def holds(self) -> bool: ...
    def drop_changed(self) -> list[tuple[object, Any, list[object], list[object]]]:
        """Stops watching what changed. Gives each container, key, changed items and old items."""

class TensorList:
    def __init__(self, tensors: Sequence[Tensor], /) -> None: ...
    def joined(self, more: TensorList, /) -> TensorList: ...
    def all(self) -> list[Tensor]: ...
    def have_grads(self) -> bytes: ...
    def grads(self) -> list[Tensor]:
        """Those that are not None."""

    def bump_versions(self) -> None: ...
    def version_sum(self) -> int: ...

class Engine:
    """A launcher for one device."""

    def __init__(self, device: str, /) -> None: ...
    @property
    def device_bytes(self) -> int: ...
    @property
    def jobs_open(self) -> int: ...

class Results:
    def first(self, count: int, /) -> list[Tensor]: ...
    def set_grads(self, owners: TensorList, choices: Sequence[int], /) -> None:
        """Each choice is a result's position, -1 for None, or -2 to leave the gradient."""

class Flight:
    def finish(self) -> Results: ...
    def frames(self) -> list[Tensor]: ...

class Program:
    def __init__(self, engine: Engine, trace: Trace, mode: str, fusion: str, /) -> None: ...
    def start(self, inputs: Sequence[Tensor], in_background: bool, /) -> Flight: ...
    def describe(self) -> dict[str, Any]: ...
    def explain(
        self, inputs: Sequence[Tensor], restore: Callable[[], None], /
    ) -> tuple[str, str, str]:
        """Runs it many times, each after `restore`. Gives a report, its JSON and a trace."""

def save_text(file: str | os.PathLike[str], text: str, /) -> None: ...
def attach(
    run: Callable[[list[Tensor], list[Tensor | None]], tuple[Results, list[bool]]],
    saved: Sequence[Tensor],
    outputs: Sequence[Tensor],
    sources: TensorList,
    feeders: Sequence[tuple[int, Sequence[int]]],
    is_fork: bool,
    /,
) -> None:
    """Gives the outputs one autograd node. From `saved` and their gradients, `run` gives those of
    the sources, and which sources have one.
    """

class Cut:
    """Hides the history behind a tensor from autograd."""

    def __init__(self, tensor: Tensor, /) -> None: ...
    def undo(self) -> None: ...

def has_cuda() -> bool:
    """Whether this build can run CUDA tensors."""
