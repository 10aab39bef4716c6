import copy
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_support import Towers, assert_same_state, twins

from launcher.torch import parallelize


def test_gradients_accumulate_as_in_eager(device, mode):
    fast, plain = twins(Towers(extra=lambda: nn.BatchNorm1d(16)), device, mode=mode)
    for _ in range(4):
        data, grads = torch.randn(2, 8, 16, device=device), []
        for model in (fast, plain):
            x = data.clone().requires_grad_()
            (model(x[0]).square().sum() + model(x[1]).sum()).backward()
            grads.append(x.grad)
        assert_close(*grads)
        assert_same_state(fast, plain, rtol=1e-4, atol=1e-4)
    assert fast.stats.replayed == 7


def test_a_result_may_be_fed_back(device):
    fast, plain = twins(Towers(), device)
    start = torch.randn(4, 16, device=device)
    for model in (fast, plain):
        h = start
        for _ in range(14):
            h = model(h)
        h.sum().backward()
    assert_same_state(fast, plain)
    assert fast.stats.replayed == 11


MODELS = {
    "convolution": lambda: nn.Sequential(
        nn.Conv1d(6, 8, 3), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.MaxPool1d(2)
    ),
    "transformer": lambda: nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True),
    "dropout": lambda: Towers(extra=nn.Dropout),
    "recurrent": lambda: nn.LSTM(16, 8),
}


@pytest.mark.parametrize("name", MODELS)
def test_layers(device, name):
    fast, plain = twins(MODELS[name](), device, mode="replay")
    for seed in range(5):
        x, outputs = torch.randn(4, 6, 16, device=device), []
        for model in (fast, plain):
            torch.manual_seed(seed)
            y = model(x)
            y = y[0] if name == "recurrent" else y
            y.sin().sum().backward()
            outputs.append(y)
        assert_close(*outputs)
        assert_same_state(fast, plain, rtol=1e-4, atol=1e-4)
    assert fast.stats.replayed >= 3


def test_a_table_filled_in_place(device):
    def fill(costs):
        table = costs.new_zeros(5, 4)
        for i in range(1, 5):
            table[i] = torch.logsumexp(table[i - 1, :, None] + costs[i], 0)
        return table[-1].sum()

    fast = parallelize(fill)
    for _ in range(3):
        costs = torch.randn(5, 4, 4, device=device, requires_grad=True)
        assert_close(*(torch.autograd.grad(f(costs), costs) for f in (fast, fill)))
    assert fast.stats.replayed == 2


def test_an_unused_output_gives_no_gradient_and_no_nan(device):
    a, b = (torch.zeros(3, device=device, requires_grad=True) for _ in range(2))
    fast = parallelize(lambda: (a * 2, (a * b).sqrt()))
    for _ in range(3):
        a.grad = None
        fast()[0].sum().backward()
        assert a.grad.tolist() == [2, 2, 2] and b.grad is None
    assert fast.stats.replayed == 2


def test_gradients_do_not_share_memory(device):
    a, b = (torch.zeros(3, device=device, requires_grad=True) for _ in range(2))
    fast = parallelize(lambda: a + b)
    fast()
    for count in (1, 2, 3):
        fast().backward(torch.ones(3, device=device))
        assert a.grad.tolist() == b.grad.tolist() == [count] * 3


def test_a_parameters_hook_runs_once_a_backward_pass():
    weight, seen = torch.ones(2, requires_grad=True), []
    weight.register_hook(lambda grad: seen.append(1) or grad * 2)
    fast = parallelize(lambda: (weight * 3).sum())
    for _ in range(3):
        fast().backward()
    assert len(seen) == 3 and weight.grad.tolist() == [18, 18]


def test_retained_graphs_and_misuse(device):
    weight = torch.ones(2, device=device, requires_grad=True)
    fast = parallelize(lambda x: (weight.square() * x).sum())
    x = torch.ones(2, device=device)
    fast(x)
    loss = fast(x)
    loss.backward(retain_graph=True)
    fast(x * 5)
    loss.backward()
    assert weight.grad.tolist() == [4, 4]
    for tensor in (weight, x):
        loss = fast(x)
        tensor.detach().add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def make_step(model, optimizer, zero_first):
    def step(x):
        if zero_first:
            optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        if not zero_first:
            optimizer.zero_grad()
        return loss

    return step


def train_both(device, make_optimizer, zero_first=True, decay=0.7, **options):
    models = [Towers().to(device)]
    models.append(copy.deepcopy(models[0]))
    optimizers = [make_optimizer(model.parameters()) for model in models]
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(o, decay) for o in optimizers]
    step, plain_step = (
        make_step(*pair, zero_first) for pair in zip(models, optimizers, strict=True)
    )
    fast = parallelize(step, **options)
    for _ in range(8):
        x = torch.randn(8, 16, device=device)
        assert_close(fast(x), plain_step(x))
        for scheduler in schedulers:
            scheduler.step()
        assert_same_state(*models, rtol=1e-4, atol=1e-5)
    return fast.stats


@pytest.mark.parametrize("zero_first", [True, False])
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW])
def test_a_whole_step_follows_a_schedule(device, mode, kind, zero_first):
    stats = train_both(device, lambda p: kind(p, lr=0.05), zero_first, mode=mode)
    assert stats.replayed >= 5


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("zero_first", [True, False])
def test_a_step_at_a_steady_rate_is_replayed(device, zero_first, check):
    def make(parameters):
        return torch.optim.SGD(parameters, lr=0.05, momentum=0.9)

    assert train_both(device, make, zero_first, decay=1, check=check).replayed >= 5


@pytest.mark.parametrize("fused", [False, True])
def test_a_capturable_optimizer_is_recorded(gpu, mode, fused):
    def make(parameters):
        lr = torch.tensor(0.05, device=gpu)
        return torch.optim.Adam(parameters, lr, capturable=True, fused=fused)

    assert train_both(gpu, make, mode=mode).replayed >= 5


def test_backward_inside_accumulates_and_leaves_old_gradients_alone(device, mode):
    model = Towers().to(device)
    plain = copy.deepcopy(model)
    fast = parallelize(lambda x: model(x).sum().backward(), mode=mode)
    kept = []
    for step in range(9):
        if step % 3 == 0:
            kept.append([next(m.parameters()).grad for m in (model, plain)])
            model.zero_grad()
            plain.zero_grad()
        x, y = (torch.full((4, 16), step / 9, device=device, requires_grad=True) for _ in range(2))
        fast(x)
        plain(y).sum().backward()
        assert_close(x.grad, y.grad)
        assert_same_state(model, plain)
    assert_close(*zip(*kept, strict=True))
    assert fast.stats.replayed == 7


HOLDERS = {
    "the tensor": lambda grad: grad,
    "a view": lambda grad: grad[1:],
    "its data": lambda grad: grad.data,
    "its storage": lambda grad: grad.untyped_storage(),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_old_gradient_is_reused_only_if_nothing_holds_it(device, holder):
    a, b = (torch.zeros(2, 2, device=device, requires_grad=True) for _ in range(2))

    @parallelize
    def step(x):
        a.grad = b.grad = None
        (a * x + b * x * 2).sum().backward()

    held = []
    for value in range(6):
        step(torch.full((2, 2), float(value), device=device))
        assert_close([a.grad, b.grad], [torch.full_like(a, value * k) for k in (1, 2)])
        held.append((kept := HOLDERS[holder](a.grad), kept.tolist()))
        if value == 3:
            b.grad.t_()
    assert all(kept.tolist() == values for kept, values in held) and b.grad.is_contiguous()


def test_a_gradient_that_python_has_seen_is_not_reused(device):
    a, b = (torch.zeros(2, device=device, requires_grad=True) for _ in range(2))

    @parallelize
    def step(x):
        a.grad = b.grad = None
        (a * x + b * x * 2).sum().backward()

    for _ in range(4):
        step(torch.ones(2, device=device))
        a.grad.is_clipped, watched = True, weakref.ref(b.grad)
        step(torch.ones(2, device=device))
        assert watched() is None and not hasattr(a.grad, "is_clipped")


def test_a_backward_pass_does_not_read_memory_that_was_given_up(device):
    weight = torch.ones(4, device=device, requires_grad=True)
    fast = parallelize(lambda x: (x * weight).sum())
    x = torch.ones(4, device=device, requires_grad=True)
    fast(x)
    loss = fast(x)
    weight.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="has been resized or moved"):
        loss.backward()


def test_parameters_and_other_tensors_as_arguments(device):
    def function(weight, x, bias):
        return (weight * x + bias * 3).sin().sum()

    fast = parallelize(function)
    weight, bias = (nn.Parameter(torch.randn(3, device=device)) for _ in range(2))
    for _ in range(3):
        given = weight, torch.randn(3, device=device, requires_grad=True), bias
        assert_close(*(torch.autograd.grad(f(*given), given) for f in (fast, function)))
    assert fast.stats.replayed == 2


def test_a_used_up_graph_says_so(device):
    weight = torch.ones(2, device=device, requires_grad=True)
    fast = parallelize(lambda: weight.exp().sum())
    fast()
    (loss := fast()).backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_a_derivative_taken_inside_is_differentiable(device):
    weight = torch.tensor([2.0], device=device, requires_grad=True)

    @parallelize
    def slope(x):
        return torch.autograd.grad((weight * x**2).sum(), x, create_graph=True)[0].sum()

    for value in (1.0, 2.0, 3.0):
        x = torch.tensor([value], device=device, requires_grad=True)
        assert torch.autograd.grad(slope(x), weight)[0].item() == 2 * value
