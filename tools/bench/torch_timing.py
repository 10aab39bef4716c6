"""The timing and the baselines that torch_bench.py uses."""

import gc
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from launcher.torch import temporary_bytes

Work = Callable[[], Any]
# Enough calls for mode="auto" to have tried every way.
SETTLING_CALLS = 60


def median_ms(work: Work, warm_ups: int = 3, runs: int = 21) -> float:
    """The wall time of one call, from an idle GPU to an idle GPU."""
    took = []
    for _ in range(warm_ups + runs):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        took.append(time.perf_counter() - start)
    return statistics.median(took[warm_ups:]) * 1e3


def graphed(work: Work) -> Work:
    """`work` as a CUDA graph."""
    for _ in range(2):
        work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def on_streams(calls: Sequence[Work], streams: Sequence[torch.cuda.Stream]) -> list[Any]:
    """One stream for each call, placed by hand."""
    origin = torch.cuda.current_stream()
    results = []
    for stream in streams[: len(calls)]:
        stream.wait_stream(origin)
    for call, stream in zip(calls, streams, strict=False):
        with torch.cuda.stream(stream):
            results.append(call())
    for stream in streams[: len(calls)]:
        origin.wait_stream(stream)
    return results


def start_counting_memory() -> None:
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


def peak_mib() -> float:
    """PyTorch's peak since start_counting_memory(), and what the launcher holds beside it."""
    return (torch.cuda.max_memory_allocated() + temporary_bytes("cuda")) / 2**20


def report(case: str, ours: float, baseline: str, theirs: float, target: float | None) -> None:
    """`target` is the least speed-up over the baseline that counts as met."""
    speedup = theirs / ours
    verdict = "" if target is None else f"{'met' if speedup >= target else 'MISSED'} ({target:.2f})"
    print(f"{case:34}{ours:9.3f}  {baseline:22}{theirs:9.3f}{speedup:7.2f}x  {verdict}", flush=True)
