"""Each operator that declares a formula gives eager's values when it is fused."""

import re
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch_support import assert_as_eager, assert_same_state, tasks_of, twins

from launcher.torch import parallelize

aten = torch.ops.aten
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.1, 3e4, float("inf"), -float("inf"), float("nan")]

OPERATORS = {
    "arithmetic": lambda a, b: [a + b, a.sub(b, alpha=3), 2 - a, a * 0.1, a / b, -a, a.abs()],
    "in place": lambda a, b: [a.clone().mul_(b).add_(1, alpha=2).relu_(), b.clone().copy_(a[0])],
    "powers": lambda a, b: [a**k for k in (1, 2, 3, -1, -2, 2.5)] + [a**b, 2**a],
    "roots": lambda a, b: [a.float() ** 0.5, b.float() ** -0.5],
    "functions": lambda a, b: [a.exp(), a.log(), a.sqrt(), a.rsqrt(), a.reciprocal(), a.erf()],
    "waves": lambda a, b: [a.sin(), a.cos(), a.tanh(), a.sigmoid()],
    "activations": lambda a, b: [F.silu(a), F.leaky_relu(a, 0.2), F.relu6(a)],
    "hard gates": lambda a, b: [F.hardswish(a), F.hardsigmoid(a)],
    "gelu": lambda a, b: [F.gelu(a.clamp(-9, 9), approximate=way) for way in ("none", "tanh")],
    "bounds": lambda a, b: [a.maximum(b), a.minimum(b), a.clamp(max=0.5), a.clamp_min(0.1)],
    "products": lambda a, b: [a.addcmul(a, b, value=0.5), a.addcdiv(a, b, value=-2)],
    "masks": lambda a, b: [a < b, a <= 0.1, a > 0.1, a >= b, a == 0.1, a != b, a * (b > 0)],
    "choices": lambda a, b: [torch.where(a > b, a, b), a.masked_fill(b < 0, -7)],
    "layouts": lambda a, b: [a.t() * b, a[::2, 1:] + b[0, 1:], a.t().contiguous(), a[2, 3] * b],
    "casts": lambda a, b: [a.double() + b, a.bfloat16(), (a > 0).half()],
    "backward": lambda a, b: [
        aten.tanh_backward(a, b.tanh()),
        aten.sigmoid_backward(a, b.sigmoid()),
        aten.silu_backward(a.clamp(-9, 9), b),
        aten.gelu_backward(a.clamp(-9, 9), b.clamp(-9, 9)),
        aten.gelu_backward(a.clamp(-9, 9), b.clamp(-9, 9), approximate="tanh"),
        aten.threshold_backward(a, b, 0),
        aten.leaky_relu_backward(a, b, 0.2, False),
        aten.native_dropout_backward(a, b > 0, 2.0),
    ],
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", OPERATORS)
def test_a_fused_operator_gives_eagers_values(device, name, dtype):
    def function(a, b):
        # Each result feeds a cast, so none is left out of a group for want of a neighbour.
        return [result.to(torch.float64, copy=True) for result in OPERATORS[name](a, b)]

    values = torch.cat([torch.tensor(SPECIAL), torch.randn(7)]).to(device, dtype)
    a, b = (side.contiguous() for side in torch.meshgrid(values, values, indexing="ij"))
    fast, wanted = parallelize(function, mode="threads", fusion="on"), function(a, b)
    fast(a, b)
    tolerance = 1e-5 if dtype == torch.float32 else 4e-3
    assert_close(fast(a, b), wanted, rtol=tolerance, atol=tolerance, equal_nan=True)
    _, fused_tasks, was_fused = tasks_of(fast, a, b)
    # The CPU's kernels round half precision and choose among zeros in ways that depend on layouts.
    is_partial = device == "cpu" and (
        dtype == torch.float16 or name in ("gelu", "bounds", "backward", "hard gates")
    )
    assert is_partial or (was_fused and fused_tasks <= len(wanted))


ROUNDINGS = {
    "a number to a power": lambda x: 0.99 ** (x * 64),
    "a scaled difference": lambda x: torch.sub(x, x * 1, alpha=1.003) * 2,
    "a large number": lambda x: (x * 6e4 + 1e5) * 0.5,
    "a quotient": lambda x: (x * 2 / 3).neg(),
    "a cube": lambda x: (x * 2) ** 3,
    "a wider number": lambda x: (x[3] * 2 > torch.tensor(0.1)).to(x.dtype),
    "a threshold": lambda x: aten.threshold_backward(x + 1, x * 2, 0.1) * 3,
    "derivatives": lambda x: aten.tanh_backward(x * 3, x) + aten.sigmoid_backward(x * 3, x),
    "zeros of relu": lambda x: 1 / (-x).relu(),
    "zeros of clamp": lambda x: 1 / (-x).clamp(min=0) + 1 / x.clamp(max=0).abs(),
    "zeros of an upper bound": lambda x: 1 / (-x).clamp(max=0),
    "zeros of maximum": lambda x: 1 / x.maximum(-x),
    "zeros of minimum": lambda x: 1 / x.minimum(-x),
    "gelu at infinity": lambda x: F.gelu(1 / x[:2].repeat(32)) * 2,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ROUNDINGS)
def test_a_fused_formula_rounds_as_eager_does(device, name, dtype):
    x = torch.cat([torch.tensor([0.0, -0.0, -1, 0.05]), torch.randn(60)]).to(device, dtype)
    fast, wanted = parallelize(ROUNDINGS[name], mode="serial", fusion="on"), ROUNDINGS[name](x)
    fast(x)
    exact = {} if dtype == torch.float32 else {"rtol": 0, "atol": 0}
    assert_close(fast(x), wanted, equal_nan=True, **exact)
    assert fast.stats.replayed == 1


def test_what_has_no_formula_is_left_alone(device):
    def function(x, whole):
        return x.div(0.3, rounding_mode="floor") + 1, whole * 3 + 1, x * whole, (x * 9).long() + 1

    def arguments():
        return torch.randn(8, device=device), torch.randint(1 << 60, (8,), device=device)

    assert_as_eager(function, arguments, mode="threads", fusion="on")


def test_a_compared_number_takes_the_tensors_type(device):
    def function(x, number):
        return (number == x).float(), (torch.tensor(0.1, dtype=torch.float64) == x).float()

    def arguments():
        return torch.full((2,), 0.1, device=device), torch.tensor(0.1, dtype=float, device=device)

    assert_as_eager(function, arguments, mode="threads", fusion="on")


def test_an_argument_may_start_anywhere(device):
    fast = parallelize(lambda x: (x[3:] * 2).tanh(), mode="replay", fusion="on")
    whole = torch.randn(1040, device=device)
    for start in (0, 1, 1, 1, 1, 5):
        x = whole[start : start + 1027]
        assert_close(fast(x), (x[3:] * 2).tanh())
    assert tasks_of(fast, x) == (2, 1, True)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolutions_bias_and_batch_norm_join_the_activation(device, layout):
    model = nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
    for tensor in model[1].state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) + 0.5)
    fast, plain = twins(model.eval().to(memory_format=layout), device, mode="replay", fusion="on")
    with torch.no_grad():
        for _ in range(3):
            x = torch.randn(2, 4, 9, 9, device=device).to(memory_format=layout)
            assert_close(fast(x), plain(x), rtol=1e-5, atol=1e-5)
        # Only cuDNN adds the bias apart.
        fused_tasks = 1 if layout is torch.contiguous_format else 2
        assert tasks_of(fast, x) == (4 if device == "cuda" else 3, fused_tasks, True)


def test_a_rotation_of_halves_is_one_kernel(device):
    def rotate(q, cos, sin):
        q = q.transpose(1, 2)
        return q * cos + torch.cat([-q[..., 8:], q[..., :8]], -1) * sin

    def arguments():
        return [torch.randn(shape, device=device) for shape in ((2, 5, 3, 16), (5, 16), (5, 16))]

    fast = assert_as_eager(rotate, arguments, mode="replay", fusion="on")
    assert tasks_of(fast, *arguments()) == (5, 1, True)


def test_lookups_and_cache_updates_join_their_neighbours(device):
    words, places, weights = (torch.randn(count, 32, device=device) for count in (50, 9, 32))

    def step(ids, at, cache):
        x = F.layer_norm(F.embedding(ids, words) + places.index_select(0, at), [32])
        cache.index_copy_(1, at, (x @ weights).view(3, 4, 8).transpose(0, 1))

    def arguments():
        ids, at = torch.randint(50, (3,), device=device), torch.randperm(9, device=device)[:3]
        return ids, at.clone(), torch.randn(4, 9, 8, device=device)

    fast = parallelize(step, mode="replay", fusion="on")
    for _ in range(4):
        ids, at, cache = arguments()
        wanted = cache.clone()
        fast(ids, at, cache), step(ids, at, wanted)
        assert_close(cache, wanted, rtol=1e-4, atol=1e-4)
    # On the CPU an index may raise an error between the writes, so the call is live.
    assert device == "cpu" or tasks_of(fast, ids, at, cache) == (6, 2, True)


def test_a_bad_index_in_a_fused_kernel_fails_an_assertion_as_in_eager(gpu):
    script = """
import torch
from launcher.torch import parallelize
table, ids = torch.randn(9, 8, device="cuda"), torch.tensor([8], device="cuda")
fast = parallelize(lambda ids: table.index_select(0, ids).tanh(), mode="replay", fusion="on")
for _ in range(3):
    fast(ids)
print(fast.describe(ids), flush=True)
print(fast(ids + 1))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "last run: replay, fused" in done.stdout
    assert done.returncode != 0
    assert "an index is out of range" in done.stdout + done.stderr


def test_a_backward_pass_is_fused(device):
    fast, plain = twins(nn.LSTMCell(8, 8), device, mode="replay", fusion="on")
    gate = parallelize(lambda h, c: (h.sigmoid() * c.tanh()).square(), mode="replay", fusion="on")
    for _ in range(3):
        x = torch.randn(4, 8, device=device)
        gate(*(state := fast(x))).sum().backward()
        h, c = plain(x)
        (h.sigmoid() * c.tanh()).square().sum().backward()
        assert_same_state(fast, plain)
    assert len(re.findall(r"last run: replay, fused", gate.describe(*state))) == 2


def test_the_switch(device):
    x = torch.randn(8, device=device)
    for options in ({"fusion": "off"}, {"mode": "replay"}):
        fast = parallelize(lambda x: (x * 2).tanh(), **options)
        for _ in range(60):
            fast(x)
        assert tasks_of(fast, x) == (2, 1, False)
    with pytest.raises(ValueError, match='fusion is "auto", "on" or "off", not True'):
        parallelize(torch.sin, fusion=True)
