"""The cases of torch_bench.py that compare code as people write it with its tuned form."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_timing import (
    Case,
    errors,
    graphed,
    in_turns_ms,
    queued_in_turns_ms,
    report,
    settle,
    times_ms,
)

from launcher.torch import parallelize
from launcher.torch.backend import compile_graph


def _training(**options: Any) -> tuple[Callable[[], Tensor], Any]:
    torch.manual_seed(0)
    model = nn.Sequential(*(it for _ in range(4) for it in (nn.Linear(256, 256), nn.ReLU()))).cuda()
    x, labels = torch.randn(64, 256, device="cuda"), torch.randint(256, (64,), device="cuda")
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    optimizer._warned_capturable_if_run_uncaptured = True

    def step() -> Tensor:
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(x), labels)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return parallelize(step), torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10_000)


def plain_optimizer() -> Case:
    rate = torch.tensor(1e-4, device="cuda")
    ways = [_training(lr=1e-4), _training(lr=rate, fused=True, capturable=True)]
    got, wanted = ([step() for _ in range(8)] for step, _ in ways)
    errors.check(got, wanted, 1e-4)
    yield
    calls = [lambda way=way: (way[0](), way[1].step()) for way in ways]
    for call, (step, _) in zip(calls, ways, strict=True):
        settle(call, step)  # type: ignore[arg-type]
    plain, tuned = in_turns_ms(calls, 7, 21)
    report("a step with plain AdamW", plain, "fused and capturable", tuned, 1 / 1.3)


def gpt2() -> Case:
    """As transformers ships it, on 32 tokens."""
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("cuda"):
        model, ids = GPT2LMHeadModel(GPT2Config()).eval(), torch.randint(1000, (1, 32))
    fast, compiled = parallelize(model), torch.compile(model, backend=compile_graph)
    ways = [torch.no_grad()(functools.partial(it, ids)) for it in (fast, compiled, model)]
    for way in ways[:2] * 3:
        errors.check(way().logits, ways[2]().logits, 1e-4)
    yield
    with torch.no_grad():
        settle(ways[0], fast, ids)
    times_ms(ways[1], 0, 1000)
    ours, backend, by_hand = in_turns_ms([*ways[:2], graphed(ways[2])], 5, 15)
    report("GPT-2, forward", ours, "one-stream graph", by_hand, 1)
    report('  backend="launcher"', backend, "parallelize", ours, 1 / 1.3)
    ours, backend = queued_in_turns_ms(ways[:2])
    report("  the same, with no wait", backend, "parallelize", ours, 1 / 1.3)
