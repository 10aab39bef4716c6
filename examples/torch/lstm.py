"""A hand-written LSTM cell: little width, so most of the gain is from replay and fusion."""

import torch
from compare import DEVICE, ON_GPU, compare
from torch import Tensor

import launcher.torch

steps, size = (100, 512) if ON_GPU else (8, 32)
w_ih, w_hh = torch.randn(2, size, 4 * size, device=DEVICE) * 0.04
bias = torch.randn(4 * size, device=DEVICE)


def lstm(xs: Tensor) -> Tensor:
    h = c = torch.zeros_like(xs[0])
    for x in xs:
        i, f, g, o = (torch.addmm(bias, h, w_hh) + x @ w_ih).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
    return h


compare(lstm, launcher.torch.parallelize(lstm), torch.randn(steps, 32, size, device=DEVICE))
