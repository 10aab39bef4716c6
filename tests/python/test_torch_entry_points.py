"""fork(), parallel(), torch.compile, other processes and DistributedDataParallel."""

import datetime
import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_support import Towers, assert_same_state, twins

from launcher.torch import parallel, parallelize
from launcher.torch.backend import compile_graph


def is_replayed(result):
    nodes = [result.grad_fn]
    for node in nodes:
        nodes += (parent for parent, _ in node.next_functions if parent)
    return any(node.name() == "ReplayedBackward" for node in nodes)


@pytest.mark.parametrize("extra", [nn.Identity, nn.Dropout])
def test_gradients_flow_through_a_fork(device, mode, extra):
    fast, plain = twins(Towers(extra=extra), device, mode=mode)
    for seed in range(4):
        x = torch.randn(4, 16, device=device)
        torch.manual_seed(seed)
        pending = fast.fork(x)
        other = torch.rand_like(x)
        (pending.result() * other).sum().backward()
        assert pending.result() is pending.result()
        torch.manual_seed(seed)
        (plain(x) * torch.rand_like(x)).sum().backward()
        assert_same_state(fast, plain)
    assert fast.stats.replayed == 3


def test_forks_may_be_dropped_or_overlap_but_not_raced(device):
    fast = parallelize(lambda x: x.sin() * 2)
    xs = [torch.randn(64, device=device) for _ in range(4)]
    fast(xs[0])
    fast.fork(xs[0])
    pending = [fast.fork(x) for x in xs]
    assert_close([p.result() for p in pending[::-1]], [x.sin() * 2 for x in xs[::-1]])
    raced = fast.fork(xs[0])
    xs[0].zero_()
    with pytest.raises(RuntimeError, match=r"between fork\(\) and result\(\)"):
        raced.result()


def test_a_fork_that_ends_on_another_stream_keeps_its_input_until_it_has_read_it(gpu):
    weight = torch.eye(4096, device=gpu)

    def slow(x):
        return (weight @ weight @ weight @ weight)[0, 0] * x

    fast = parallelize(slow, mode="serial")
    for _ in range(3):
        pending = fast.fork(torch.ones(1024, device=gpu))
        with torch.cuda.stream(torch.cuda.Stream()):
            result = pending.result()
        del pending
        others = [torch.full((1024,), 7.0, device=gpu) for _ in range(8)]
        torch.cuda.synchronize()
        assert result.unique().tolist() == [1] and others[0][0] == 7


def test_a_fork_that_ends_on_a_busy_stream_keeps_its_result_from_the_next_call(gpu):
    fast = parallelize(lambda x: x * 2)
    ones, fives = torch.ones(1024, device=gpu), torch.full((1024,), 5.0, device=gpu)
    for _ in range(3):
        pending = fast.fork(ones)
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**8)
            result = pending.result()
        del pending
        later = fast(fives)
        torch.cuda.synchronize()
        assert result.unique().tolist() == [2] and later.unique().tolist() == [10]


def test_a_fork_that_writes_and_draws_is_finished_by_result(device):
    norm = nn.BatchNorm1d(16).to(device)
    fast = parallelize(nn.Sequential(norm, nn.Dropout()), mode="replay")
    x, count = torch.randn(8, 16, device=device), norm.num_batches_tracked
    with torch.no_grad():
        for _ in range(3):
            fast.fork(x).result().sum().item()
        version = count._version
        if device == "cuda":
            torch.cuda._sleep(400_000_000)
        pending = fast.fork(x)
        assert device == "cpu" or not torch.cuda.current_stream().query()
        assert count._version == version
        pending.result()
    assert count.item() == 4 and count._version > version


def test_calls_that_meet_an_open_fork_follow_it(device, mode):
    fast, plain = twins(Towers(extra=lambda: nn.BatchNorm1d(16)), device, mode=mode)
    step = parallelize(lambda x: fast(x).sum().backward(), mode=mode)
    for _ in range(3):
        xs = torch.randn(6, 8, 16, device=device)
        pending = [fast.fork(xs[0]), fast.fork(xs[1])]
        last = fast(xs[2])
        assert_close([p.result() for p in pending] + [last], [plain(x) for x in xs[:3]])
        held = step.fork(xs[3]), step.fork(xs[4])
        step.fork(xs[5])
        for x in xs[3:]:
            plain(x).sum().backward()
        assert_same_state(fast, plain, rtol=1e-4, atol=1e-4)
        assert [p.result() for p in held] == [None, None]
    assert step.stats.replayed == 7


class Branched(Towers):
    def forward(self, x, k):
        def first():
            return self.towers[0](x) * k

        return sum(parallel(first, functools.partial(self.towers[1], x), x.sin))


def test_parallel_takes_fresh_closures(device):
    model = Branched().to(device)
    for k in [2, 3] * 6:
        x = torch.randn(4, 16, device=device, requires_grad=True)
        got, wanted = model(x, k), model.towers[0](x) * k + model.towers[1](x) + x.sin()
        assert_close(got, wanted)
        sources = [x, *model.towers[:2].parameters()]
        assert_close(*(torch.autograd.grad(y.sum(), sources) for y in (got, wanted)))
    assert is_replayed(got)


def test_parallel_sees_the_globals_of_each_call():
    namespace = {"parallel": parallel}
    for gain in (2, 2, 2, 3, 3, 3):
        namespace |= {"gain": gain, "x": torch.ones(2, requires_grad=True)}
        (got,) = eval("parallel(lambda: x * abs(gain))", namespace)
        assert got.tolist() == [gain, gain]


def test_parallel_names_a_missing_lambda():
    with pytest.raises(TypeError, match="takes functions"):
        parallel(torch.ones(1))


def test_a_branch_may_call_native_code_that_imports():
    day, x = datetime.date(2000, 1, 2), torch.ones(3)
    for _ in range(3):
        assert parallel(lambda: day.strftime("%d"), lambda: x.numpy().sum()) == ("02", 3)


@pytest.mark.filterwarnings("ignore:.*global hooks")
def test_the_compile_backend_calls_no_hook_for_its_graph():
    model, x = nn.Linear(2, 2), torch.ones(2)
    torch.compiler.reset()
    compiled = torch.compile(lambda x: model(x), backend=compile_graph)
    with nn.modules.module.register_module_forward_hook(lambda module, args, y: y * 0.5):
        for _ in range(3):
            assert_close(compiled(x), model(x))


def test_the_compile_backend_with_breaks_and_dynamic_shapes(device):
    class Broken(Towers):
        def forward(self, x):
            y = super().forward(x)
            torch._dynamo.graph_break()
            return super().forward(y) / x.shape[0]

    _, plain = twins(model := Broken(), device)
    torch.compiler.reset()
    compiled = torch.compile(model, backend=compile_graph)
    for rows in [2, 3, 5] * 4:
        x = torch.randn(rows, 16, device=device)
        outputs = [f(x) for f in (compiled, plain)]
        assert_close(*outputs)
        sum(outputs).sum().backward()
        assert_same_state(model, plain)
    assert is_replayed(outputs[0])


def test_a_compiled_function_inside_is_compiled_once():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    inner = torch.compile(lambda x: x.sin() + 1, backend=backend)
    fast, x = parallelize(lambda x: inner(x * 1) * 2, mode="live"), torch.randn(4)
    assert_close([fast(x) for _ in range(6)], [(x.sin() + 1) * 2] * 6)
    assert len(graphs) == 1


def test_a_slice_of_layers_replays_after_torch_compile_has_patched_modules(device):
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    layers, x = nn.Sequential(nn.Tanh(), nn.ReLU(), nn.Sigmoid()), torch.randn(4, device=device)
    fast = parallelize(lambda x: layers[:2](x), mode="serial")
    assert_close([fast(x) for _ in range(5)], [x.tanh().relu()] * 5)
    assert fast.stats.replayed > 0
    maker = parallelize(lambda x: (x + 1, layers[:2]), mode="serial")
    made = [maker(x)[1] for _ in range(5)]
    assert len(set(map(id, made))) == 5


def test_a_wrapped_module_can_be_compiled():
    torch.compiler.reset()
    model, x = Towers(), torch.randn(2, 16)
    compiled = torch.compile(parallelize(model), backend="eager")
    assert_close([compiled(x) for _ in range(3)], [model(x)] * 3)


def test_a_higher_order_operator():
    fast = parallelize(
        lambda x: torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x - 1, (x * 1,))
    )
    assert [fast(torch.tensor(x)).item() for x in (2.0, -2.0, 3.0, -3.0)] == [3, -3, 4, -4]


def test_a_provable_part_of_a_live_call_is_replayed_if_it_is_wrapped(device):
    inner, plain = twins(Towers(), device)
    outer = parallelize(lambda x: inner(x.sin() * x.sum().item()).cos(), mode="live")
    for _ in range(4):
        x = torch.randn(4, 16, device=device)
        outer(x).sum().backward()
        plain(x.sin() * x.sum().item()).cos().sum().backward()
        assert_same_state(inner, plain, rtol=1e-4, atol=1e-4)
    assert (inner.stats.replayed, outer.stats.live) == (3, 4)


def test_a_wrapped_container_is_still_one():
    model = nn.Sequential(nn.Tanh(), nn.ReLU())
    fast = parallelize(model)
    assert (len(fast), fast[1], list(fast)) == (2, model[1], list(model))
    assert not hasattr(parallelize(nn.Tanh()), "__len__")


def test_a_first_call_leaves_dynamo_unloaded_and_a_forked_child_can_exit():
    script = """if True:
        import atexit, os, signal, sys, torch, launcher.torch
        parent = os.getpid()
        atexit.register(lambda: os.getpid() == parent or os._exit(0))  # After the launcher's.
        fast = launcher.torch.parallelize(lambda x: (x @ x @ x).sum())
        x = torch.ones(1024, 1024)
        fast(x)
        pending = fast.fork(x)
        if os.fork():
            print(os.wait()[1], pending.result().item() == 2**40, "torch._dynamo" in sys.modules)
        else:
            signal.alarm(20)
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0 True False\n"


@pytest.mark.parametrize(("backend", "ranks"), [("gloo", 2), ("nccl", 1)])
def test_distributed_data_parallel(backend, ranks, tmp_path):
    if backend == "nccl" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    script = Path(__file__).with_name("ddp_rank.py")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    environment["OMP_NUM_THREADS"] = "1"  # As torchrun does.
    if backend == "gloo":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    processes = [
        subprocess.Popen(
            [sys.executable, script, backend, str(rank), str(ranks), tmp_path / "store"],
            env=environment,
        )
        for rank in range(ranks)
    ]
    try:
        assert [process.wait(120) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()


def test_calls_of_a_compiled_function_end_no_recording_that_makes_a_module(device):
    layers = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3))).to(device)
    compiled = torch.compile(lambda x: x + 1, backend="eager")
    fast = parallelize(lambda x: layers[:2](x), mode="replay")
    for _ in range(6):
        x = compiled(torch.randn(2, 4, device=device))
        assert_close(fast(x), layers[:2](x))
    assert fast.stats.replayed == 5
