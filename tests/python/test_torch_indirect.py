"""State that a call reaches with no instruction of its own: through descriptors, caches, hashes."""

import contextvars
import functools
import random
import sys
import types
import weakref

import pytest
import torch
from torch import nn
from torch_support import assert_same_runs

from launcher.torch import parallelize


@pytest.fixture
def options(device):
    return {"mode": "serial" if device == "cpu" else "replay", "calls": 14}


def cached_property(table):
    class Owner:
        @property
        @functools.cache  # noqa: B019
        def settings(self):
            return table

    owner = Owner()
    return lambda: owner.settings.scale


def cached_item(table):
    class Owner:
        @functools.cache  # noqa: B019
        def __getitem__(self, key):
            return table

    owner = Owner()
    return lambda: owner[0].scale


def mapped_cache(table):
    find = functools.cache(lambda key: table)
    return lambda: next(map(find, [0])).scale


def forwarded_attribute(table):
    class Proxy:
        __getattr__ = table.__getattribute__

    proxy = Proxy()
    return lambda: proxy.scale


def native_conversion(table):
    class Noise:
        __float__ = staticmethod(random.Random(0).random)

    noise = Noise()
    return lambda: float(noise)


@pytest.mark.parametrize(
    "make", [cached_property, cached_item, mapped_cache, forwarded_attribute, native_conversion]
)
def test_native_code_that_python_calls_by_itself(device, options, make):
    def program(wrap):
        table = types.SimpleNamespace(scale=1.0)
        scale = make(table)
        scale()
        fast = wrap(lambda x: x * scale())
        for call in range(100):
            table.scale = 1.0 + call // 6
            yield fast(torch.ones(2, device=device))

    assert_same_runs(program, **options)


def test_a_guard_never_fills_a_cache(device, options):
    def program(wrap):
        weight = torch.ones(3, 3, device=device, requires_grad=True)
        filled = []

        @functools.lru_cache(maxsize=1)
        def table(length):
            filled.append(torch.is_grad_enabled())
            return weight[:length] @ weight

        def function(x):
            with torch.no_grad():
                rows = table(len(x))
            return x + rows

        fast = wrap(function)
        for length in [2] * 5 + [3] * 5 + [2] * 5:
            y = fast(torch.ones(length, 3, device=device))
            yield y, y.requires_grad, list(filled)

    assert assert_same_runs(program, **options).stats.replayed > 0


class Sample:
    def __init__(self, x):
        self.x = x


@pytest.mark.parametrize("way", ["dictionary", "set", "cache"])
def test_an_argument_is_told_by_its_identity(device, options, way):
    def program(wrap):
        samples = [Sample(torch.ones(2, device=device)) for _ in range(14)]
        scales = weakref.WeakKeyDictionary({it: float(i) for i, it in enumerate(samples)})
        late = weakref.WeakSet(samples[9:])
        cached = functools.cache(lambda key: scales[key[0]])
        scale = {
            "dictionary": lambda it: scales[it],
            "set": lambda it: 2.0 if it in late else 1.0,
            "cache": lambda it: cached((it,)),
        }[way]
        fast = wrap(lambda it: it.x * scale(it))
        yield from map(fast, samples)

    assert_same_runs(program, **options)


class Stack(nn.Sequential):
    def __init__(self):
        super().__init__(*(layer for _ in range(4) for layer in (nn.Linear(4, 4), nn.Tanh())))

    def forward(self, x):
        return super().forward(x / 2)


@pytest.mark.parametrize("creates_graph", [False, True])
def test_gradients_after_numpy_has_refilled_an_argument(creates_graph):
    def program(wrap):
        model, staging = Stack(), torch.ones(2, 4).numpy()
        fast = wrap(model)
        for call in range(100):
            staging[:] = 1
            y = fast(torch.from_numpy(staging)).sum()
            staging[:] = -9
            if call < 5:
                yield y.backward()
            else:
                yield torch.autograd.grad(y, model[0].bias, create_graph=creates_graph)

    assert assert_same_runs(program, calls=8, mode="serial").stats.replayed > 0


def test_a_pass_to_the_input_after_it_was_added_to(device, options):
    def program(wrap):
        fast = wrap(Stack().to(device))
        for call in range(100):
            x = torch.ones(2, 4, device=device, requires_grad=True)
            hidden = x * 1
            hidden += fast(hidden)
            yield hidden.sum().backward() if call < 5 else torch.autograd.grad(hidden.sum(), x)

    assert assert_same_runs(program, **options).stats.replayed > 0


@pytest.mark.parametrize("register", ["register_hook", "register_post_accumulate_grad_hook"])
def test_the_hooks_of_parameters_fire_in_eagers_order(device, options, register):
    def program(wrap):
        model, order = Stack().to(device), []
        fast = wrap(model)
        for call in range(100):
            for name, parameter in model.named_parameters() if call == 4 else ():
                getattr(parameter, register)(lambda _, name=name: order.append(name))
            fast(torch.ones(2, 4, device=device)).sum().backward()
            yield list(order)

    assert_same_runs(program, **options)


def test_a_debugger_that_comes_later_sees_every_call(device, options):
    def program(wrap):
        fast, x, seen = wrap(Stack().to(device)), torch.ones(2, 4, device=device), []
        for call in range(100):
            if call >= 5:
                sys.settrace(lambda frame, *_: seen.append(frame.f_code.co_name))
            fast(x)
            sys.settrace(None)
            yield seen.count("forward")

    assert_same_runs(program, **options)


def test_a_copy_of_the_context_is_not_taken_for_a_constant(device, options):
    def program(wrap):
        fast = wrap(lambda x: x * len(contextvars.copy_context()))
        context, variable = contextvars.Context(), contextvars.ContextVar("variable")
        for call in range(100):
            if call == 5:
                context.run(variable.set, 1)
            yield context.run(fast, torch.ones(2, device=device))

    assert_same_runs(program, **options)


@pytest.mark.skipif(not hasattr(sys, "monitoring"), reason="this Python has no sys.monitoring")
def test_a_debugger_on_sys_monitoring_gets_no_replay(device):
    fast, x = parallelize(Stack().to(device), mode="serial"), torch.ones(2, 4, device=device)
    replays = [(fast(x), fast.stats.replayed)[1] for _ in range(3)]
    sys.monitoring.use_tool_id(sys.monitoring.DEBUGGER_ID, "a debugger")
    try:
        fast(x)
    finally:
        sys.monitoring.free_tool_id(sys.monitoring.DEBUGGER_ID)
    assert fast.stats.replayed == replays[-1] > 0
