"""Ordinary optimizers are replayed, and give PyTorch's own values."""

import copy
import functools
import itertools
import sys

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW
from torch.testing import assert_close
from torch_support import Towers, assert_same_runs

from launcher.torch import parallelize

USUAL = {
    "Adam": Adam,
    "Adam with decay": functools.partial(Adam, weight_decay=0.1, betas=(0.3, 0.9)),
    "AdamW": AdamW,
    "SGD": SGD,
    "momentum": functools.partial(SGD, momentum=0.9, dampening=0.1, weight_decay=0.1),
    "Nesterov": functools.partial(SGD, momentum=0.9, nesterov=True, weight_decay=0.1),
}
UNUSUAL = {
    "amsgrad": functools.partial(Adam, amsgrad=True),
    "maximize": functools.partial(AdamW, maximize=True),
    "Nesterov alone": functools.partial(SGD, momentum=0.9, nesterov=True),
    "RMSprop": torch.optim.RMSprop,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("how", ["replay", "live"])
@pytest.mark.parametrize("name", [*USUAL, *UNUSUAL])
def test_a_step_is_pytorchs_to_the_bit(device, name, how, dtype):
    sizes = [(3, 5), (1,), (0,), (2500,), *[(2,)] * 90]
    start = [nn.Parameter(torch.randn(size, device=device, dtype=dtype)) for size in sizes]
    runs = []
    for wrap in (functools.partial(parallelize, mode=how), lambda function: function):
        torch.manual_seed(1)
        parameters = copy.deepcopy(start)
        groups = [{"params": parameters[:2], "lr": 0.5}, {"params": parameters[2:]}]
        optimizer = {**USUAL, **UNUSUAL}[name](groups, lr=0.01)
        step = wrap(optimizer.step)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        for index in range(8):
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter)
            step() if index else optimizer.step()
            optimizer._opt_called = True
            scheduler.step()
        runs.append((parameters, optimizer.state_dict()["state"], step))
    # PyTorch's own operators may be fused.
    assert_close(runs[0][:2], runs[1][:2], **({"rtol": 0, "atol": 0} if name in USUAL else {}))
    assert how == "live" or name in UNUSUAL or runs[0][2].stats.replayed >= 5


def training(device, wrap, make=AdamW, inside=lambda optimizer: None, set_to_none=True):
    model = Towers().to(device)
    average, optimizer = copy.deepcopy(model), make(model.parameters(), lr=0.01)

    @wrap
    def step(x):
        optimizer.zero_grad(set_to_none)
        loss = model(x).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        extra = inside(optimizer)
        optimizer.step()
        with torch.no_grad():
            for kept, new in zip(average.parameters(), model.parameters(), strict=True):
                kept.lerp_(new, 0.1)
        return loss.item(), extra

    def call():
        loss, extra = step(torch.randn(4, 16, device=device))
        steps = [float(state["step"]) for state in optimizer.state.values()]
        return torch.tensor(loss), extra, steps, list(average.parameters())

    return call, optimizer, model


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("set_to_none", [True, False])
def test_a_whole_step_with_clipping_an_average_and_a_cycle(device, set_to_none, check):
    def program(wrap):
        call, optimizer, _ = training(device, wrap, set_to_none=set_to_none)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=20)
        while True:
            yield call()
            scheduler.step()

    assert assert_same_runs(program, calls=10, check=check).stats.replayed >= 7


@pytest.mark.parametrize("change", ["load", "group", "freeze", "count", "decay", "tensor rate"])
def test_a_change_to_the_optimizer_is_noticed(device, change):
    def program(wrap):
        call, optimizer, model = training(device, wrap, functools.partial(Adam, foreach=None))
        first, group = next(model.parameters()), optimizer.param_groups[0]
        for i in itertools.count():
            if i == 2:
                saved = copy.deepcopy(optimizer.state_dict())
            if i == 5 and change == "load":
                optimizer.load_state_dict(saved)
            if i == 5 and change == "group":
                optimizer.add_param_group({"params": [group["params"].pop()], "lr": 0.1})
            if change == "freeze":
                first.requires_grad_(i not in (5, 6))
            if i == 5 and change == "count":
                optimizer.state[first]["step"].zero_()
            if i == 5 and change == "decay":
                group["weight_decay"] = 0.5
            if i == 5 and change == "tensor rate":
                group["lr"], group["foreach"] = torch.tensor(0.05), False
            yield call()

    assert assert_same_runs(program, calls=12).stats.replayed >= 3


def test_a_step_that_uses_its_count_sees_it_advance(device):
    def count(optimizer):
        return [state["step"] + 0 for state in optimizer.state.values()]

    def program(wrap):
        call, *_ = training(device, wrap, inside=count)
        while True:
            yield call()

    assert_same_runs(program, calls=8)


def test_a_rate_that_is_set_for_one_step_and_put_back(device):
    def program(wrap):
        weight = nn.Parameter(torch.ones(3, device=device))
        optimizer = SGD([weight], lr=1.0)

        @wrap
        def step():
            weight.grad = torch.ones_like(weight)
            optimizer.param_groups[0]["lr"] = 0.25
            optimizer.step()
            optimizer.param_groups[0]["lr"] = 1.0

        while True:
            yield step(), weight

    assert_same_runs(program)


def test_a_step_count_that_parameters_share(device):
    def program(wrap):
        weights = [torch.ones(3, device=device, requires_grad=True) for _ in range(3)]
        optimizer = Adam(weights, lr=0.1, foreach=False)

        def step(x):
            optimizer.zero_grad()
            sum((weight * x).square().sum() for weight in weights).backward()
            optimizer.step()

        fast, x = wrap(step), torch.ones(3, device=device)
        step(x)
        for weight in weights:
            optimizer.state[weight]["step"] = optimizer.state[weights[0]]["step"]
        while True:
            yield fast(x), weights

    assert_same_runs(program)


def test_an_update_function_that_the_user_has_replaced(device, monkeypatch):
    module, calls = sys.modules[Adam.__module__], []
    stock = module.adam
    monkeypatch.setattr(module, "adam", lambda *a, **k: calls.append(stock(*a, **k)))
    weight = torch.ones(3, device=device, requires_grad=True)
    optimizer = Adam([weight])
    fast = parallelize(lambda x: ((weight * x).sum().backward(), optimizer.step()))
    for _ in range(6):
        fast(torch.ones(3, device=device))
    assert len(calls) == 6


def test_a_step_replays_after_torch_compile_has_wrapped_the_optimizers(device):
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    parameter = nn.Parameter(torch.ones(3, device=device))
    parameter.grad = torch.ones_like(parameter)
    step = parallelize(AdamW([parameter]).step, mode="serial")
    for _ in range(6):
        step()
    assert step.stats.replayed > 0
