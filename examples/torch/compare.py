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
    """Checks the values, then prints both times and how the launcher ran it."""
    ours = median_ms(fast, *args, calls=60 if ON_GPU else 6)
    torch.testing.assert_close(fast(*args), plain(*args))
    print(f"eager {median_ms(plain, *args, calls=6):.2f} ms, launcher {ours:.2f} ms on {DEVICE}")
    print(fast.explain(*args))
