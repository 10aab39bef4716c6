"""The cases of torch_bench.py that measure memory alone."""

import torch
from torch import Tensor, nn
from torch_timing import Case, graphed, others_mib, peak_mib, report, settle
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
