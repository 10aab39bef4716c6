"""What is handed to the extension. python/native/torch/trace.hpp documents each field."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

import torch


class Source(enum.Enum):
    TEMPORARY = 0
    CAPTURED = 1
    INPUT = 2
    PINNED_INPUT = 3
    FRAME = 4
    FRESH = 5


class StepKind(enum.Enum):
    DEVICE = 0
    MIXED = 1
    HOST = 2
    UPLOAD = 3
    DOWNLOAD = 4


@dataclass
class Block:
    source: Source
    size_bytes: int
    on_host: bool
    input: int = 0
    start: int = 0


class Slot(NamedTuple):
    block: int
    offset_bytes: int
    size_bytes: int


class View(NamedTuple):
    slot: int
    dtype: torch.dtype
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]


class Literal(NamedTuple):
    """A CPU tensor of no dimensions whose value never changes."""

    number: complex
    dtype: torch.dtype


class Product(NamedTuple):
    position: int
    view: View
    ordinal: int = 0


class Extent(NamedTuple):
    slot: int
    offset_bytes: int
    size_bytes: int


class Term(NamedTuple):
    """An earlier one of a formula's terms."""

    position: int


class Applied(NamedTuple):
    op: str
    dtype: torch.dtype
    arguments: list[Term | float]


class Formula(NamedTuple):
    """As the class Pointwise of include/launcher/pointwise.hpp."""

    output: View
    terms: list[View | Applied]


@dataclass
class Step:
    name: str
    overload: str
    arguments: list[object]
    operands: list[int]
    reads: list[int]
    writes: list[int]
    products: list[Product] = field(default_factory=list)
    kind: StepKind = StepKind.DEVICE
    grad_enabled: bool = False
    scratch_bytes: int = 0
    #: The cuBLAS workspace that it needs, as _native.observe() gave it. 0 is none.
    blas: int = 0
    draws_on_host: bool = False
    random_offset: int | None = None
    origin: str = field(default="", compare=False)
    #: These two are set last. There is an extent for each slot in `reads`.
    extents: list[Extent] = field(default_factory=list)
    formula: Formula | None = None


class Result(NamedTuple):
    view: View
    exported: int


@dataclass
class Trace:
    blocks: list[Block] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    exports: list[Slot] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    random_total: int = 0


def aligned(size_bytes: int) -> int:
    """Rounds up to the alignment that the launcher gives its own buffers."""
    return -(-size_bytes // 256) * 256
