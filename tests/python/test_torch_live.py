"""Live calls: whatever their Python does, it finds the queue's work done."""

import contextlib
import ctypes
import io
import itertools
import queue
import threading
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_support import Towers, assert_same_runs, outcome, queued

from launcher.torch import parallelize


def slowly(x):
    """The same values, by way of enough work that the worker falls behind."""
    wide = torch.ones(192, 192, device=x.device)
    for _ in range(4):
        wide = (wide @ wide) / 192
    return x * wide[0, 0]


def saved_and_loaded(y):
    torch.save(y, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def on_another_thread(y):
    results = queue.SimpleQueue()
    threading.Thread(target=lambda: results.put((y + 1).cpu())).start()
    return results.get()


def by_address(y):
    target = torch.zeros_like(y)
    copy_bytes(target.data_ptr(), y.untyped_storage().data_ptr(), y)
    return target * 2


def copy_bytes(to, source, like):
    if like.is_cpu:
        ctypes.memmove(to, source, like.nbytes)
    else:  # On the default stream, which the driver takes null for.
        words = map(ctypes.c_uint64, (to, source, like.nbytes, 0))
        assert ctypes.CDLL("libcuda.so.1").cuMemcpyDtoDAsync_v2(*words) == 0


def freed(y):
    z = y + 1
    y.untyped_storage().resize_(0)
    return z, torch.full_like(z, 7)


def reseeded(y):
    first = torch.rand_like(y)
    state = torch.cuda.get_rng_state() if y.is_cuda else torch.get_rng_state()
    torch.manual_seed(5)
    return first, state, torch.rand_like(y), torch.rand(2)


def refilled(y):
    array, total = np.zeros(8, np.float32), y
    for array[:] in (1, 2, 3):
        total = total + torch.from_numpy(array).to(y.device) * torch.from_numpy(array)[0]
    return total


def aliased(y):
    other = torch.from_dlpack(y)
    y.add_(slowly(y))
    return other * 2


def under_a_setting(y):
    first = torch.ones(2, device=y.device) + y[0, 0]
    torch.set_default_dtype(torch.float64)
    second = torch.ones(2, device=y.device)
    torch.set_default_dtype(torch.float32)
    return first, second


@torch.library.custom_op("launcher_test::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.cpu().numpy() * 2).to(x.device)


USES = {
    "item": lambda y: y * y.sum().item(),
    "if": lambda y: y if y.sum() > 0 else -y,
    "print": repr,
    "lists": lambda y: (y.tolist()[0][0] == y[0, 0].item(), torch.tensor([y[0, 0], y[1, 1]])),
    "numpy": lambda y: y.cpu().numpy().sum() == y.cpu().numpy().sum(),
    "shapes from values": lambda y: (y[y > 0] * 2, y.gt(0).nonzero(), y.long().unique()),
    "sizes in a tensor": lambda y: y.tensor_split(y.gt(9).sum().add(2).cpu().view(1)),
    "pooling": lambda y: F.max_pool1d(y[None] * 2, 2),
    "saving": saved_and_loaded,
    "another thread": on_another_thread,
    "an address": by_address,
    "freeing": freed,
    "seeding": reseeded,
    "a host array": refilled,
    "another storage": aliased,
    "a setting": under_a_setting,
    "a custom operator": lambda y: double(y) + 1,
    "an error of values": lambda y: outcome(lambda: torch.linalg.cholesky(-y.abs()[:, :4])),
    "an error of shapes": lambda y: outcome(lambda: y + y[:, :3]),
    "an error of overlap": lambda y: [
        outcome(lambda i=i: y.view(-1)[:4].add_(y.view(-1)[i : i + 4])) for i in (8, 1)
    ],
    "an error of range": lambda y: [outcome(lambda v=v: y.half().fill_(v)) for v in (2.0, 1e9)],
    "resizing": lambda y: torch.add(y, 1, out=y.new_empty(0)).resize_(2, 2),
    "a layout changed": lambda y: (y + 1, y.t_() + 1),
    "sparse and conjugate": lambda y: (
        y.to_sparse().to_dense(),
        y.cfloat().mul(1j).conj() @ y.T.cfloat(),
    ),
    "versions": lambda y: (torch._foreach_add_([y, z := y + 1], 1), y._version, z._version),
    "functorch": lambda y: torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))(y),
    "inference": lambda y: torch.inference_mode()(lambda: y * 2)().is_inference(),
}


@pytest.mark.parametrize("name", USES)
def test_any_use_of_a_queued_result(device, name):
    def program(wrap):
        function = wrap(lambda x: (USES[name](slowly(x)), slowly(x) + 1))
        while True:
            yield function(torch.randn(4, 8, device=device))

    fast = assert_same_runs(program, mode="live", fusion="off")
    assert fast.stats.live == 6 and queued(fast)[0] >= 16


def test_foreign_code_with_addresses_from_long_ago(device):
    def program(wrap):
        source, target = torch.zeros(2, 8, device=device).unbind()
        # PyTorch's own code is trusted not to keep an address, so this one is not noticed.
        take = eval("lambda tensor: tensor.data_ptr()", {"__name__": "torch.anything"})
        addresses = take(target), take(source)

        @wrap
        def function(x):
            source.copy_(slowly(x))
            copy_bytes(*addresses, source)
            return target * 2

        while True:
            yield function(torch.randn(8, device=device))

    assert_same_runs(program, mode="live")


def test_an_index_out_of_range_raises_in_place():
    done, table = [], torch.arange(3.0)

    @parallelize(mode="live")
    def fast(index):
        picked = slowly(table)[index]
        done.append(picked)

    for _ in range(3):
        fast(torch.tensor([1]))
    with pytest.raises(IndexError):
        fast(torch.tensor([7]))
    assert len(done) == 3


def test_a_queued_operator_that_fails_is_named_and_its_result_cannot_be_used(device):
    kept = []

    @parallelize(mode="live")
    def fast(grad, index):
        kept.append(torch.ops.aten.select_backward(grad, [3, 2], 0, index) + 1)

    grad = torch.ones(2, device=device)
    fast(grad, 0)
    with pytest.raises(IndexError, match="in aten::select_backward"):
        fast(grad, 9)
    with pytest.raises(RuntimeError, match="never computed"):
        kept[1].tolist()
    fast(grad, 2)
    assert kept[2].tolist() == [[1, 1], [1, 1], [2, 2]]


def test_a_kernels_warning_comes_on_every_call(device):
    index = torch.arange(4, device=device)
    fast = parallelize(lambda x: x.put(index, x[-4:] * 2))
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        for _ in range(4):
            with pytest.warns(UserWarning, match="deterministic implementation"):
                fast(torch.ones(8, device=device))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.complex64])
def test_queued_copies_of_any_layout_are_eagers(device, dtype):
    def copies(x):
        y = torch.zeros_like(x)
        y[1], y[2, 1:], y[3], y[:, 0] = x[0], x[4, :-1], x[0, 0], x[2]
        y[4] = y[1].conj()
        return y, x[1:].clone(), x.t().clone(), x[:, 1:].clone(), x.conj().clone()

    fast = parallelize(copies, mode="live")
    for _ in range(3):
        x = (torch.rand(5, 5, dtype=torch.promote_types(dtype, torch.half)) * 9).to(device, dtype)
        assert_close(fast(x), copies(x), rtol=0, atol=0, check_stride=True)
    assert queued(fast, x)[0] >= 5


def test_lengths_that_never_recur_are_queued(device):
    def program(wrap):
        model, table = Towers().to(device), torch.randn(16, 16, device=device)

        @wrap
        def step(x):
            y = torch.cat([model(x), table]).t().softmax(1)
            F.layer_norm(y.t() @ table, [16]).sum(0).square().sum().backward()
            return y, str(y.stride())

        for length in itertools.count(17):
            yield step(torch.randn(length, 16, device=device)), [p.grad for p in model.parameters()]

    assert "; 0 ran at once" in assert_same_runs(program, mode="live").describe()


@pytest.mark.parametrize("fusion", ["off", "on"])
def test_stretches_that_recur_are_replayed(device, fusion):
    def program(wrap):
        model = Towers(depth=12, extra=lambda: nn.Dropout(0.1)).to(device)
        optimizer, kept = torch.optim.Adam(model.parameters(), eps=1), []
        table = torch.zeros(40, 4, 16, device=device)

        @wrap
        def step(x):
            optimizer.zero_grad()
            for row in range(1, 40):
                table[row] = (hidden := (table[row - 1] + x).tanh()) * 0.5
                # From the tenth call on, results are wanted that never were before.
                if len(kept) >= 10 and row % 7 == 0:
                    kept.append(hidden)
            kept.append(loss := model(table[-1]).square().mean())
            loss.backward()
            optimizer.step()

        while True:
            step(torch.randn(4, 16, device=device))
            yield kept[-6:], table, list(model.parameters())

    fast = assert_same_runs(program, calls=16, mode="replay", fusion=fusion)
    assert queued(fast, torch.ones(4, 16, device=device))[1] > 0


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_later_backward_pass_is_live_and_may_recompute(device, is_reentrant):
    def program(wrap):
        model = Towers(extra=nn.Dropout).to(device)
        function = wrap(lambda x: checkpoint(model, model(x), use_reentrant=is_reentrant))
        while True:
            function(torch.randn(4, 16, device=device)).square().sum().backward()
            yield [p.grad for p in model.parameters()], torch.rand(2, device=device)

    fast = assert_same_runs(program, mode="live")
    assert "last backward pass after one" in fast.describe()


def test_threads_may_make_live_calls_at_once(device):
    fast, results = parallelize(lambda x: slowly(x).sum().item(), mode="live"), {}

    def work(value):
        results[value] = {fast(torch.full((4,), float(value), device=device)) for _ in range(20)}

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {value: {4 * value} for value in range(4)}


class Counting(torch.utils._python_dispatch.TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += 1
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("is_inside", [False, True])
def test_the_profiler_and_modes_see_every_operator(is_inside):
    def count(context, seen_by):
        def function(x):
            y = slowly(x)
            with context() if is_inside else contextlib.nullcontext() as inner:
                return y.sin().cos(), inner

        fast, x = parallelize(function), torch.ones(2)
        for _ in range(3):
            fast(x)
        with contextlib.nullcontext() if is_inside else context() as outer:
            result, inner = fast(x)
        assert_close(result, x.sin().cos())
        return seen_by(inner or outer)

    assert count(Counting, lambda mode: mode.count) >= 2
    names = count(torch.autograd.profiler.profile, lambda it: [e.name for e in it.function_events])
    assert {"aten::sin", "aten::cos"} <= set(names)


def test_auto_runs_eagerly_where_there_is_nothing_to_gain():
    fast = parallelize(lambda x: x.item() + 1)
    for _ in range(60):
        fast(torch.ones(()))
    assert fast.stats.eager > 30 and "measured faster" in fast.describe(torch.ones(()))


def test_streams_and_events_keep_their_place(gpu):
    side = torch.cuda.Stream()

    @parallelize(mode="live")
    def fast(x):
        torch.cuda._sleep(2_000_000)
        y = slowly(x)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            z = slowly(y) * 2
            done = side.record_event()
        y.record_stream(side)
        done.wait()
        return z + 1

    for value in range(8):
        x = torch.full((64,), float(value), device=gpu, requires_grad=True)
        result = fast(x)
        result.sum().backward()
        assert result.unique().item() == 2 * value + 1 and x.grad.unique().item() == 2


def test_a_capture_of_the_users_own_may_be_around_a_call_or_inside(gpu):
    x = torch.ones(8, device=gpu)
    double_it = parallelize(lambda: x * 2)

    @parallelize(mode="live")
    def capture():
        x.add_(slowly(x))
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = double_it() + 1
        x.add_(1)
        graph.replay()
        return y.clone()

    for _ in range(4):
        double_it()
        assert_close(capture(), x * 2 + 1)


def test_another_threads_synchronize_never_meets_a_capture(gpu):
    errors, done = [], threading.Event()

    def monitor():
        while not done.wait(0.0001):
            errors.append(outcome(torch.cuda.synchronize))

    (thread := threading.Thread(target=monitor)).start()
    try:
        for _ in range(4):
            fast = parallelize(Towers(depth=30).to(gpu), mode="replay")
            for _ in range(3):
                fast(torch.ones(4, 16, device=gpu)).sum().backward()
    finally:
        done.set()
        thread.join()
    assert set(errors) == {None}


def test_a_triton_kernel(gpu):
    triton = pytest.importorskip("triton")
    globals()["tl"] = tl = pytest.importorskip("triton.language")

    @triton.jit
    def halve(values, width: tl.constexpr):
        places = values + tl.arange(0, width)
        tl.store(places, tl.load(places) / 2)

    @parallelize
    def fast(x):
        y = slowly(x)
        halve[(1,)](y, 64)
        return y + x

    for value in range(6):
        assert fast(torch.full((64,), 2.0 * value, device=gpu)).unique().item() == 3 * value


def test_inductors_kernels_inside(gpu):
    torch.compiler.reset()
    with warnings.catch_warnings(action="ignore"):
        inner = torch.compile(lambda x: (x @ x).sin() + 1)
        fast = parallelize(lambda x: inner(slowly(x)) * 2, mode="live")
        for _ in range(5):
            x = torch.randn(8, 8, device=gpu)
            assert_close(fast(x), ((x @ x).sin() + 1) * 2)


def test_attention_with_seeds_that_recur_is_right_in_stretches(device):
    def step(x):
        torch.manual_seed(0)
        y = x
        for _ in range(4):
            y = nn.functional.scaled_dot_product_attention(y, y, y, dropout_p=0.1)
            for _ in range(6):
                y = (y + x).tanh()
        return torch.autograd.grad(y.sum(), x)

    fast = parallelize(step, mode="replay")
    x = torch.randn(2, 2, 16, 16, device=device, requires_grad=True)
    for _ in range(12):
        assert_close(fast(x), step(x), rtol=1e-3, atol=1e-3)
    assert queued(fast, x)[1] > 0


@pytest.mark.parametrize("how", ["replay", "live"])
@pytest.mark.parametrize("name", ["masked_scatter", "masked_scatter_"])
def test_a_mask_that_asks_for_too_much_raises_in_place(how, name):
    before, after = torch.zeros(()), torch.zeros(())

    @parallelize(mode=how)
    def fast(mask):
        before.add_(1)
        with contextlib.suppress(RuntimeError):
            getattr(torch.ones(2), name)(mask, torch.zeros(1))
            after.add_(1)

    for second in (False, False, False, True):
        fast(torch.tensor([True, second]))
    assert (before.item(), after.item()) == (4, 3)
