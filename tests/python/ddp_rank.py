"""One rank of the DistributedDataParallel test: ddp_rank.py BACKEND RANK RANKS STORE"""

import faulthandler
import sys
import time

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch_support import Towers, assert_same_state, twins

from launcher.torch import EagerFallbackWarning, parallelize

faulthandler.dump_traceback_later(15, repeat=True)  # A rank that hangs says where.
backend, rank, ranks, store = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
device = "cuda" if backend == "nccl" else "cpu"
dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=ranks)

torch.manual_seed(0)
fast, plain = twins(Towers(), device)
models = [DistributedDataParallel(model) for model in (fast, plain)]
optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models]
torch.manual_seed(1 + rank)
for _ in range(6):
    x = torch.randn(4, 16, device=device)
    for model, optimizer in zip(models, optimizers, strict=True):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    assert_same_state(fast, plain)
assert fast.stats.replayed >= 4


@parallelize
def total(x):
    y = x * 2
    dist.all_reduce(y)
    return y


with pytest.warns(EagerFallbackWarning, match="not an ATen operator"):
    for value in range(3):
        assert total(torch.full((1,), float(value), device=device)).item() == 2 * value * ranks
# A thread of gloo's needs the GIL to drop the last tensor, and aborts if Python is exiting by then.
time.sleep(0.5)
dist.destroy_process_group()
