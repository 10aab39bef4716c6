"""Inside a call whose Python has to run, the calls that can be proved are replayed."""

import gc
import itertools
import random
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_support import Towers, assert_same_runs

from launcher.torch import parallelize


def noisy(function):
    """It cannot be replayed whole."""
    return lambda *args: function(*args) * random.Random(0).random()


@pytest.mark.parametrize("check", [False, True])
def test_a_module_is_replayed_forward_and_backward(device, mode, check):
    def program(wrap):
        model = Towers().to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            loss = noisy(model)(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        while True:
            yield step(torch.randn(4, 16, device=device)), list(model.parameters())

    fast = assert_same_runs(program, calls=10, mode=mode, check=check)
    assert fast.stats.replayed == 0 and fast.stats.parts >= 5


def chain(x):
    for _ in range(8):
        x = x.sin() * 2
    return x


def test_a_plain_function_is_replayed_and_described(device):
    def program(wrap):
        function = wrap(lambda x: chain(x) * random.Random(0).random())
        while True:
            yield function(torch.randn(5, device=device))

    fast = assert_same_runs(program, calls=10)
    assert fast.stats.parts == 6
    assert "chain has been replayed 6 times" in fast.describe(torch.randn(5, device=device))


def test_the_search_goes_down_past_what_cannot_be_proved(device, capsys):
    class Talkative(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = Towers(), Towers()

        def forward(self, x):
            x = self.first(x)
            print("between")
            return self.second(x)

    def program(wrap):
        model = Talkative().to(device)
        function = wrap(lambda x: model(x * random.Random(0).random()))
        while True:
            yield function(torch.randn(4, 16, device=device))

    fast = assert_same_runs(program, calls=12, mode="replay")
    assert capsys.readouterr().out == "between\n" * 24
    report = fast.describe(torch.randn(4, 16, device=device))
    assert "Towers has been replayed" in report and "Talkative runs live" in report


@pytest.mark.parametrize("change", ["hook", "weight", "method", "training", "error"])
def test_a_part_notices_a_change(device, change):
    def program(wrap):
        model, seen = Towers(extra=nn.Dropout).to(device).eval(), []
        function = wrap(noisy(model))
        for i in itertools.count():
            layer = model.towers[1][0]
            if i == 7 and change == "hook":
                layer.register_forward_hook(lambda *_: seen.append(len(seen)))
            if i == 7 and change == "weight":
                layer.weight = nn.Parameter(torch.randn_like(layer.weight))
            if i == 7 and change == "method":
                layer.forward = torch.neg
            model.train(i >= 7 and change == "training")
            x = torch.randn(4, 15 if (i, change) == (7, "error") else 16, device=device)
            try:
                yield function(x), list(seen)
            except RuntimeError as error:
                yield str(error)[:20]

    assert assert_same_runs(program, calls=14, mode="replay").stats.parts >= 3


def test_a_steady_part_is_replayed_when_the_whole_never_recurs(device):
    def program(wrap):
        model = Towers().to(device)
        function = wrap(lambda x, rest: model(x).sum() + rest.sum())
        for length in itertools.count(1):
            yield function(torch.randn(4, 16, device=device), torch.randn(length, device=device))

    assert assert_same_runs(program, calls=16, mode="replay").stats.parts >= 6


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_part_under_checkpointing_gives_eagers_gradients(device, is_reentrant):
    def program(wrap):
        model = Towers(extra=nn.Dropout).to(device)
        function = wrap(noisy(lambda x: checkpoint(model, x, use_reentrant=is_reentrant)))
        while True:
            x = torch.randn(4, 16, device=device, requires_grad=True)
            function(x).sum().backward()
            yield x.grad, model.towers[0][0].weight.grad

    assert assert_same_runs(program, calls=10, mode="replay").stats.live == 10


def test_the_live_mode_replays_no_part(device):
    fast = parallelize(noisy(Towers().to(device)), mode="live")
    for _ in range(8):
        fast(torch.randn(4, 16, device=device))
    assert fast.stats.parts == 0


def test_parts_go_with_their_wrapper():
    model = Towers()
    fast, reference = parallelize(noisy(model), mode="replay"), weakref.ref(model)
    for _ in range(8):
        fast(torch.randn(4, 16))
    assert fast.stats.parts
    del fast, model
    gc.collect()
    assert reference() is None


def test_many_lengths_are_all_replayed(device):
    def program(wrap):
        model = wrap(Towers(count=1, depth=2).to(device))
        for length in itertools.cycle(range(1, 151)):
            with torch.no_grad():
                yield model(torch.randn(length, 16, device=device))

    stats = assert_same_runs(program, calls=750).stats
    assert stats.recorded > 128 and stats.replayed > 128


def test_a_steady_length_after_many_odd_ones_is_replayed_at_once(device):
    fast = parallelize(Towers().to(device))
    for length in [*range(10, 300), *[4] * 4]:
        fast(torch.randn(length, 16, device=device))
    assert fast.stats.replayed == 2


def test_a_steady_length_ends_a_spell_of_eager_calls():
    fast, x = parallelize(noisy(Towers())), torch.randn(4, 16)
    for length in range(10, 1000):
        fast(torch.randn(length, 16))
        if fast.stats.eager:
            break
    else:
        pytest.skip("live calls never measured slower than eager ones here")
    for _ in range(5):
        fast(x)
    assert fast.stats.parts
