"""Whether explain() finds the known cause in workloads that have one, at three sizes each."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch_timing import errors
from torch_workloads import all_of, make_towers

from launcher.torch import parallelize

Workload = tuple[Callable[[Tensor], Any], Tensor]


def _matrix(size: int) -> Tensor:
    return torch.randn(size, size, device="cuda", dtype=torch.float16).div_(size**0.5)


def _towers(width: int) -> Workload:
    towers, x = make_towers(4, 32, width)
    return all_of(towers), x


def _matmuls(size: int) -> Workload:
    a, b = _matrix(size), _matrix(size)
    return lambda x: (x @ a, x @ b), _matrix(size)


def _pointwise(millions: int) -> Workload:
    return lambda x: [row * 2 for row in x], torch.randn(4, millions << 20, device="cuda")


def _upload(size: int, pinned: bool = False) -> Workload:
    a = _matrix(size)
    host = a.cpu().pin_memory() if pinned else a.cpu()
    return lambda x: (x.to("cuda", non_blocking=True), a @ a), host


def _chain(size: int) -> Workload:
    a = _matrix(size)
    return lambda x: functools.reduce(torch.matmul, [a] * 6, x), _matrix(size)


#: A name, a maker, sizes, a mode, and the verdict followed by the other findings that must be made.
_ROWS: tuple[tuple[str, Callable[[int], Workload], tuple[int, ...], Any, list[str]], ...] = (
    ("towers, serial", _towers, (64, 128, 256), "serial", ["launch_bound"]),
    ("towers, auto", _towers, (64, 128, 256), "auto", ["overlapped"]),
    ("matmuls", _matmuls, (6144, 8192, 10240), "auto", ["compute_saturated"]),
    ("pointwise", _pointwise, (16, 32, 64), "auto", ["memory_bound"]),
    ("pageable upload", _upload, (4096, 6144, 8192), "auto", ["transfer_bound", "pageable_copy"]),
    (
        "pinned upload",
        functools.partial(_upload, pinned=True),
        (4096, 6144, 8192),
        "auto",
        ["transfer_bound"],
    ),
    ("chain", _chain, (3072, 4096, 6144), "auto", ["dependency_chain"]),
)


@torch.no_grad()
def verdicts() -> Iterator[None]:
    """With CUDA_LAUNCH_BLOCKING set, it checks only that this is found, at the smallest size."""
    yield
    blocks = os.environ.get("CUDA_LAUNCH_BLOCKING", "0") != "0"

    def judge(row: int, size: int) -> None:
        name, make, sizes, mode, wanted = _ROWS[row]
        function, x = make(size)
        report = parallelize(function, mode=mode).explain(x)
        found = [finding.code for finding in report.findings]
        is_met = found[:1] == wanted[:1] and set(wanted) <= set(found)
        is_met = "launch_blocking" in found if blocks else is_met
        print(
            f"{f'{name}, {size}':34}{report.speedup_over_serial or 0:7.2f}x  "
            f"{', '.join(found):50}{'met' if is_met else 'MISSED'}",
            flush=True,
        )
        if not is_met or (size == sizes[0] and not blocks):
            print(report, flush=True)

    # Every workload has its turn before any has a second.
    for turn in range(1 if blocks else 3):
        for row, (_, _, sizes, _, _) in enumerate(_ROWS):
            errors.attempt(judge, row, sizes[turn])
