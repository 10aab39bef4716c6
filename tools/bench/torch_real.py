"""Times the programs of torch_programs.py eagerly and wrapped, in turns, and compares results.

Name programs to run only those. Each row has milliseconds a call, the speed-up, what the first call
took in eager calls, and peak memory against eager's.
"""

import functools
import gc
import random
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch_programs import DEVICE, PROGRAMS, Program, Wrap
from torch_timing import errors

from launcher.torch import parallelize, temporary_bytes

_COMPARED_CALLS = 5
_SETTLING_SECONDS = 1.5
_TIMED_SECONDS = 2.0
_TURN_SECONDS = 0.04


def _seed(number: int) -> None:
    random.seed(number)
    torch.manual_seed(number)


def _seconds(program: Program, calls: range) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for call in calls:
        program(call)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _held_bytes() -> int:
    return int(torch.cuda.memory_allocated()) + temporary_bytes(DEVICE)


def _start(build: Callable[[Wrap], Program], wrap: Wrap) -> tuple[Program, list[Any], int]:
    """Also gives its first results, and the most memory that it takes once it has settled."""
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    before_bytes = _held_bytes()
    _seed(0)
    program = build(wrap)
    results = [torch.as_tensor(program(call)).cpu() for call in range(_COMPARED_CALLS)]
    deadline, call = time.perf_counter() + _SETTLING_SECONDS, 1000
    while time.perf_counter() < deadline:
        _seconds(program, range(call, call := call + 1))
    torch.cuda.reset_peak_memory_stats()
    _seconds(program, range(_COMPARED_CALLS))
    peak_bytes = torch.cuda.max_memory_allocated() + temporary_bytes(DEVICE)
    return program, results, peak_bytes - before_bytes


def _first_call_s(build: Callable[[Wrap], Program], wrap: Wrap) -> float:
    return statistics.median(_seconds(build(wrap), range(1)) for _ in range(3))


def measure(build: Callable[[Wrap], Program]) -> float:
    wraps: tuple[Wrap, Wrap] = (lambda function: function, parallelize)
    (plain, wanted, plain_bytes), (fast, got, fast_bytes) = (_start(build, it) for it in wraps)
    errors.check(got, wanted, 5e-3)
    spent, done, count = [0.0, 0.0], _COMPARED_CALLS, 1
    while sum(spent) < _TIMED_SECONDS:
        for way, program in enumerate((plain, fast)):
            spent[way] += _seconds(program, range(done, done + count))
        done += count
        count = max(1, round(_TURN_SECONDS * (done - _COMPARED_CALLS) / spent[0]))
    eager_ms, our_ms = (1e3 * seconds / (done - _COMPARED_CALLS) for seconds in spent)
    eager_first_s, our_first_s = map(functools.partial(_first_call_s, build), wraps)
    print(
        f"{build.__name__:22}{eager_ms:8.2f}{our_ms:10.2f}{eager_ms / our_ms:9.2f}x"
        f"{our_first_s / eager_first_s:11.2f}x{fast_bytes / plain_bytes:8.2f}x",
        flush=True,
    )
    return eager_ms / our_ms


def main() -> int:
    known = {build.__name__: build for build in PROGRAMS}
    if not set(sys.argv[1:]) <= set(known) or DEVICE != "cuda":
        sys.exit(f"{__doc__}\nIt needs a GPU, and names among: {', '.join(known)}")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'':22}{'eager':>8}{'launcher':>10}{'speed-up':>10}{'first call':>12}{'memory':>9}")
    gains = [errors.attempt(measure, known[name]) for name in sys.argv[1:] or known]
    if not errors.count:
        print(f"geometric mean {statistics.geometric_mean(gains):.2f}x, least {min(gains):.2f}x")
    return int(errors.count > 0)


if __name__ == "__main__":
    sys.exit(main())
