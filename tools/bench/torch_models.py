"""Times common models at small batch sizes: parallelize() against the best that can be had by hand,
which is Inductor's kernels in one CUDA graph.

Name models to run only those. Each gets a process, so that all compile at once, with empty caches;
then they are timed one at a time. Times are microseconds for a whole call from an idle GPU.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch_processes import in_processes
from torch_small_models import MODELS
from torch_timing import errors, graphed, in_turns_ms, settle

from launcher.torch import parallelize

_TOLERANCE = 3e-2


def _seconds(work: Any) -> float:
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _measure(name: str) -> Iterator[float | None]:
    plain, own, compiled = (
        MODELS[name](prepare) for prepare in (lambda it: it, lambda it: it, torch.compile)
    )
    wanted, fused = plain(), parallelize(own, mode="replay", fusion="on")
    errors.check(fused(), wanted, _TOLERANCE)
    our_s = _seconds(lambda: [fused() for _ in range(3)])
    for _ in range(3):
        wanted = plain()
    errors.check(fused(), plain(), _TOLERANCE)
    their_s = _seconds(compiled)
    yield None
    fast = parallelize(own)
    our_s += _seconds(lambda: settle(fast, fast))
    ours, theirs, captured = in_turns_ms([fast, graphed(compiled), graphed(plain)], 5, 15)
    times = f"{ours * 1e3:9.0f}{theirs * 1e3:10.0f}{theirs / ours:9.2f}x{captured * 1e3:9.0f}"
    print(f"{name:20}{times}{our_s:10.1f}{their_s:10.1f}", flush=True)
    yield theirs / ours


def main() -> int:
    names = sys.argv[1:] or list(MODELS)
    if not set(names) <= set(MODELS) or not torch.cuda.is_available():
        sys.exit(f"{__doc__}\nIt needs a GPU, and names among: {', '.join(MODELS)}")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'':20} launcher  Inductor  speed-up  a graph settled s compile s", flush=True)
    found = in_processes(_measure, names)
    if found:
        print(f"geometric mean {statistics.geometric_mean(found):.2f}x, least {min(found):.2f}x")
    return int(len(found) != len(names))


if __name__ == "__main__":
    sys.exit(main())
