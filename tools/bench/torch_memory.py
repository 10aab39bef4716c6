"""The cases of torch_bench.py that measure memory alone."""

import copy
import random
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_timing import Case, graphed, others_mib, peak_mib, report, settle, times_ms
from torch_workloads import all_of, make_towers, train

from launcher.torch import parallelize, temporary_bytes


def training_memory(count: int) -> Case:
    towers, x = make_towers(count)
    model = nn.ModuleList(towers)
    own = [x, *model.parameters()]

    def step(x: Tensor) -> None:
        train(towers, lambda: all_of(towers)(x))

    yield
    before_mib = others_mib(own)
    graph_mib = peak_mib(graphed(lambda: step(x))) - before_mib
    model.zero_grad()
    before_mib, fast = others_mib(own), parallelize(step)
    step(x)
    settle(lambda: fast(x), fast, x)
    our_mib = peak_mib(lambda: fast(x)) - before_mib
    report(f"{count} towers, training, peak MiB", our_mib, "one-stream graph", graph_mib, 1 / 1.5)


def steady_memory() -> Case:
    yield
    model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(4))).cuda()
    fast, held = parallelize(model), []
    for calls in (200, 10_000):
        for _ in range(calls):
            fast(torch.randn(32, 256, device="cuda")).sum().backward()
        held.append((torch.cuda.memory_allocated() + temporary_bytes("cuda")) / 2**20)
    report("MiB after 10,000 more calls", held[1], "after 200", held[0], 1)


def live_memory() -> Case:
    yield
    model = nn.Sequential(*(it for _ in range(8) for it in (nn.Linear(256, 256), nn.Tanh()))).cuda()

    def accumulate(batches: Tensor) -> None:
        model.zero_grad()
        for batch in batches:
            model(batch).square().mean().backward()

    def most_mib(function: Callable[[Tensor], None], batches: Tensor, calls: int) -> float:
        torch.cuda.reset_peak_memory_stats()
        times_ms(lambda: function(batches), 0, calls)
        return float(torch.cuda.max_memory_allocated() + temporary_bytes("cuda")) / 2**20

    for count, rows in ((1, 8192), (16, 8192), (16, 64)):
        batches, peaks = torch.randn(count, rows, 256, device="cuda"), []
        for function in (accumulate, parallelize(accumulate, mode="live")):
            model.zero_grad()
            before_mib = others_mib([]) - torch.cuda.memory_reserved() / 2**20
            before_mib += torch.cuda.memory_allocated() / 2**20
            peaks.append(most_mib(function, batches, 30) - before_mib)
        report(f"live, {count} batches of {rows}, peak MiB", peaks[1], "eager", peaks[0], 1 / 1.25)
    fast, batches = parallelize(accumulate, mode="live"), torch.randn(1, 64, 256, device="cuda")
    early, late = (most_mib(fast, batches, calls) for calls in (500, 10_000))
    report("live, MiB in 10,000 more calls", late, "in the first 500", early, 0.999)


@torch.no_grad()
def many_lengths() -> Case:
    yield
    layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, norm_first=True)
    model = nn.Sequential(*(copy.deepcopy(layer) for _ in range(3))).cuda().eval()
    x, peaks = torch.randn(1000, 8, 256, device="cuda"), []
    lengths = random.Random(0).sample(range(1, 1001), 1000)
    for function in (model, parallelize(model)):
        others_mib([])
        torch.cuda.reset_peak_memory_stats()
        for length in lengths * 3:
            function(x[:length])
        peaks.append((torch.cuda.max_memory_allocated() + temporary_bytes("cuda")) / 2**20)
    report("1,000 lengths, peak MiB", peaks[1], "eager", peaks[0], 1 / 1.5)
