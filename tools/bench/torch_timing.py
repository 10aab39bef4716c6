"""The timing and the baselines that torch_bench.py uses."""

import gc
import statistics
import textwrap
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from launcher.torch import ParallelFunction, ParallelModule, temporary_bytes

#: It builds, records and compiles, then yields once, and only then takes times.
Case = Iterator[None]
Work = Callable[[], Any]
Fast = ParallelFunction[..., Any] | ParallelModule
_MAX_SETTLING_SECONDS = 8


class Errors:
    """Prints and counts what goes wrong, so that the other rows are still measured."""

    def __init__(self) -> None:
        self.count = 0

    def attempt(self, work: Callable[..., Any], *args: Any) -> Any:
        try:
            return work(*args)
        except Exception:
            traceback.print_exc()
            self.count += 1
            return []

    def check(self, got: Any, wanted: Any, tolerance: float) -> None:
        """Rounding errors follow a tensor's largest values, so `tolerance` is relative to those."""
        for ours, theirs in zip(tree_leaves(got), tree_leaves(wanted), strict=True):
            error, scale = (ours - theirs).abs().max().item(), theirs.abs().max().item()
            # Gradients that have vanished are left with few digits.
            if ours.shape != theirs.shape or not error <= tolerance * scale + 1e-12:
                print(f"Error: WRONG RESULT, off by {error:.3g} in values up to {scale:.3g}")
                self.count += 1
                return


errors = Errors()


def times_ms(work: Work, warm_ups: int, runs: int) -> list[tuple[float, float]]:
    """For each call from an idle GPU: the time until that is idle again, and until it returned."""
    took = []
    for _ in range(warm_ups + runs):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        returned = time.perf_counter()
        torch.cuda.synchronize()
        took.append(((time.perf_counter() - start) * 1e3, (returned - start) * 1e3))
    return took[warm_ups:]


def median_ms(work: Work, warm_ups: int = 3, runs: int = 21) -> float:
    return statistics.median(whole for whole, _ in times_ms(work, warm_ups, runs))


def in_turns_ms(ways: Sequence[Work], turns: int, runs: int) -> list[float]:
    """A median for each way. The host's speed drifts, so close rivals take turns."""
    medians = [[median_ms(way, 2, runs) for way in ways] for _ in range(turns)]
    return [statistics.median(column) for column in zip(*medians, strict=True)]


def queued_in_turns_ms(ways: Sequence[Work]) -> list[float]:
    """The same for calls that nothing waits for, so that each overlaps the one before it."""
    calls = range(20)
    batches = [lambda way=way: [way() for _ in calls] for way in ways]
    return [ms / len(calls) for ms in in_turns_ms(batches, 5, 3)]


def settle(work: Work, fast: Fast, *args: Any) -> None:
    """Repeats `work`, which calls `fast` with such arguments, until mode="auto" has chosen."""
    deadline = time.perf_counter() + _MAX_SETTLING_SECONDS
    while time.perf_counter() < deadline:
        times_ms(work, 0, 12)
        text = fast.describe(*args)
        assert "replayed whole" in text or "no recording" in text, text
        if 0 < text.count("last run") == text.count("the fastest measured"):
            return
    print("  auto has not settled")


def settled_ms(fast: Fast, *args: Any, work: Work | None = None) -> float:
    """Times calls under the mode that auto chooses, and prints what explains that time."""
    work = work or (lambda: fast(*args))
    settle(work, fast, *args)
    whole, host = map(statistics.median, zip(*times_ms(work, 3, 21), strict=True))
    print(textwrap.indent(fast.describe(*args), "    "))
    print(f"      a call: {whole * 1e3:.0f} us, of which {host * 1e3:.0f} until it returns")
    return float(whole)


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


def held_mib() -> float:
    """What PyTorch and the launcher hold once nothing is cached. A graph's pool stays reserved."""
    torch.cuda.synchronize()
    gc.collect()
    torch.cuda.empty_cache()
    time.sleep(0.005)  # The launcher frees on a thread of its own.
    return (torch.cuda.memory_reserved() + temporary_bytes("cuda")) / 2**20


def others_mib(own: Sequence[torch.Tensor]) -> float:
    """What is held apart from a case's own tensors, with no cuBLAS workspace left from before."""
    torch._C._cuda_clearCublasWorkspaces()
    return held_mib() - sum(tensor.nbytes for tensor in own) / 2**20


def peak_mib(work: Work) -> float:
    """The most that is held during calls of `work`, which is past recording and measuring."""
    held_mib()
    torch.cuda.reset_peak_memory_stats()
    times_ms(work, 0, 3)
    return (torch.cuda.max_memory_reserved() + temporary_bytes("cuda")) / 2**20


def report(case: str, ours: float, baseline: str, theirs: float, target: float | None) -> None:
    """`target` is the least speed-up over the baseline that counts as met."""
    speedup = theirs / ours
    verdict = "" if target is None else f"{'met' if speedup >= target else 'MISSED'} ({target:.2f})"
    print(f"{case:34}{ours:9.3f}  {baseline:22}{theirs:9.3f}{speedup:7.2f}x  {verdict}", flush=True)
