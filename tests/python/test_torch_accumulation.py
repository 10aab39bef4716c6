"""How a replayed backward pass hands its gradients to autograd, for calls and for forks."""

import threading
import weakref

import pytest
import torch
from torch.testing import assert_close
from torch_support import Towers, assert_same_state, twins

from launcher.torch import parallelize


def plain(model, call, x):
    call(x).square().sum().backward()


def twice(model, call, x):
    (call(x) * call(x + 1)).sum().backward()


def shared(model, call, x):
    (call(x).sum() + sum(p.square().sum() for p in list(model.parameters())[2:5])).backward()


def retained(model, call, x):
    loss = call(x).square().sum()
    loss.backward(retain_graph=True)
    loss.backward()


def chosen(model, call, x):
    call(x).square().sum().backward(inputs=list(model.parameters())[3:6])


def returned(model, call, x):
    return torch.autograd.grad(call(x).square().sum(), list(model.parameters()))


def of_the_input(model, call, x):
    x = x.clone().requires_grad_()
    call(x.sin()).square().sum().backward()
    return x.grad


def hooked(model, call, x):
    seen, (*_, last) = [], model.parameters()
    loss = call(x).square().sum()
    with (
        last.register_hook(lambda grad: grad * 3),
        last.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.clone())),
    ):
        loss.backward()
    return seen


def on_another_stream(model, call, x):
    if not x.is_cuda:
        pytest.skip("only a GPU has streams")
    (stream := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        loss = call(x).square().sum()
        torch.cuda._sleep(10_000_000)
    loss.backward()
    return [p.grad.clone() for p in model.parameters()]


USES = [plain, twice, shared, retained, chosen, returned, of_the_input, hooked, on_another_stream]


@pytest.mark.parametrize("forks", [False, True])
@pytest.mark.parametrize("use", USES)
def test_gradients_are_eagers(device, use, forks):
    fast, reference = twins(Towers(), device, mode="replay")
    call = (lambda x: fast.fork(x).result()) if forks else fast
    for step in range(6):
        if step % 3 == 0:
            fast.zero_grad(), reference.zero_grad()
        x = torch.randn(4, 16, device=device)
        tolerance = {"rtol": 1e-4, "atol": 1e-4}
        assert_close(use(fast, call, x), use(reference, reference, x), **tolerance)
        assert_same_state(fast, reference, **tolerance)
    # A pass to some of the leaves leaves the rest of eager's graph, so that is built instead.
    assert fast.stats.replayed >= (1 if use is chosen else 5)


@pytest.mark.parametrize("forks", [False, True])
@pytest.mark.parametrize("fails", [False, True])
def test_a_used_up_node_says_so_for_every_leaf(forks, fails):
    leaves = a, b, c = [torch.ones(2, requires_grad=True) for _ in range(3)]
    fast = parallelize(lambda: a * b * c)
    fast()
    result = fast.fork().result() if forks else fast()
    if fails:
        for leaf in leaves:
            leaf.grad = torch.zeros(1).expand(2)
        with pytest.raises(RuntimeError, match="single memory location"):
            result.sum().backward()
    else:
        result.sum().backward()
    for inputs in (None, [a], [b], [c]):
        with pytest.raises(RuntimeError, match="a second time"):
            result.sum().backward(inputs=inputs)


def test_threads_may_differentiate_one_fork_at_once(device):
    weight = torch.ones(8, device=device, requires_grad=True)
    fast = parallelize(lambda: weight.square())
    fast()
    result, found = fast.fork().result(), {}

    def differentiate(scale):
        seed = torch.full_like(result, scale)
        grads = [torch.autograd.grad(result, weight, seed, retain_graph=True) for _ in range(20)]
        found[scale] = {grad[0].item() for (grad,) in grads}

    threads = [threading.Thread(target=differentiate, args=(scale,)) for scale in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {1: {2}, 2: {4}, 3: {6}}


def test_leaves_that_nothing_else_leads_to_skip_the_engines_queue(device):
    fast, x = parallelize(Towers().to(device)), torch.ones(4, 16, device=device)
    fast(x)
    loss = fast(x).sum()
    with torch.autograd.profiler.profile() as profile:
        loss.backward()
    assert all(parameter.grad is not None for parameter in fast.parameters())
    scheduled = "autograd::engine::evaluate_function: torch::autograd::AccumulateGrad"
    assert [event.name for event in profile.function_events].count(scheduled) == 1


@pytest.mark.filterwarnings("ignore:.*(Anomaly|Error detected)")
def test_anomaly_detection_sees_every_gradient():
    a, b, c = (torch.ones(2, requires_grad=True) for _ in range(3))
    fast = parallelize(lambda: a + (b * 0).sqrt() + c)
    fast()
    loss = fast().sum()
    with torch.autograd.detect_anomaly(), pytest.raises(RuntimeError, match="nan values"):
        loss.backward()


def test_a_pass_that_stops_at_a_forks_result_keeps_nothing():
    weight = torch.ones(2, requires_grad=True)
    fast = parallelize(lambda: weight * 2)
    fast()
    result, seed = fast.fork().result(), torch.ones(2)
    storage = weakref.ref(seed.untyped_storage())
    result.backward(seed, inputs=[result], retain_graph=True)
    result.grad = seed = None
    assert storage() is None
