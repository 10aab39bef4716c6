"""launcher.torch against PyTorch's own ways, for whole calls from Python, with results checked.

    python tools/bench/torch_bench.py [CASE ...]

It needs a GPU; "vision" needs torchvision, and "bert" transformers. Each row gives our median in
milliseconds (or MiB), a baseline's from the same process, their ratio, and the target for that.
"""

import functools
import itertools
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.testing import assert_close
from torch_timing import (
    SETTLING_CALLS,
    graphed,
    median_ms,
    on_streams,
    peak_mib,
    report,
    start_counting_memory,
)

from launcher.torch import parallelize, temporary_bytes
from launcher.torch.backend import compile_graph


def make_towers(count: int) -> tuple[list[nn.Module], Tensor]:
    def tower() -> nn.Module:
        return nn.Sequential(*(m for _ in range(64) for m in (nn.Linear(256, 256), nn.Tanh())))

    return [tower().cuda() for _ in range(count)], torch.randn(32, 256, device="cuda")


def gradients(towers: list[nn.Module]) -> list[Any]:
    return [p.grad.clone() for tower in towers for p in tower.parameters() if p.grad is not None]


def train(towers: list[nn.Module], forward: Callable[[], list[Tensor]]) -> None:
    for tower in towers:
        tower.zero_grad()
    loss: Any = sum(y.square().mean() for y in forward())
    loss.backward()


def compare_with_graph(
    case: str, function: Callable[[Tensor], Any], x: Tensor, target: float
) -> None:
    """Time and memory against a one-stream CUDA graph. Our input is at a new address each call."""
    wanted = function(x)
    start_counting_memory()
    replay = graphed(lambda: function(x))
    graph_ms, graph_mib = median_ms(replay), peak_mib()
    del replay
    start_counting_memory()
    fast, inputs = parallelize(function), itertools.cycle([x, x.clone()])
    ours = median_ms(lambda: fast(next(inputs)), SETTLING_CALLS)
    our_mib = peak_mib()
    assert_close(fast(x), wanted, rtol=1e-3, atol=1e-3)
    assert fast.stats.eager == 0
    report(case, ours, "one-stream graph", graph_ms, target)
    report("  peak MiB", our_mib, "one-stream graph", graph_mib, 1 / 1.5)


def towers_case(count: int) -> None:
    towers, x = make_towers(count)
    streams = [torch.cuda.Stream() for _ in towers]

    def forward(x: Tensor) -> list[Tensor]:
        return [tower(x) for tower in towers]

    def by_hand() -> list[Tensor]:
        return on_streams([functools.partial(tower, x) for tower in towers], streams)

    with torch.no_grad():
        compare_with_graph(f"{count} towers, forward", forward, x, 1)
        fast, threads = parallelize(forward), parallelize(forward, mode="threads")
        ours, eager = median_ms(lambda: fast(x), SETTLING_CALLS), median_ms(lambda: forward(x))
        report(f"{count} towers, forward", ours, "eager", eager, None)
        report("", ours, "hand-placed graph", median_ms(graphed(by_hand)), 1 / 1.15)
        ours = median_ms(lambda: threads(x), 10)
        report('  mode="threads"', ours, "eager", eager, 3.5 if count == 8 else None)
        assert_close([fast(x), threads(x)], [forward(x)] * 2)

    def step(x: Tensor) -> None:
        train(towers, lambda: forward(x))

    eager = median_ms(lambda: step(x), 2, 5)
    wanted = gradients(towers)
    fast_step = parallelize(step)
    ours = median_ms(lambda: fast_step(x), SETTLING_CALLS)
    assert_close(gradients(towers), wanted)
    report(f"{count} towers, training", ours, "eager", eager, None)
    report(
        "", ours, "hand-placed graph", median_ms(graphed(lambda: train(towers, by_hand))), 1 / 1.2
    )
    print(fast_step.explain(x))


def branches() -> None:
    for count in (2, 8):
        towers_case(count)


def fork() -> None:
    towers, x = make_towers(2)
    fast = parallelize(towers[0])

    def forked() -> list[Tensor]:
        pending = fast.fork(x)
        other = towers[1](x)
        return [pending.result(), other]

    eager = median_ms(lambda: train(towers, lambda: [tower(x) for tower in towers]))
    wanted = gradients(towers)
    ours = median_ms(lambda: train(towers, forked), SETTLING_CALLS)
    assert_close(gradients(towers), wanted)
    report("2 towers, fork, training", ours, "eager", eager, 1.6)


@torch.no_grad()
def vision() -> None:
    from torchvision import models

    plain = {"aux_logits": False, "init_weights": False}
    for name, options, size, batches in (
        ("googlenet", plain, 224, {1: 1.5}),
        ("inception_v3", plain, 299, {1: 1.4}),
        ("squeezenet1_1", {}, 224, {1: 1 / 1.05, 64: 1 / 1.05}),
        ("resnet50", {}, 224, {1: 1 / 1.05, 64: 1 / 1.05}),
    ):
        model = models.get_model(name, **options).cuda().eval()
        for batch, target in batches.items():
            x = torch.randn(batch, 3, size, size, device="cuda")
            compare_with_graph(f"{name}, batch {batch}", model, x, target)


@torch.no_grad()
def bert() -> None:
    from transformers import BertConfig, BertModel

    encoder = BertModel(BertConfig()).encoder.cuda().eval()
    for batch in (1, 64):
        x = torch.randn(batch, 128, 768, device="cuda")
        compare_with_graph(f"BERT-base, batch {batch}", lambda x: encoder(x)[0], x, 1 / 1.05)


def tables() -> None:
    transitions = [torch.randn(32, 32, device="cuda", requires_grad=True) for _ in range(2)]

    def fill(scores: Tensor, transition: Tensor) -> Tensor:
        table = torch.zeros_like(scores)
        table[0] = scores[0]
        for t in range(1, len(scores)):
            table[t] = torch.logsumexp(table[t - 1, :, None] + transition, 0) + scores[t]
        return table[-1].logsumexp(0)

    def both(scores: Tensor) -> Tensor:
        return fill(scores, transitions[0]) + fill(scores, transitions[1])

    def sweep(function: Callable[[Tensor], Tensor], inputs: list[Tensor]) -> list[Any]:
        return [torch.autograd.grad(function(scores), transitions) for scores in inputs]

    inputs = [torch.randn(length, 32, device="cuda") for length in range(24, 56, 4)]
    fast = parallelize(both)
    ours = median_ms(lambda: sweep(fast, inputs), SETTLING_CALLS, 5)
    assert_close(sweep(fast, inputs), sweep(both, inputs))
    report("tables, 8 lengths", ours, "eager", median_ms(lambda: sweep(both, inputs), 1, 3), 5)

    inputs = [torch.randn(length, 32, device="cuda") for length in range(10, 70)]
    ours = median_ms(lambda: sweep(parallelize(both), inputs), 0, 1)
    report(
        "tables, 60 lengths once",
        ours,
        "eager",
        median_ms(lambda: sweep(both, inputs), 0, 1),
        1 / 1.1,
    )


@torch.no_grad()
def lstm() -> None:
    w_ih, w_hh = (torch.randn(512, 2048, device="cuda") * 0.04 for _ in range(2))
    bias = torch.randn(2048, device="cuda")

    def run(xs: Tensor) -> Tensor:
        h = c = torch.zeros(32, 512, device="cuda")
        for x in xs:
            i, f, g, o = (torch.addmm(bias, h, w_hh) + x @ w_ih).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return h

    compare_with_graph("lstm", run, torch.randn(100, 32, 512, device="cuda"), 1)


def copy_and_compute() -> None:
    b, d = (torch.randn(10000, 10000, device="cuda").half() for _ in range(2))
    pageable = b.cpu()

    def run(host: Tensor) -> tuple[Tensor, Tensor]:
        return host.to("cuda", non_blocking=True), b @ d

    fast = parallelize(run)
    ours = median_ms(lambda: fast(pageable), SETTLING_CALLS)
    assert_close(fast(pageable), run(pageable))
    report("copy-and-compute", ours, "eager", median_ms(lambda: run(pageable), 2, 7), 3.5)


def compiled() -> None:
    towers, x = make_towers(2)
    with torch.no_grad():
        wanted = [tower(x) for tower in towers]
    rows = []
    for options in ({"mode": "reduce-overhead"}, {"backend": compile_graph}):
        torch.compiler.reset()
        forward = functools.partial(torch.compile(lambda x: [t(x) for t in towers], **options), x)
        with torch.no_grad():
            start = time.perf_counter()
            median_ms(forward, 3, 1)
            ready_ms = (time.perf_counter() - start) * 1e3
            forward_ms = median_ms(forward, SETTLING_CALLS)
            assert_close(forward(), wanted)
        training_ms = median_ms(functools.partial(train, towers, forward), SETTLING_CALLS)
        rows.append((forward_ms, training_ms, ready_ms))
        print(f"  {options}: {rows[-1]}", flush=True)
    for case, theirs, ours, target in zip(
        ("forward", "training", "ready"), *rows, (1, 1, 3), strict=True
    ):
        report(f"torch.compile, {case}", ours, "reduce-overhead", theirs, target)


def steady_memory() -> None:
    model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(4))).cuda()
    fast, held = parallelize(model), []
    for calls in (200, 10_000):
        for _ in range(calls):
            fast(torch.randn(32, 256, device="cuda")).sum().backward()
        held.append((torch.cuda.memory_allocated() + temporary_bytes("cuda")) / 2**20)
    report("MiB after 10,000 more calls", held[1], "after 200", held[0], 1)


CASES = (branches, fork, vision, bert, tables, lstm, copy_and_compute, steady_memory, compiled)


def main(names: list[str]) -> int:
    known = {case.__name__: case for case in CASES}
    if not set(names) <= set(known) or not torch.cuda.is_available():
        print(f"needs a GPU, and cases among: {', '.join(known)}", file=sys.stderr)
        return 2
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    failed = False
    for name in names or known:
        try:
            known[name]()
        except Exception:
            traceback.print_exc()
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
