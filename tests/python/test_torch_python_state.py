"""Python state that a function reaches indirectly, or that its backward pass changes."""

import collections
import contextvars
import dataclasses
import functools
import os
import random
import sys
import types
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from launcher.torch import parallelize

GAIN = 1


class Bank:
    def __init__(self):
        self.gain = 1

    def __len__(self):
        return self.gain

    def __mul__(self, x):
        return self.gain * x


class Layer(nn.Module):
    gain = 1


class Scaled:
    def __init__(self, x):
        self.value = x * GAIN


@dataclasses.dataclass
class Batch:
    value: torch.Tensor

    def __post_init__(self):
        self.value = self.value * GAIN


@dataclasses.dataclass
class Progress:
    gain: float = 2
    step: int = 0


class Pair(collections.namedtuple("Pair", "a b")):
    def apply(self, x):
        return x * GAIN


class Options(dict):
    pass


def set_attribute(holder, gain):
    holder.gain = gain


def set_item(holder, gain):
    holder["gain"] = gain


def set_global(_, gain):
    globals()["GAIN"] = gain


def by_attribute(holder, x):
    return x * holder.gain


def by_item(holder, x):
    return x * holder["gain"]


def by_import(_, x):
    from launcher_test_settings import gain

    return x * gain


def new_module():
    module = sys.modules["launcher_test_settings"] = types.ModuleType("launcher_test_settings")
    module.__file__ = __file__
    return module


class Slotted:
    __slots__ = ("gain",)


class Doubling:
    gain = 2


class Computed(Bank):
    @property
    def scale(self):
        return super().__len__()


def with_default(x, gain=1):
    return x * gain


def set_default(_, gain):
    with_default.__defaults__ = (gain,)


def set_class(holder, gain):
    holder.__class__ = (Bank, Doubling)[gain - 1]


# How to make a holder, how a function uses it, and how it is changed.
ROUTES = {
    "__len__": (Bank, lambda bank, x: x * len(bank), set_attribute),
    "__mul__": (Bank, lambda bank, x: bank * x, set_attribute),
    "__init__": (object, lambda _, x: Scaled(x).value, set_global),
    "__post_init__": (object, lambda _, x: Batch(x).value, set_global),
    "namedtuple": (lambda: Pair(1, 2), lambda pair, x: pair.apply(x), set_global),
    "tensor's attribute": (lambda: torch.ones(1), by_attribute, set_attribute),
    "function's attribute": (lambda: lambda: None, by_attribute, set_attribute),
    "wrapper's attribute": (lambda: parallelize(abs), by_attribute, set_attribute),
    "dict's attribute": (Options, by_attribute, set_attribute),
    "asdict": (Progress, lambda fields, x: x * dataclasses.asdict(fields)["gain"], set_attribute),
    "UserDict": (collections.UserDict, by_item, set_item),
    "ChainMap": (collections.ChainMap, by_item, set_item),
    "lru_cache": (
        lambda: functools.lru_cache(lambda: Bank()),
        lambda get, x: x * get().gain,
        lambda get, gain: set_attribute(get(), gain),
    ),
    "import": (new_module, by_import, set_attribute),
    "slots": (Slotted, by_attribute, set_attribute),
    "namespace": (types.SimpleNamespace, by_attribute, set_attribute),
    "property and super": (Computed, lambda it, x: x * it.scale, set_attribute),
    "vars": (Bank, lambda bank, x: x * vars(bank)["gain"], set_attribute),
    "default argument": (object, lambda _, x: with_default(x), set_default),
    "class": (Bank, lambda it, x: x * getattr(type(it), "gain", 1), set_class),
    "partial": (
        lambda: functools.partial(with_default, gain=1),
        lambda function, x: function(x),
        lambda function, gain: function.keywords.update(gain=gain),
    ),
    "weak reference": (
        lambda: [bank := Layer(), weakref.ref(bank)],
        lambda pair, x: x * pair[1]().gain,
        lambda pair, gain: set_attribute(pair[0], gain),
    ),
    "context variable": (
        lambda: contextvars.ContextVar("gain"),
        lambda variable, x: x * variable.get(),
        lambda variable, gain: variable.set(gain),
    ),
    "order": (
        lambda: collections.OrderedDict({1: 1, 2: 2}),
        lambda layers, x: x * [*layers][-1],
        lambda layers, gain: layers.move_to_end(gain),
    ),
    "set": (set, lambda it, x: x * max(it), lambda it, gain: it.add(gain)),
    "nested list": (
        lambda: [[0]],
        lambda it, x: x * sum(map(sum, it)),
        lambda it, gain: it[0].__setitem__(0, gain),
    ),
    "environment": (
        object,
        lambda _, x: x * int(os.getenv("LAUNCHER_TEST_GAIN")),
        lambda _, gain: os.environ.update(LAUNCHER_TEST_GAIN=str(gain)),
    ),
    "setting": (
        object,
        lambda _, x: x * (1 + torch.backends.cudnn.benchmark),
        lambda _, gain: setattr(torch.backends.cudnn, "benchmark", gain == 2),
    ),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_change_is_noticed_by_any_route(route, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    make, use, change = ROUTES[route]
    holder = make()
    fast = parallelize(lambda x: use(holder, x))
    for gain in (1, 1, 1, 2, 2, 2):
        change(holder, gain)
        assert fast(torch.ones(())).item() == gain
    assert fast.stats.replayed >= 3, fast.describe(torch.ones(()))


def test_the_other_fields_of_a_dataclass_may_change():
    progress = Progress()
    fast = parallelize(lambda x: x * progress.gain if isinstance(progress, Progress) else x)
    for progress.step in range(4):
        assert fast(torch.ones(())).item() == 2
    assert fast.stats.replayed == 3


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState])
def test_a_generator_of_the_functions_own_is_not_frozen(make):
    ours, theirs = make(0), make(0)
    fast = parallelize(lambda x: x * ours.random())
    for _ in range(4):
        assert_close(fast(torch.ones(())), torch.ones(()) * theirs.random())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no torch.jit.script")
def test_a_scripted_module_follows_eval():
    model = torch.jit.script(nn.Dropout(1.0))
    fast = parallelize(model)
    assert [fast(torch.ones(())).item() for _ in range(2)] == [0, 0]
    model.eval()
    assert fast(torch.ones(())).item() == 1


@pytest.mark.parametrize("counts_forward", [False, True])
def test_a_backward_pass_with_state_runs_once_a_call(counts_forward):
    events, last, counts = [], None, collections.Counter(passes=100)

    class Ramp(torch.autograd.Function):
        passes = 0

        @staticmethod
        def forward(_, x):
            if counts_forward:
                events.append("forward")
            return x * 1

        @staticmethod
        def backward(_, grad):
            nonlocal last
            events.append(last)
            counts["passes"] += 1
            Ramp.passes += 1
            last = Ramp.passes
            return grad * Ramp.passes

    fast, x = parallelize(lambda x: Ramp.apply(x)), torch.ones((), requires_grad=True)
    assert [torch.autograd.grad(fast(x), x)[0].item() for _ in range(3)] == [1, 2, 3]
    assert [event for event in events if event != "forward"] == [None, 1, 2]
    assert counts["passes"] == 103


def test_constructors_and_comparisons_do_not_make_a_counter_matter():
    class Base:
        def __init__(self):
            self.step = 0
            self.activation = getattr(nn, "tanh".title())() if self.step == 0 else None

        def __eq__(self, other):
            return vars(self) == vars(other)

        def loss(self, x):
            return self.activation(x)

    class Trainer(Base):
        def loss(self, x):
            return super().loss(x) * isinstance(self, Base)

    trainer = Trainer()
    fast = parallelize(trainer.loss)
    for trainer.step in range(4):
        assert fast(torch.zeros(())).item() == 0
    assert fast.stats.replayed == 3


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_packed_lengths_are_not_frozen(device, kind):
    model, x = kind(3, 3).to(device), torch.randn(4, 3, 3, device=device)
    fast = parallelize(model)
    for lengths in ([4, 3, 1], [4, 3, 1], [4, 2, 2]):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths)
        assert_close(fast(packed)[1], model(packed)[1])


def test_a_hook_that_keeps_a_gradient_runs_once_a_call():
    kept = []

    @parallelize
    def fast(x):
        (hidden := x * 2).register_hook(kept.append)
        return hidden.square()

    for value in (1.0, 2.0, 3.0):
        fast(torch.tensor(value, requires_grad=True)).backward()
    assert [grad.item() for grad in kept] == [4, 8, 12]


def test_what_a_first_call_caches_is_watched():
    get = functools.lru_cache(lambda: Bank())
    fast = parallelize(lambda x: x * get().gain)
    assert [fast(torch.ones(())).item() for _ in range(3)] == [1, 1, 1]
    get().gain = 2
    assert fast(torch.ones(())).item() == 2


@pytest.mark.parametrize("unscales", [False, True])
def test_a_grad_scaler(device, unscales):
    def train(wrap):
        torch.manual_seed(0)
        model, scaler = nn.Linear(4, 4).to(device), torch.amp.GradScaler(device, growth_interval=3)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        @wrap
        def step(x):
            scaler.scale(model(x).square().mean()).backward()
            if unscales:
                scaler.unscale_(optimizer)

        for _ in range(8):
            optimizer.zero_grad()
            step(torch.randn(2, 4, device=device))
            scaler.step(optimizer)
            scaler.update()
        return model.weight, step

    (ours, fast), (theirs, _) = train(parallelize), train(lambda function: function)
    assert_close(ours, theirs)
    assert (fast.stats.replayed == 0) == unscales


def test_check_allows_a_write_to_a_parameter_before_a_step():
    weight = torch.ones((), requires_grad=True)
    optimizer = torch.optim.SGD([weight], 1.0)

    @parallelize(check=True)
    def step():
        weight.detach().clamp_(min=-1)
        optimizer.zero_grad()
        (weight * 1).backward()
        optimizer.step()

    for _ in range(5):
        step()
    assert weight.item() == -2
    assert step.stats.replayed


def test_check_lets_a_function_catch_its_own_error():
    @parallelize(check=True)
    def look_up(table, index):
        try:
            return table[index] * 2
        except IndexError:
            return table[:1] - 1

    for index, wanted in [(1, 2), (1, 2), (2, 4), (9, -1), (1, 2)]:
        assert look_up(torch.arange(3.0), torch.tensor([index])).item() == wanted
    assert (look_up.stats.recorded, look_up.stats.replayed) == (1, 3)
