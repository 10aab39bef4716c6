"""What the examples share. They use the GPU if there is one, and small sizes if not."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from launcher.torch import ParallelFunction

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"


def median_ms(function: Callable[..., Any], *args: Any, calls: int) -> float:
    """Of the last few calls: the earlier ones record, and try each way to run."""
    took = []
    for _ in range(calls):
        start = time.perf_counter()
        function(*args)
        if ON_GPU:
            torch.cuda.synchronize()
        took.append(time.perf_counter() - start)
    return statistics.median(took[-5:]) * 1e3


def compare(plain: Callable[..., Any], fast: ParallelFunction[..., Any], *args: Any) -> None:
    """Says whether the work overlaps, checks the values, and prints both times."""
    print(fast.explain(*args))
    ours = median_ms(fast, *args, calls=100 if ON_GPU else 6)
    torch.testing.assert_close(fast(*args), plain(*args), rtol=1e-3, atol=1e-3)
    print(f"eager {median_ms(plain, *args, calls=6):.2f} ms, launcher {ours:.2f} ms on {DEVICE}")
