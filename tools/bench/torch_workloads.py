"""The models that the PyTorch benchmarks share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn


def make_towers(count: int, depth: int = 64, width: int = 256) -> tuple[list[nn.Module], Tensor]:
    def tower() -> nn.Module:
        layers = ((nn.Linear(width, width), nn.Tanh()) for _ in range(depth))
        return nn.Sequential(*(module for layer in layers for module in layer))

    return [tower().cuda() for _ in range(count)], torch.randn(32, width, device="cuda")


def all_of(towers: Sequence[nn.Module]) -> Callable[[Tensor], list[Tensor]]:
    return lambda x: [tower(x) for tower in towers]


def gradients(towers: Sequence[nn.Module]) -> list[Tensor]:
    return [p.grad.clone() for tower in towers for p in tower.parameters() if p.grad is not None]


def train(towers: Sequence[nn.Module], forward: Callable[[], list[Tensor]]) -> None:
    for tower in towers:
        tower.zero_grad()
    loss: Any = sum(y.square().mean() for y in forward())
    loss.backward()


def make_lstm() -> tuple[Callable[[Tensor], Tensor], Tensor, list[Tensor]]:
    """A hand-written cell over 100 steps, its input, and its weights."""
    w_ih, w_hh = (torch.randn(512, 2048, device="cuda") * 0.04 for _ in range(2))
    bias = torch.randn(2048, device="cuda")

    def run(xs: Tensor) -> Tensor:
        h = c = torch.zeros(32, 512, device="cuda")
        for x in xs:
            i, f, g, o = (torch.addmm(bias, h, w_hh) + x @ w_ih).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return h

    return run, torch.randn(100, 32, 512, device="cuda"), [w_ih, w_hh, bias]
