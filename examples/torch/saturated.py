"""Matmuls that each fill the GPU. Running them at once gains nothing."""

import torch
from compare import DEVICE, ON_GPU, compare
from torch import Tensor

import launcher.torch

size = 6_144 if ON_GPU else 64
x, w1, w2 = torch.rand(3, size, size, device=DEVICE)


def multiply(x: Tensor) -> tuple[Tensor, Tensor]:
    return x @ w1, x @ w2


compare(multiply, launcher.torch.parallelize(multiply), x)
