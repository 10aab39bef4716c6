"""The cases of torch_bench.py that compare with torch.compile."""

import functools
import time
from collections.abc import Callable
from typing import Any

import torch
from torch_timing import (
    Case,
    errors,
    in_turns_ms,
    median_ms,
    queued_in_turns_ms,
    report,
    settle,
    settled_ms,
)
from torch_workloads import all_of, gradients, make_lstm, make_towers, train

from launcher.torch import parallelize
from launcher.torch.backend import compile_graph

# A graph of torch.compile's cannot be asked whether auto has settled.
_SETTLING_SECONDS = 1.5


def first_calls_ms(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    median_ms(work, 3, 1)
    return (time.perf_counter() - start) * 1e3


def warmed_ms(work: Callable[[], Any]) -> float:
    deadline = time.perf_counter() + _SETTLING_SECONDS
    while time.perf_counter() < deadline:
        median_ms(work, 0, 1)
    return median_ms(work, 100)


def _doing_nothing(graph: Any, example_inputs: Any) -> Callable[..., Any]:
    results = graph(*example_inputs)
    return lambda *_: results


def compiled() -> Case:
    towers, x = make_towers(2)
    with torch.no_grad():
        wanted = all_of(towers)(x)
    # Dynamo keeps its results by code, so each way has a function of its own.
    ways = [
        functools.partial(
            torch.compile(lambda x: [t(x) for t in towers], backend=compile_graph), x
        ),
        functools.partial(
            torch.compile(lambda x: [t(x) for t in towers], mode="reduce-overhead"), x
        ),
    ]
    with torch.no_grad():
        ready_ms = [first_calls_ms(way) for way in ways]
    report("torch.compile, ready", ready_ms[0], "reduce-overhead", ready_ms[1], 3)
    for way in ways:
        first_calls_ms(functools.partial(train, towers, way))
    yield
    with torch.no_grad():
        ours, theirs = warmed_ms(ways[0]), median_ms(ways[1], 20)
        for way in ways:
            errors.check(way(), wanted, 1e-5)
        fast = parallelize(all_of(towers))
        direct = settled_ms(fast, x)
        floor = torch.compile(lambda x: [t(x) for t in towers], backend=_doing_nothing)
        floor_ms = median_ms(lambda: floor(x))
        queued = queued_in_turns_ms([ways[0], lambda: fast(x)])
    report("torch.compile, forward", ours, "reduce-overhead", theirs, 1)
    report("", ours, "parallelize", direct, 1 / 1.3)
    report("", ours, "Dynamo by itself", floor_ms, None)
    report("  the same, with no wait", queued[0], "parallelize", queued[1], 1 / 1.3)
    ours = warmed_ms(lambda: train(towers, ways[0]))
    ours_gave = gradients(towers)
    theirs = median_ms(lambda: train(towers, ways[1]), 5)
    errors.check(ours_gave, gradients(towers), 1e-3)
    report("torch.compile, training", ours, "reduce-overhead", theirs, 1)


@torch.no_grad()
def compiled_lstm() -> Case:
    run, xs, _ = make_lstm()
    wanted, theirs = run(xs), torch.compile(run, mode="reduce-overhead")
    their_ready_ms = first_calls_ms(lambda: theirs(xs))
    yield
    start, fast = time.perf_counter(), parallelize(run)
    settle(lambda: fast(xs), fast, xs)
    report(
        "lstm, ready", (time.perf_counter() - start) * 1e3, "reduce-overhead", their_ready_ms, 10
    )
    settled_ms(fast, xs)
    errors.check([fast(xs), theirs(xs)], [wanted] * 2, 1e-3)
    ours_ms, their_ms = in_turns_ms([lambda: fast(xs), lambda: theirs(xs)], 10, 11)
    report("lstm", ours_ms, "reduce-overhead", their_ms, 1)
