"""Times the programs of torch_programs.py in turns: eagerly, wrapped, and under
torch.compile(mode="reduce-overhead") in the wrapper's place.

Name programs to run only those. Each row has eager's milliseconds a call; our speed-up, what our
first call took in eager calls, and our peak memory against eager's; and torch.compile's speed-up
and the seconds that its first 20 calls took. It is given up after a minute.
"""

import argparse
import functools
import gc
import random
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch_processes import in_processes
from torch_programs import DEVICE, PROGRAMS, Program, Wrap
from torch_timing import errors

from launcher.torch import parallelize, temporary_bytes

Build = Callable[[Wrap], Program]

_BUILDS = {build.__name__: build for build in PROGRAMS}
_COMPARED_CALLS = 5
_COMPILING_CALLS = 20
_MOST_COMPILING_SECONDS = 60
_SETTLING_SECONDS = 2.0
_TIMED_SECONDS = 2.0
_TURN_SECONDS = 0.04


class _TooSlow(BaseException):
    """Dynamo would catch an Exception."""


def _seconds(program: Program, calls: range) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for call in calls:
        program(call)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _start(build: Build, wrap: Wrap) -> tuple[Program, list[Any]]:
    random.seed(0)
    torch.manual_seed(0)
    program = build(wrap)
    return program, [torch.as_tensor(program(call)).cpu() for call in range(_COMPARED_CALLS)]


def _settle(program: Program, seconds: float) -> None:
    deadline, call = time.perf_counter() + seconds, 1000
    while time.perf_counter() < deadline:
        _seconds(program, range(call, call := call + 1))


def _start_weighed(build: Build, wrap: Wrap, settling_s: float) -> tuple[Program, list[Any], int]:
    """Also gives the most memory that it takes once it has settled."""
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    before_bytes = torch.cuda.memory_allocated() + temporary_bytes(DEVICE)
    program, results = _start(build, wrap)
    _settle(program, settling_s)
    torch.cuda.reset_peak_memory_stats()
    _seconds(program, range(_COMPARED_CALLS))
    peak_bytes = torch.cuda.max_memory_allocated() + temporary_bytes(DEVICE)
    return program, results, peak_bytes - before_bytes


def _compile(build: Build) -> tuple[Program | None, str]:
    """Also gives the seconds that it took, or why there is no program."""

    def give_up(*_: object) -> NoReturn:
        raise _TooSlow

    inner = build(functools.partial(torch.compile, mode="reduce-overhead"))

    def program(call: int) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return inner(call)

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_MOST_COMPILING_SECONDS)
    try:
        return program, f"{_seconds(program, range(2000, 2000 + _COMPILING_CALLS)):.0f}"
    except _TooSlow:
        return None, "too slow"
    except Exception as error:
        return None, type(error).__name__
    finally:
        signal.alarm(0)


def _in_turns_ms(programs: list[Program]) -> list[float]:
    spent, done, count = [0.0] * len(programs), 0, 1
    while sum(spent) < _TIMED_SECONDS:
        for way, program in enumerate(programs):
            spent[way] += _seconds(program, range(done, done + count))
        done += count
        count = max(1, round(_TURN_SECONDS * done / spent[0]))
    return [1e3 * seconds / done for seconds in spent]


def _as_it_is(function: Any) -> Any:
    return function


def _measure(settling_s: float, name: str) -> Iterator[tuple[float, float | None] | None]:
    build = _BUILDS[name]
    plain, wanted, plain_bytes = _start_weighed(build, _as_it_is, 0)
    _start(build, parallelize)  # What only a process's first wrapper costs is not timed.
    unused = [(build(_as_it_is), build(parallelize)) for _ in range(3)]
    compiled, verdict = _compile(build)
    yield None
    first_call = statistics.median(
        _seconds(ours, range(1)) / _seconds(eager, range(1)) for eager, ours in unused
    )
    fast, got, fast_bytes = _start_weighed(build, parallelize, settling_s)
    errors.check(got, wanted, 5e-3)
    eager_ms, our_ms = _in_turns_ms([plain, fast])
    gain, their_gain = eager_ms / our_ms, None
    if compiled:
        _settle(compiled, _SETTLING_SECONDS)
        again_ms, their_ms = _in_turns_ms([plain, compiled])
        their_gain = again_ms / their_ms
    print(
        f"{name:22}{eager_ms:8.2f}{gain:9.2f}x{first_call:11.2f}x{fast_bytes / plain_bytes:8.2f}x"
        f"{f'{their_gain:.2f}x' if their_gain else '':>10}  {verdict}",
        flush=True,
    )
    yield gain, their_gain


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(_BUILDS), help=", ".join(_BUILDS))
    parser.add_argument(
        "--settle", type=float, default=_SETTLING_SECONDS, help="seconds of our untimed calls"
    )
    arguments = parser.parse_args()
    names = arguments.names
    if not set(names) <= set(_BUILDS) or DEVICE != "cuda":
        parser.error(f"it needs a GPU, and names among: {', '.join(_BUILDS)}")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'':22}   eager  launcher  first call   memory   compile  after s", flush=True)
    found = in_processes(functools.partial(_measure, arguments.settle), names)
    for way, column in zip(("launcher", "torch.compile"), zip(*found, strict=True), strict=False):
        if gains := [gain for gain in column if gain]:
            mean = statistics.geometric_mean(gains)
            print(
                f"{way}: {mean:.2f}x as a geometric mean of {len(gains)}, least {min(gains):.2f}x"
            )
    return int(len(found) != len(names))


if __name__ == "__main__":
    sys.exit(main())
