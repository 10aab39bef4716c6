"""A replay makes the changes that the call's Python would have made."""

import collections
import dataclasses
import itertools
import types
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_support import assert_as_eager, assert_same_runs

from launcher.torch import parallelize

pytestmark = pytest.mark.parametrize("check", [False, True])


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.register_buffer("mean", torch.zeros(3))
        self.hidden, self.calls, self.log, self.table = None, 0, [], {}

    def forward(self, x):
        y = self.layer(x)
        self.mean = 0.9 * self.mean + 0.1 * y.detach()
        self.hidden = y.detach() if self.hidden is None else self.hidden + y.detach()
        self.last = y
        self.calls += 1
        self.log.append((y.sum().item(), y.detach()))
        self.table["y"] = y.detach() * 2
        return y + self.hidden + self.mean


def test_attributes_buffers_counters_and_logs(device, check):
    def program(wrap):
        model = Stateful().to(device)
        fast = wrap(model)
        for i in itertools.count():
            if i == 9:
                model.hidden, model.calls = torch.ones(3, device=device), 100
                model.log.clear()
            y = fast(torch.randn(3, device=device))
            (y.sum() + model.last.sum()).backward()
            log = [[torch.tensor(number), tensor] for number, tensor in model.log]
            yield y, model.mean, model.calls, log, model.table["y"], model.layer.weight.grad

    assert assert_same_runs(program, calls=14, check=check).stats.replayed >= 6


def test_variables_of_an_enclosing_function(device, check):
    def program(wrap):
        total, count = torch.zeros(3, device=device), 0

        @wrap
        def add(x):
            nonlocal total, count
            total = total + x
            count += 2
            return total * 2

        while True:
            yield add(torch.randn(3, device=device)), total, count

    assert assert_same_runs(program, calls=10, check=check).stats.replayed >= 6


@pytest.mark.parametrize("peek", ["counter", "log", "stored"])
def test_state_that_is_looked_at_later_is_not_skipped(check, peek):
    def program(wrap):
        state = Stateful()
        state.last = torch.zeros(3)

        @wrap
        def function(x, peeks):
            if peeks:
                x = x + (state.calls if peek == "counter" else 0)
                x = x + (len(state.log) if peek == "log" else 0)
                x = x + (state.last if peek == "stored" else 0)
            state.calls += 1
            state.log.append(x * 2)
            state.last = x * 3
            return x + 1

        for i in itertools.count():
            yield function(torch.randn(3), i > 6), state.calls, list(state.log), state.last

    assert assert_same_runs(program, calls=16, check=check).stats.replayed >= 3


def test_a_tensor_that_the_caller_replaces_counts_as_an_argument(device, check):
    def program(wrap):
        holder = Stateful()
        function = wrap(lambda: holder.hidden * 2)
        while True:
            holder.hidden = torch.randn(3, device=device)
            yield function()

    assert assert_same_runs(program, calls=12, check=check).stats.replayed >= 7


class Layer:
    keys = None


class Cache:
    def __init__(self):
        self.layers, self.length = [], 0

    def update(self, index, new):
        if index == len(self.layers):
            self.layers.append(Layer())
            self.layers[-1].cache = weakref.ref(self)
        layer = self.layers[index]
        layer.keys = new if layer.keys is None else torch.cat([layer.keys, new])
        return layer.keys


@pytest.mark.parametrize("is_given", [False, True])
def test_a_cache_is_taken_changed_and_returned(device, check, is_given):
    def step(x, cache):
        cache = cache or Cache()
        for index in range(2):
            x = cache.update(index, x * 2).sum(0, keepdim=True)
        cache.length += 1
        return x, cache

    def program(wrap):
        fast = wrap(step)
        while True:
            cache = Cache() if is_given else None
            for _ in range(3):
                y, returned = fast(torch.randn(1, 4, device=device), cache)
                assert cache is None or returned is cache
                cache = returned
                assert all(layer.cache() is cache for layer in cache.layers)
                yield y, cache.length, [layer.keys for layer in cache.layers]

    assert assert_same_runs(program, calls=24, check=check).stats.replayed >= 12


def test_containers_among_the_arguments_are_changed_as_in_eager(device, check):
    def function(table, items, queue):
        table["sum"] = table.pop("a") + table["b"]
        table["b"] = table.pop("b")
        items.reverse()
        items.append(table)
        queue.append(items[0] * 2)
        return items

    def program(wrap):
        fast = wrap(function)
        while True:
            a, b = torch.randn(2, 3, device=device).unbind()
            table, items, queue = {"a": a, "b": b}, [a, b], collections.deque([a], 1)
            assert fast(table, items, queue) is items and items[2] is table and items[0] is b
            yield list(table), list(table.values()), list(queue)

    assert assert_same_runs(program, check=check).stats.replayed == 5


@dataclasses.dataclass
class Pair:
    first: list
    second: list


def test_a_result_keeps_its_sharing_and_its_cycles(check):
    def function(x):
        items = [x * 2, types.NoneType]
        items.append(items)
        return Pair(items, items), x.max(0)

    fast = parallelize(function, check=check)
    for value in range(3):
        pair, top = fast(torch.full((2,), value))
        assert pair.first is pair.second is pair.first[2]
        assert pair.first[0].tolist() == [2 * value] * 2 and top.values == value
    assert fast.stats.replayed == 2


def test_values_that_decide_a_branch_are_checked_on_each_call(device, check):
    def program(wrap):
        function = wrap(lambda x, n: x[: n.item()] * 2 if (x > 0).all() else -x)
        for i in itertools.count():
            x = torch.rand(4, device=device) + (1 if i % 3 else -2)
            yield function(x, torch.tensor(1 + i // 12, device=device))

    assert assert_same_runs(program, calls=24, check=check).stats.replayed >= 10


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x[1:], x.t()[0], (x * 2).view(-1)[2:]),
        lambda x: torch.fft.ifft(torch.fft.fft(x).conj() * 2j),
        lambda x: (torch.complex(x, x + 1).conj(), torch.complex(x, x).conj().imag),
    ],
)
def test_views_of_arguments_and_complex_tensors(device, check, function):
    assert_as_eager(function, lambda: (torch.randn(4, 4, device=device),), check=check)


@pytest.mark.parametrize("guards_an_index", [False, True])
def test_a_value_that_has_long_been_the_same_may_change(device, check, guards_an_index):
    table = torch.randn(9, 4, device=device)

    def look_up(ids):
        if (ids > 8).any():
            return table * 0
        return table[ids if guards_an_index else torch.arange(3, device=device)] * ids[:, None]

    fast = parallelize(look_up, mode="replay", check=check)
    for last in [*range(8), 10**9, 2, 3, 4, 10**9, 10**9, 5]:
        ids = torch.tensor([0, 1, last], device=device)
        assert_close(fast(ids), look_up(ids))
    assert fast.stats.replayed >= 10
