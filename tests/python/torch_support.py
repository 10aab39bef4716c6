"""Models and comparisons that the PyTorch tests share."""

import copy
import itertools
import re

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


def assert_same_runs(program, calls=6, **options):
    """Runs `program(wrap)` with and without the launcher, and gives the wrapper that it made.

    The program is a generator, of all that a user can see.
    """
    wrappers, runs = [], []

    def wrap(function):
        wrappers.append(parallelize(function, **options))
        return wrappers[-1]

    for way in (wrap, lambda function: function):
        torch.manual_seed(0)
        runs.append([snapshot(seen) for seen in itertools.islice(program(way), calls)])
    assert_same(*runs)
    return wrappers[0]


def snapshot(value):
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return [snapshot(item) for item in value] if isinstance(value, list | tuple) else value


def assert_same(got, wanted):
    if isinstance(wanted, list):
        assert isinstance(got, list) and len(got) == len(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, torch.Tensor):
        tolerance = {"rtol": 1e-4, "atol": 1e-4} if wanted.dtype == torch.float32 else {}
        assert_close(got, wanted, equal_nan=True, **tolerance)
    else:
        assert got == wanted


def outcome(action):
    """What it gives, or the kind of error that it raises."""
    try:
        return action()
    except (RuntimeError, IndexError) as error:
        return type(error).__name__


def queued(fast, *args):
    """How many operators the last live call put off, and how many of those were in stretches."""
    found = re.search(r"(\d+) operators were queued, (\d+) of them", fast.describe(*args))
    return int(found[1]), int(found[2])


def tasks_of(fast, *args):
    """How many there are without fusion and with it, and whether the last run was fused."""
    text = fast.describe(*args)
    counts = (int(re.search(rf"(\d+) {what}", text)[1]) for what in ("operators", "tasks if"))
    return *counts, bool(re.search(r"last run: \w+, fused", text))
