"""Changes that advance no version, between a replayed call and its backward pass."""

import pytest
import torch
from test_torch_indirect import Stack
from torch import nn
from torch_support import assert_same_runs

from launcher.torch import parallelize


@pytest.fixture
def options(device):
    return {"mode": "serial" if device == "cpu" else "replay", "calls": 14}


def through_data(layer):
    return lambda: layer.weight.data.mul_(1.5)


def through_an_earlier_alias(layer):
    row = layer.weight.data[0]
    return lambda: row.add_(0.25)


def through_a_flat_buffer(layer):
    flat = layer.weight.detach().flatten().clone()
    layer.weight.data = flat.view_as(layer.weight)
    return lambda: flat.mul_(1.5)


def through_a_tied_tensor(layer):
    other = layer.weight.detach().clone()
    layer.weight.data = other.data
    return lambda: other.mul_(1.5)


def through_the_storage(layer):
    return lambda: layer.weight.untyped_storage().__setitem__(3, 62)


def through_set(layer):
    alias = layer.weight.new_empty(0).set_(layer.weight.detach())
    return lambda: alias.mul_(1.5)


def through_an_unsafe_chunk(layer):
    return lambda: layer.weight.detach().unsafe_chunk(2)[0].mul_(1.5)


def through_a_replay(layer):
    def shrink():
        layer.weight.data.mul_(0.9).add_(0.1).tanh_()

    fast = parallelize(shrink, mode="serial")
    return lambda: fast() if layer.is_wrapped else shrink()


def through_a_fused_optimizer(layer):
    optimizer = torch.optim.SGD([layer.weight], lr=0.5, fused=True)

    def step():
        layer.weight.grad = torch.ones_like(layer.weight)
        optimizer.step()

    return step


@pytest.mark.parametrize(
    "way",
    [
        through_data,
        through_an_earlier_alias,
        through_a_flat_buffer,
        through_a_tied_tensor,
        through_the_storage,
        through_set,
        through_an_unsafe_chunk,
        through_a_replay,
        through_a_fused_optimizer,
    ],
)
@pytest.mark.parametrize("creates_graph", [False, True])
def test_a_weight_that_changes_unseen_before_the_backward_pass(device, options, way, creates_graph):
    def program(wrap):
        model = Stack().to(device)
        fast, change = wrap(model), way(model[0])
        model[0].is_wrapped = fast is not model
        for call in range(100):
            x = torch.ones(2, 4, device=device, requires_grad=True)
            y = fast(x).sum()
            change()
            inputs = [x, *model.parameters()]
            yield torch.autograd.grad(y, inputs, create_graph=creates_graph and call > 7)

    assert assert_same_runs(program, **options).stats.replayed > 0


CHANGES = {
    "a result is clamped": lambda x, w, y: y.data.clamp_(0.4, 0.6),
    "a result is only read": lambda x, w, y: y.data.max(),
    "a weight is replaced": lambda x, w, y: setattr(w, "data", w.data * 2),
    "an argument is replaced": lambda x, w, y: setattr(x, "data", x.data * 2),
    "an argument is scaled": lambda x, w, y: x.data.mul_(2),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("creates_graph", [False, True])
def test_data_that_changes_before_the_backward_pass(device, options, change, creates_graph):
    def program(wrap):
        w = torch.randn(4, 4, device=device, requires_grad=True)
        fast = wrap(lambda x: (x @ w).sigmoid())
        for call in range(100):
            x = torch.randn(4, 4, device=device, requires_grad=True)
            y = fast(x)
            if call > 3:
                CHANGES[change](x, w, y)
            yield torch.autograd.grad(y.sum(), [x, w], create_graph=creates_graph and call > 3)

    replayed = assert_same_runs(program, **options).stats.replayed
    assert replayed >= (13 if change == "a result is only read" and not creates_graph else 4)


def test_running_statistics_that_training_changes_before_the_backward_pass(device):
    def program(wrap):
        model = nn.Sequential(nn.BatchNorm1d(4), nn.Tanh()).to(device)
        fast = wrap(model)
        for call in range(100):
            x = torch.randn(3, 4, device=device, requires_grad=True)
            y = fast.eval()(x).sum()
            model.train()(torch.randn(3, 4, device=device) + 5)
            yield torch.autograd.grad(y, [x, *model.parameters()], create_graph=call > 4)

    assert assert_same_runs(program, mode="serial").stats.replayed > 3


def test_a_rebuilt_graph_follows_its_weight_to_new_memory():
    def program(wrap):
        w = torch.randn(4, 4, requires_grad=True)
        fast, x = wrap(lambda x: (x @ w).sin()), torch.randn(4, 4, requires_grad=True)
        y = [fast(x) for _ in range(4)][-1].sum()
        w.data.mul_(2)
        yield torch.autograd.grad(y, [x, w], create_graph=True)
        w.share_memory_()
        w.data.add_(1)
        yield torch.autograd.grad(y, x)

    assert assert_same_runs(program, mode="serial").stats.replayed == 3
