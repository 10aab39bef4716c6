"""However a call's results are differentiated, all that happens is what happens in eager."""

import itertools

import pytest
import torch
from torch import nn
from torch_support import Towers, assert_same_runs, outcome

from launcher.torch import parallelize


class Heads(nn.Module):
    """Features, scores that are computed from them, and a result apart from both."""

    def __init__(self):
        super().__init__()
        self.body = Towers(1, 2, extra=lambda: nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(0.2)))
        self.head, self.side = Towers(1, 1), Towers(1, 1)

    def forward(self, x):
        features = self.body(x)
        return features, self.head(features), self.side(x)


def all_together(model, x, results):
    sum(result.square().sum() for result in results).backward()


def twice_over(model, x, results):
    (slope,) = torch.autograd.grad(results[1].square().sum(), x, create_graph=True)
    slope.square().sum().backward()
    return slope


def one_by_one(model, x, results):
    results[2].sum().backward()
    results[1].square().sum().backward()
    return outcome(lambda: results[0].sum().backward())


def with_a_step_between(model, x, results):
    results[2].sum().backward()
    with torch.no_grad():
        for parameter in model.side.parameters():
            parameter.sub_(parameter.grad, alpha=0.01)
    results[1].square().sum().backward()


def with_hooks(model, x, results):
    seen = []
    results[0].register_hook(lambda grad: seen.append(grad) or grad * 2)
    results[1].retain_grad()
    all_together(model, x, results)
    return seen, results[1].grad


def with_respect_to_a_result(model, x, results):
    return torch.autograd.grad(results[1].square().sum() + results[0].sum(), results[0])


def of_the_input_and_then_all(model, x, results):
    first = torch.autograd.grad(results[2].square().sum(), x, retain_graph=True)
    all_together(model, x, results)
    return first, outcome(lambda: all_together(model, x, results))


def with_the_others_dropped(model, x, results):
    loss = results.pop(1).square().sum()
    results.clear()
    loss.backward()


def only_the_features(model, x, results):
    del results[1:]
    results[0].square().sum().backward()


def after_a_write_to_a_result(model, x, results):
    results[0].mul_(2)
    return outcome(lambda: all_together(model, x, results)) is None, model.zero_grad(), x.grad is x


def after_a_change_of_mode(model, x, results):
    model.eval()
    noise = torch.rand(3, device=x.device)
    slope = twice_over(model, x, results)
    model.train()
    return slope, noise, torch.rand(3, device=x.device)


def through_a_missing_gradient(model, x, results):
    class Drop(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x * 1)
        backward = staticmethod(lambda _, grad: None)

    (results[1].sum() + Drop.apply(results[2]).sum()).backward()


USES = [all_together, twice_over, one_by_one, with_a_step_between, with_hooks]
USES += [with_respect_to_a_result, of_the_input_and_then_all, with_the_others_dropped]
USES += [only_the_features, after_a_write_to_a_result, after_a_change_of_mode]
USES += [through_a_missing_gradient]


@pytest.mark.parametrize("how", ["replay", "fork", "live"])
@pytest.mark.parametrize("use", USES)
def test_any_use_of_the_results(device, use, how):
    def program(wrap):
        model = Heads().to(device)
        fast = wrap(model)
        forks = how == "fork" and fast is not model
        for step in itertools.count():
            model.zero_grad()
            x = torch.randn(8, 16, device=device, requires_grad=True)
            results = list(fast.fork(x).result() if forks else fast(x))
            seen = (all_together if step < 2 else use)(model, x, results)
            grads = [p.grad for p in model.parameters()]
            yield (
                seen,
                grads,
                list(model.buffers()),
                None if use is after_a_write_to_a_result else x.grad,
            )

    stats = assert_same_runs(program, mode="live" if how == "live" else "replay").stats
    if use in (all_together, with_the_others_dropped, only_the_features) and how != "live":
        assert stats.replayed == 5
    assert stats.replayed >= 2 if how != "live" else stats.live == 6


def test_a_result_is_printed_as_eagers():
    weight = torch.ones(2, requires_grad=True)
    fast = parallelize(lambda: weight.exp())
    assert [repr(fast()) for _ in range(2)] == [repr(weight.exp())] * 2 and fast.stats.replayed


def test_a_loss_whose_graph_was_used_up_inside_still_has_a_history(device):
    weight = torch.ones(2, device=device, requires_grad=True)

    @parallelize
    def step():
        weight.grad = None
        (loss := weight.exp().sum()).backward()
        return loss

    for _ in range(4):
        loss = step()
        with pytest.raises(RuntimeError, match="a second time"):
            loss.backward()
    assert step.stats.replayed == 2


def test_a_hook_that_is_added_late_is_called_by_a_whole_step(device):
    def program(wrap):
        model = Towers().to(device)
        step = wrap(lambda x: (model.zero_grad(), model(x).sum().backward()))
        for count in itertools.count():
            if count == 4:
                next(model.parameters()).register_hook(lambda grad: grad * 0.5)
            step(torch.randn(4, 16, device=device))
            yield [p.grad for p in model.parameters()]

    assert assert_same_runs(program).stats.replayed == 2


def test_results_that_share_memory(device):
    def program(wrap):
        weight = torch.ones(2, 2, device=device, requires_grad=True)
        fast = wrap(lambda: (y := weight * 2, y[0]))
        while True:
            whole, row = fast()
            row.mul_(3)
            yield whole, torch.autograd.grad(whole.sum(), weight)

    assert_same_runs(program)


def test_gradients_are_ordinary_tensors(device):
    model = parallelize(Towers().to(device))
    for _ in range(3):
        model.zero_grad()
        model(torch.randn(4, 16, device=device)).sum().backward()
    for parameter in model.parameters():
        assert parameter.grad.untyped_storage().nbytes() == parameter.nbytes
        parameter.grad.untyped_storage().resize_(0)
    assert model.stats.replayed == 2
