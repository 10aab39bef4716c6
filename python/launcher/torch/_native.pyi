import os
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from torch import Tensor

from launcher.torch.proof.places import Origin

# Gates: see compat/gates.py.

def install_gates(
    trusted_files: Sequence[str], trusted_packages: Sequence[str], dlpack_table: object, /
) -> None: ...
def add_gate(native: object, role: int, cause: str, /) -> bool:
    """False if it is no C function, method or field."""

def gate_calls_of(kind: type, /) -> None:
    """Gates every call of an instance."""

def can_unpack_tensors(file: str, /) -> bool:
    """Whether the loaded library is linked against PyTorch's Python bindings."""

# Live calls.

def can_intercept() -> bool:
    """Whether a call may be anything but eager, on this thread and now."""

def is_recording() -> bool: ...

class Live:
    """What one function's live calls have shown."""

    def __init__(self, mode: str, fusion: str, may_give_up: bool, /) -> None: ...
    def call(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        follower: Follower | None,
        /,
    ) -> tuple[Any, bool]:
        """The result, and whether the call was live. It is not while another thread's is."""

    def conclude(self, follower: Follower, outputs: Sequence[Tensor], /) -> Recording:
        """After a followed call that was not refused. It may raise a Refusal."""

    def is_worth_a_call(self) -> bool:
        """Counts a call. False while eager has measured faster."""

    @property
    def has_given_up(self) -> bool: ...
    @property
    def last_call(self) -> dict[str, Any]: ...
    @property
    def last_backward(self) -> dict[str, Any]: ...

# Proofs.

class Refusal(Exception): ...

def signature(tensors: list[Tensor], /) -> bytes | None:
    """What a recording assumes of a call's tensors and modes; None if there can be none."""

def native_base(kind: type, /) -> type:
    """The nearest class, of it and those that it is built on, that was not written in Python."""

class Watch:
    """Guards on Python's state."""

    def holds(self) -> bool: ...

class Follower:
    """Follows one call, and adds to the watch all that it reads."""

    def __init__(
        self, policy: ModuleType, watch: Watch, tensors: list[Tensor], roots: list[object], /
    ) -> None: ...
    def old_ids(self) -> list[int]: ...
    def is_old(self, thing: object, /) -> bool:
        """Whether the call reached it, and it was there before."""

    def origins(self) -> list[Origin]: ...
    @property
    def refusal(self) -> str | None: ...
    @property
    def refused_at(self) -> int:
        """A position among the origins."""

# Replays. python/native/torch/calls/recording.hpp says more.

class Flight: ...

class Program:
    def describe(self) -> dict[str, Any]: ...
    def explain(
        self, inputs: Sequence[Tensor], restore: Callable[[], None], labels: Sequence[str], /
    ) -> tuple[str, str, str]:
        """Runs it many times, each after `restore`. Gives a report, its JSON and a trace."""

    @property
    def device(self) -> str: ...
    @property
    def held_bytes(self) -> int: ...
    @property
    def origins(self) -> list[int]: ...

class Recording:
    def load(self, mode: str, fusion: str, fuses_after: int, /) -> None: ...
    def admits(self, arguments: Sequence[Tensor], /) -> bool: ...
    def can_run_on(self, arguments: Sequence[Tensor], /) -> bool: ...
    def may_start_early(self) -> bool: ...
    def start(self, arguments: Sequence[Tensor], in_background: bool, /) -> Flight: ...
    def finish(self, flight: Flight, is_fork: bool, /) -> list[Tensor]: ...
    def inputs_for(self, arguments: Sequence[Tensor], /) -> list[Tensor]: ...
    def sample_backward_inputs(self, arguments: Sequence[Tensor], /) -> list[Tensor]: ...
    def written_by(self, arguments: Sequence[Tensor], /) -> list[Tensor]: ...
    def gradient_owners(self, arguments: Sequence[Tensor], /) -> list[Tensor]: ...
    def version_sum(self, arguments: Sequence[Tensor], /) -> int: ...
    @property
    def used_variables(self) -> list[Tensor]: ...
    @property
    def draws(self) -> bool: ...
    @property
    def writes(self) -> bool: ...
    @property
    def uses_gradients(self) -> bool: ...
    @property
    def is_loaded(self) -> bool: ...
    @property
    def is_bypassed(self) -> bool:
        """Whether a result has been used in a way that the recorded backward pass cannot serve."""

    @property
    def forward(self) -> Program: ...
    @property
    def backward(self) -> Program | None: ...

def device_bytes(device: str, /) -> int: ...
def has_open_jobs() -> bool: ...
def save_text(file: str | os.PathLike[str], text: str, /) -> None: ...
