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

def observe(device: int, work: Callable[[], _T], /) -> tuple[_T, list[tuple[int, int]], bool]:
    """Runs one CUDA operator. Adds what it allocated (address, size), and if it used cuBLAS."""

class CapturedTensors:
    """Remembers the memory, layout, type and requires_grad of some tensors."""

    def __init__(self, tensors: Sequence[Tensor], /) -> None: ...
    def are_unchanged(self) -> bool: ...
    def overlaps(self, inputs: Sequence[Tensor], /) -> list[int]:
        """The position and address of each input that shares a storage with one of them."""

class Watch:
    """Remembers what some containers hold."""

    def add(self, container: object, /) -> None: ...
    def add_key(self, container: dict[Any, Any], key: object, /) -> None: ...
    def holds(self) -> bool: ...
    def drop_changed(self) -> list[tuple[object, object, list[object]]]:
        """Stops watching what changed. Gives each container, its key, and old and new items."""

class TensorList:
    def __init__(self, tensors: Sequence[Tensor], /) -> None: ...
    def joined(self, more: Sequence[Tensor], /) -> TensorList: ...
    def first(self, count: int, /) -> list[Tensor]: ...
    def have_grads(self) -> bytes: ...
    def grads(self) -> list[Tensor]:
        """Those that are not None."""

    def set_grads(self, values: TensorList, choices: Sequence[int], /) -> None:
        """Each choice is an index into `values`, -1 for None, or -2 to leave the gradient."""

    def bump_versions(self) -> None: ...
    def version_sum(self) -> int: ...

class Engine:
    """A launcher for one device."""

    def __init__(self, device: str, /) -> None: ...
    @property
    def device_bytes(self) -> int: ...
    @property
    def jobs_open(self) -> int: ...

class Flight:
    def finish(self) -> TensorList: ...
    def frames(self) -> list[Tensor]: ...

class Program:
    def __init__(self, engine: Engine, trace: Trace, mode: str, /) -> None: ...
    def start(self, inputs: Sequence[Tensor], in_background: bool, /) -> Flight: ...
    def describe(self) -> dict[str, Any]: ...

class Cut:
    """Hides the history behind a tensor from autograd."""

    def __init__(self, tensor: Tensor, /) -> None: ...
    def undo(self) -> None: ...

def has_cuda() -> bool:
    """Whether this build can run CUDA tensors."""
