"""Pointwise work on large chunks. Memory bandwidth is the limit, so only fusion can help."""

import torch
from compare import DEVICE, ON_GPU, compare
from torch import Tensor

import launcher.torch

p = torch.randn(256, 256, device=DEVICE)


def scale_twice(x: Tensor) -> list[Tensor]:
    return [(chunk * p) * p for chunk in x.chunk(10)]


x = torch.randn(10_000 if ON_GPU else 10, 256, 256, device=DEVICE)
compare(scale_twice, launcher.torch.parallelize(scale_twice), x)
