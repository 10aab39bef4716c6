"""One rank of the DistributedDataParallel test: ddp_rank.py BACKEND RANK RANKS STORE"""

import copy
import faulthandler
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel
from torch_support import Towers, assert_same_state, twins

from launcher.torch import parallelize

faulthandler.dump_traceback_later(45, repeat=True)  # A rank that hangs says where.
backend, rank, ranks, store = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
device = "cuda" if backend == "nccl" else "cpu"
dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=ranks)


def train(model, shared, forward):
    """Gives, for the last step, the order of the reductions and of the end of the backward pass."""
    events, optimizer = [], torch.optim.SGD(model.parameters(), lr=0.1)

    def reduce(_, bucket):
        events.append("reduction")
        return default_hooks.allreduce_hook(None, bucket)

    shared.register_comm_hook(None, reduce)
    torch.manual_seed(1 + rank)
    for _ in range(6):
        x = torch.randn(4, 16, device=device, requires_grad=True)
        x.register_hook(lambda _: events.append("end"))
        events.clear()
        optimizer.zero_grad()
        forward(x).square().mean().backward()
        optimizer.step()
    return events


for is_outside in (False, True):
    torch.manual_seed(0)
    fast, plain = twins(Towers(), device, mode="replay")
    model = copy.deepcopy(plain) if is_outside else fast
    ours, theirs = (DistributedDataParallel(it, bucket_cap_mb=0.001) for it in (model, plain))
    fast = parallelize(ours, mode="replay") if is_outside else fast
    events = train(model, ours, fast if is_outside else ours)
    assert events == train(plain, theirs, theirs) and events.index("end") > 2
    assert_same_state(model, plain)
    assert fast.stats.live == 6


@parallelize
def total(x):
    y = x * 2
    dist.all_reduce(y)
    return y


for value in range(4):
    assert total(torch.full((1,), float(value), device=device)).item() == 2 * value * ranks
# A thread of gloo's needs the GIL to drop the last tensor, and aborts if Python is exiting by then.
time.sleep(0.5)
dist.destroy_process_group()
