"""An upload from pageable memory beside a matmul. Workers stage it through pinned slices."""

import torch
from compare import DEVICE, ON_GPU, compare
from torch import Tensor

import launcher.torch

size = 10_000 if ON_GPU else 64
b, d = torch.randn(2, size, size, device=DEVICE, dtype=torch.float16)


def upload_and_multiply(batch: Tensor) -> tuple[Tensor, Tensor]:
    return batch.to(DEVICE), b @ d


batch = torch.randn(size, size, dtype=torch.float16)
compare(upload_and_multiply, launcher.torch.parallelize(upload_and_multiply), batch)
