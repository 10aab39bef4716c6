"""Models and comparisons that the PyTorch tests share."""

import copy

import torch
from torch import nn
from torch.testing import assert_close

from launcher.torch import parallelize


class Towers(nn.Module):
    def __init__(self, count=3, depth=3, width=16, extra=nn.Identity):
        super().__init__()
        self.towers = nn.ModuleList(
            nn.Sequential(
                *(m for _ in range(depth) for m in (nn.Linear(width, width), extra(), nn.Tanh()))
            )
            for _ in range(count)
        )

    def forward(self, x):
        return sum(tower(x) for tower in self.towers)


def twins(model, device, **options):
    """The model, parallelized, and a plain copy of it."""
    model = model.to(device)
    return parallelize(model, **options), copy.deepcopy(model)


def assert_same_state(model, reference, **tolerance):
    assert_close(model.state_dict(), reference.state_dict(), **tolerance)
    assert_close(
        [p.grad for p in model.parameters()], [p.grad for p in reference.parameters()], **tolerance
    )


def assert_as_eager(function, make_arguments, calls=4, **options):
    """Calls both ways on fresh arguments, with one seed, and requires that some were replayed."""
    fast = parallelize(function, **options)
    for seed in range(calls):
        torch.manual_seed(seed)
        ours = make_arguments()
        got = fast(*ours)
        torch.manual_seed(seed)
        theirs = make_arguments()
        assert_close(got, function(*theirs))
        assert_close(ours, theirs)
    assert fast.stats.replayed >= calls - 2
    return fast
