"""Two towers of small layers in a training step. Eager, they are bound by launching."""

import torch
from compare import DEVICE, ON_GPU, compare
from torch import Tensor, nn

import launcher.torch

depth = 64 if ON_GPU else 4
f1, f2 = (
    nn.Sequential(*(m for _ in range(depth) for m in (nn.Linear(256, 256), nn.Tanh()))).to(DEVICE)
    for _ in range(2)
)


def step(x: Tensor) -> Tensor:
    f1.zero_grad()
    f2.zero_grad()
    loss: Tensor = (f1(x) - f2(x)).square().mean()
    torch.autograd.backward(loss)
    return loss.detach()


compare(step, launcher.torch.parallelize(step), torch.randn(32, 256, device=DEVICE))
