"""Custom operators and Triton's kernels are tasks in a replay."""

import itertools

import pytest
import torch
from torch_support import assert_as_eager, assert_same_runs

triton = pytest.importorskip("triton")
tl = triton.language
settings = {"gain": 2.0}


@torch.library.custom_op("launcher_tests::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return x * settings["gain"]


@torch.library.custom_op("launcher_tests::accumulate", mutates_args=("total",))
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    total.add_(x)


def test_custom_operators_are_replayed_and_their_python_is_guarded(device):
    def program(wrap):
        total = torch.zeros(3, device=device)
        function = wrap(lambda x: (accumulate(total, scale(x + 1)), total * 2)[1])
        for i in itertools.count():
            settings["gain"] = 2.0 if i < 5 else 3.0
            yield function(torch.randn(3, device=device)), total._version

    assert assert_same_runs(program, calls=10).stats.replayed >= 6


def test_a_kernel_that_is_registered_later_is_used(device):
    names = (f"launcher_tests::late_{device}_{way}" for way in itertools.count())

    def program(wrap):
        @torch.library.custom_op(next(names), mutates_args=())
        def late(x: torch.Tensor) -> torch.Tensor:
            return x + 1

        function = wrap(lambda x: late(x) * 2)
        for i in itertools.count():
            if i == 4:
                late.register_kernel(device, lambda x: x - 1)
            yield function(torch.randn(3, device=device))

    assert assert_same_runs(program, calls=8).stats.replayed >= 4


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 5


def test_a_custom_function_is_replayed_where_it_needs_no_gradient(device):
    def program(wrap):
        function = wrap(lambda x: Doubled.apply(x).sum())
        for i in itertools.count():
            x = torch.randn(3, device=device, requires_grad=i >= 4)
            y = function(x)
            yield y, torch.autograd.grad(y, x) if i >= 4 else None

    assert assert_same_runs(program, calls=8).stats.replayed == 3


@triton.jit
def axpy(x, y, out, gain, count, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    result = tl.load(x + at, at < count) * gain + tl.load(y + at, at < count)
    tl.store(out + at, result, at < count)


tuned = triton.autotune([triton.Config({"block": n}) for n in (64, 128)], key=["count"])(axpy)


@pytest.mark.parametrize("is_tuned", [False, True])
def test_triton_kernels_are_replayed(gpu, mode, is_tuned):
    def launch(x, y, out):
        kernel, more = (tuned, {}) if is_tuned else (axpy, {"block": 64})
        kernel[lambda meta: (triton.cdiv(len(x), meta["block"]),)](x, y, out, 1.5, len(x), **more)
        return out

    def function(x, total):
        a, b = (launch(x.sin(), y, torch.empty_like(x)) for y in (x, x.cos()))
        launch(a, total, total)
        return a * b + total

    def make():
        return torch.randn(1000, device=gpu), torch.randn(1000, device=gpu)

    function(*make())
    assert_as_eager(function, make, calls=8, mode=mode)


@triton.jit
def through_table(table, value):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), tl.load(value))


def test_a_kernel_that_makes_its_own_addresses_stays_live(gpu):
    def program(wrap):
        target = torch.zeros(1, device=gpu)
        table = torch.tensor([target.data_ptr()], device=gpu)
        function = wrap(lambda x: (through_table[(1,)](table, x * 2), target + 1)[1])
        while True:
            yield function(torch.randn(1, device=gpu))

    assert assert_same_runs(program).stats.replayed == 0


def test_inductors_kernels_are_replayed_inside_a_live_call(gpu):
    def program(wrap):
        layers = [(torch.nn.Linear(16, 16), torch.nn.LayerNorm(16)) for _ in range(8)]
        model = torch.nn.Sequential(*itertools.chain(*layers)).to(gpu)
        total = torch.zeros(4, 16, device=gpu)
        compiled = torch.compile(lambda x: total.add_(model(x)).sin().t())
        function = torch.no_grad()(wrap(lambda x: compiled(x * 2) + 1))
        while True:
            yield function(torch.randn(4, 16, device=gpu)), total

    fast = assert_same_runs(program, calls=12)
    assert fast.stats.parts >= 5, fast.describe(torch.randn(4, 16, device=gpu))
