import os
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, TypeVar

from torch import Tensor

from launcher.torch.proof.places import Origin

_R = TypeVar("_R")

# Gates: see compat/gates.py.

def install_gates(
    trusted_files: Sequence[str], trusted_packages: Sequence[str], dlpack_tables: list[object], /
) -> None: ...
def add_gate(native: object, role: int, cause: str, /) -> bool:
    """False if it is no C function, method or field."""

def go_around_python(name: str, key: str, set_python: Callable[[bool], None], /) -> None: ...
def gate_data(descriptor: object, /) -> None: ...
def gate_calls_of(kind: type, /) -> None:
    """Gates every call of an instance."""

def can_unpack_tensors(file: str, /) -> bool:
    """Whether the loaded library is linked against PyTorch's Python bindings."""

# Live calls.

def call_eagerly(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """As in a live call, the function sees no frame of the wrapper's above its own."""

def can_intercept() -> bool:
    """Whether a call may be anything but eager, on this thread and now."""

def is_recording() -> bool: ...
def without_parts(function: Callable[..., Any], *args: Any) -> Any: ...
def is_in_session() -> bool:
    """Whether this thread is inside a live call, or a followed one."""

class Live:
    """What one function's live calls have shown."""

    def __init__(self, mode: str, fusion: str, may_give_up: bool, /) -> None: ...
    def call(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        follower: Follower | None,
        parts: Mapping[int, object] | None,
        has_functions: bool,
        /,
    ) -> tuple[Any, bool]:
        """The result, and whether the call was live. It is not while another thread's is."""

    def conclude(self, follower: Follower, outputs: Sequence[Tensor], /) -> Recording:
        """After a followed call that was not refused. It may raise a Refusal."""

    def is_worth_a_call(self) -> bool:
        """Counts a call. False while eager has measured faster."""

    @property
    def has_given_up(self) -> bool: ...
    def try_again(self) -> None: ...
    @property
    def last_call(self) -> dict[str, Any]: ...
    @property
    def last_backward(self) -> dict[str, Any]: ...

# Hooks: calls of chosen Python functions are taken over, with no change that Python can see.

OPERATORS_A_SAMPLE: int

def install_hooks(owner_classes: Sequence[type], errand_class: type, /) -> None: ...
def hook(function: object, /) -> None:
    """From now on, its calls go to the `call` of the current part that has their key, if any."""

def part_key(function: object, owner: object, /) -> int: ...

class Ambient:
    """Until it is closed, `parts` are current on this thread outside live calls too."""

    def __init__(self, finder: object, parts: Mapping[int, object], /) -> None: ...
    def close(self) -> None: ...

# Substitutes.

def substitute(function: object, other: object, is_for_live_calls: bool, /) -> None:
    """A followed call, and perhaps a live one, calls `other` instead."""

def aside(function: Callable[..., _R], /, *args: object) -> _R:
    """Calls it, and neither follows nor records that."""

def fresh_numbers(
    beside: Tensor, prelude: Callable[[], list[float]], /
) -> tuple[list[float], Tensor | None]:
    """The prelude's numbers and, in a followed call, a tensor that has them in each replay."""

def may_fuse() -> bool: ...
def can_update(
    parameters: list[Tensor], gradients: list[Tensor], first: list[Tensor], second: list[Tensor], /
) -> bool: ...
def count_steps(counters: Sequence[Tensor], increase: int, /) -> float | None:
    """Their value after the increase. None, and no change, unless they are alike and ordinary."""

def set_buffer(module: object, name: str, value: Tensor | None, /) -> None: ...

# Proofs.

#: Fewer are not worth a replay inside a live call.
LEAST_OPERATORS: int

class Refusal(Exception): ...

def signature(tensors: list[Tensor], /) -> bytes | None:
    """What a recording assumes of a call's tensors and modes; None if there can be none."""

def native_base(kind: type, /) -> type:
    """The nearest class, of it and those that it is built on, that was not written in Python."""

class Watch:
    """Guards on Python's state."""

    def __init__(self, is_as_it_was: Callable[[type, dict[str, object]], bool]) -> None: ...
    def holds(self) -> bool: ...
    def changes(self) -> list[tuple[Any, Any, list[object], bool]]:
        """Each has a holder, a key or None, what it held, and whether its first use was a read."""

class Follower:
    """Follows one call, and adds to the watch all that it reads."""

    def __init__(
        self,
        policy: ModuleType,
        watch: Watch,
        tensors: list[Tensor],
        roots: list[object],
        opened: list[object],
        mutables: Sequence[object],
        /,
    ) -> None: ...
    preludes: list[Any]
    inner_calls: list[Any]
    #: For each of the mutables.
    were_written: list[bool]
    #: The position of the one that was used in a way that its kind does not allow.
    misused: int | None
    def read_numbers(self) -> list[tuple[float, Tensor]]: ...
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

class Pool:
    @property
    def size_bytes(self) -> int: ...

class Program:
    waits_for_host: bool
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
    operator_count: int
    moved_bytes: int
    has_checks: bool
    def load(
        self, mode: str, fusion: str, fuses_after: int, is_of_many: bool, pool: Pool, /
    ) -> None: ...
    def passes_checks(self, arguments: Sequence[Tensor], /) -> bool: ...
    def admits(self, arguments: Sequence[Tensor], /) -> bool: ...
    def can_run_on(self, arguments: Sequence[Tensor], /) -> bool: ...
    def may_start_early(self) -> bool: ...
    def start_checked(self, arguments: Sequence[Tensor], /) -> Flight | None: ...
    @property
    def may_outrun_check(self) -> bool: ...
    def start(
        self, arguments: Sequence[Tensor], in_background: bool, numbers: Sequence[list[float]], /
    ) -> Flight: ...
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
    def is_bypassed(self) -> bool:
        """Whether a result has been used in a way that the recorded backward pass cannot serve."""

    @property
    def forward(self) -> Program: ...
    @property
    def backward(self) -> Program | None: ...

def device_bytes(device: str, /) -> int: ...
def has_open_jobs() -> bool: ...
def save_text(file: str | os.PathLike[str], text: str, /) -> None: ...
