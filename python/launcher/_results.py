"""How a job ends."""

from dataclasses import dataclass, field
from typing import Any


class Error(Exception):
    """`code` is one of the protocol's error codes, such as "invalid_dag", or "cancelled"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Result:
    """A job that is done. `result[name]` is one of its outputs."""

    #: NumPy arrays. NumPy has no bfloat16, so such an output only has `__dlpack__`.
    outputs: dict[str, Any]
    #: The mode that ran, never "auto".
    mode: str
    elapsed_us: float
    warnings: list[str]
    #: Whether some tasks ran as one kernel.
    fused: bool
    #: How many rounds each loop ran, by its id. A Client's result leaves this empty.
    rounds: dict[str, int] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.outputs[name]
