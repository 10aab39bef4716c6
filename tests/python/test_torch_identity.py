"""What arguments and results are beyond their items: attributes, identities, views and lives."""

import collections
import dataclasses
import enum
import itertools
import weakref

import pytest
import torch
from torch import nn
from torch_support import assert_same_runs

from launcher.torch import parallelize


class Pair(collections.namedtuple("Pair", "first second")):
    pass


@dataclasses.dataclass
class Options(dict):
    size: int = 1


@dataclasses.dataclass(eq=False)
class Token:
    size: int = 1


class Thing:
    gain = 2


@pytest.mark.parametrize("make", [lambda: collections.OrderedDict(a=1, b=2), lambda: Pair(1, 2)])
def test_a_containers_attributes_are_part_of_it(device, make):
    def function(x, given):
        made = make()
        made.extra = x * given.gain
        return made

    def program(wrap):
        fast = wrap(function)
        for call in itertools.count():
            given = make()
            given.gain = 1 + call // 4
            yield fast(torch.ones(2, device=device), given).extra

    assert assert_same_runs(program, 12).stats.replayed > 0


def test_a_dataclass_may_be_a_dict(device):
    def program(wrap):
        fast = wrap(lambda x, options: x * options["gain"])
        for call in itertools.count():
            options = Options()
            options["gain"] = call
            yield fast(torch.ones(2, device=device), options)

    assert_same_runs(program)


@pytest.mark.parametrize("make", [Token, lambda: {"size": 1}])
@pytest.mark.parametrize("comes_first", [False, True])
def test_equal_arguments_can_be_told_apart(device, make, comes_first):
    special = make()

    def program(wrap):
        fast = wrap(lambda x, a, b: x * (1 + (a is special) + 2 * (a is b)))
        for call in itertools.count():
            a = special if (call < 4) == comes_first else make()
            yield fast(torch.ones(2, device=device), a, a if call >= 8 else make())

    assert assert_same_runs(program, 12).stats.replayed > 0


def test_a_list_in_an_argument_is_replaced_by_an_equal_one(device):
    def reset(x, state):
        state["log"] = []
        return x * 2

    fast = parallelize(reset)
    for _ in range(4):
        state = {"log": (old := [])}
        fast(torch.ones(2, device=device), state)
        assert state["log"] is not old


def test_an_enums_attributes_may_change(device):
    def program(wrap):
        member = enum.Enum("Level", "LOW").LOW
        fast = wrap(lambda x, level: (x * level.gain, level))
        for call in itertools.count():
            member.gain = call // 4
            y, level = fast(torch.ones(2, device=device), member)
            yield y, level is member

    assert assert_same_runs(program, 8).stats.replayed > 0


def test_objects_end_when_they_would(device):
    class Resource(Thing):
        def __del__(self):
            ended.append(True)

    ended, things, x = [], [Thing()], torch.ones(2, device=device)
    uses = parallelize(lambda x, it: x * it.gain)
    uses(x, Resource())
    assert ended
    watched = weakref.ref(things[0])
    asks = parallelize(lambda x: x * (watched() is None))
    assert not any(asks(x).any() for _ in range(4))
    things.clear()
    assert asks(x).all()


def test_results_are_views_where_eagers_are(device):
    def halves(x):
        y = x * 2
        return y, y[1:]

    def program(wrap):
        fast = wrap(lambda x, function: function(x))
        while True:
            x, scale = torch.ones(3, device=device), torch.ones(2, device=device).requires_grad_()
            whole, part = fast(x, halves)
            part.mul_(scale)
            is_view = fast(x, detached)._is_view()
            fast(x, tail).mul_(scale)
            yield whole.requires_grad, is_view, x.requires_grad

    def detached(x):
        return x.detach()

    def tail(x):
        return x[1:]

    assert_same_runs(program, 8)


@pytest.mark.parametrize("forward_is_cast", [False, True])
def test_autocast_rounds_gradients_as_in_eager(device, forward_is_cast):
    def program(wrap):
        layer = nn.Linear(16, 16, device=device)
        fast = wrap(lambda x: layer(layer(layer(x).tanh()).tanh()))
        while True:
            layer.zero_grad()
            with torch.autocast(layer.weight.device.type, torch.bfloat16, forward_is_cast):
                loss = fast(torch.randn(4, 16, device=device)).float().square().sum()
            with torch.autocast(layer.weight.device.type, torch.bfloat16, not forward_is_cast):
                loss.backward()
            yield layer.weight.grad

    assert_same_runs(program, fusion="off")


def test_batched_gradients_pass_through_dropout(device):
    def program(wrap):
        fast = wrap(nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.3)).to(device))
        while True:
            x = torch.randn(3, device=device, requires_grad=True)
            y = [fast(x) for _ in range(3)][-1]
            yield torch.autograd.grad(y, x, torch.eye(3, device=device), is_grads_batched=True)

    assert assert_same_runs(program, 2).stats.replayed > 0


def test_a_wrapped_sequence_can_be_edited():
    model = nn.Sequential(nn.ReLU(), nn.ReLU())
    fast = parallelize(model)
    fast[1] = nn.Tanh()
    del fast[0]
    assert [type(layer) for layer in model] == [nn.Tanh]
