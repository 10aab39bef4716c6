"""Other layouts, other kernels, and operators that are spelled out, give eager's results."""

import copy
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch_support import assert_same_state, tasks_of, twins

from launcher.torch import parallelize

FUSED = {"mode": "replay", "fusion": "on"}
LOOSE = {"rtol": 5e-3, "atol": 5e-3}


def passes_of(fast, *args):
    return re.findall(r"passes if fused: (.*)", fast.describe(*args))


def test_large_convolutions_keep_their_channels_last_out_of_sight(device):
    first, second, third = (nn.Conv2d(64, 64, 3, padding=1).to(device) for _ in range(3))
    norm = nn.BatchNorm2d(64).to(device).eval()

    @torch.no_grad()
    def block(x):
        y = norm(first(x)).relu_()
        y = third(second(y).relu() + y * y[:, :, :1, :1].tanh())
        y = torch.cat([first(second(first(y).relu())), y], 1)
        return F.max_pool2d(y, 4).tanh_()

    fast = parallelize(block, **FUSED)
    for _ in range(3):
        x = torch.randn(1, 64, 128, 120, device=device)
        assert_close(fast(x), block(x), **LOOSE, check_stride=True)
    assert "change_layouts" in passes_of(fast, x)[0]


def test_two_images_of_one_storage_stay_apart_between_large_convolutions(device):
    convolve = nn.Conv2d(128, 128, 3, padding=1).to(device).requires_grad_(False)

    def block(x, v):
        y = convolve(convolve(convolve(x)))
        return convolve(convolve(convolve(y.addcmul(v[:, :, :, None], v[:, :, None, :]))))

    fast = parallelize(block, **FUSED)
    for _ in range(2):
        x, v = (torch.randn(shape, device=device) for shape in ((1, 128, 64, 64), (1, 128, 64)))
        assert_close(fast(x, v), block(x, v), **LOOSE)
    assert fast.stats.replayed == 1


@pytest.mark.parametrize("norm", [nn.Identity, nn.BatchNorm2d])
def test_a_training_step_keeps_its_channels_last(device, norm):
    def layer(width):
        return nn.Conv2d(64, 64, width, padding=width // 2), norm(64), nn.Tanh()

    model = nn.Sequential(*layer(3), *layer(1), *layer(3), nn.AvgPool2d(2), *layer(3)).to(device)
    plain = copy.deepcopy(model)

    def step(model, x):
        model.zero_grad()
        loss = (model(x) - x[:, :, ::2, ::2]).square().mean()
        loss.backward()
        return loss.detach()

    fast = parallelize(step, **FUSED)
    for _ in range(4):
        x = torch.randn(2, 64, 96, 80, device=device)
        assert_close(fast(model, x), step(plain, x), rtol=1e-4, atol=0)
        assert_same_state(model, plain, rtol=2e-2, atol=1e-4)
    assert all(p.grad.is_contiguous() for p in model.parameters())
    # On the CPU a batch's statistics keep their layout, and converting around them is no gain.
    is_converted = norm is nn.Identity or device == "cuda"
    assert ("change_layouts" in passes_of(fast, model, x)[0]) == is_converted


def test_batch_statistics_far_from_zero_keep_their_digits(device):
    layers = [nn.Conv2d(64, 64, 3, padding=1) for _ in range(4)]
    model = nn.Sequential(*layers[:2], nn.BatchNorm2d(64), *layers[2:]).requires_grad_(False)
    model[1].bias += 300
    fast, plain = twins(model, device, **FUSED)
    for _ in range(3):
        x = torch.randn(2, 64, 96, 80, device=device)
        assert_close(fast(x), plain(x), rtol=0, atol=3e-3)
        assert_same_state(fast, plain, rtol=1e-4, atol=1e-4)
    assert device == "cpu" or "change_layouts" in passes_of(fast, x)[0]


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_layer_norm_of_equal_values_is_its_shift(device, is_trained):
    norm = nn.LayerNorm(768, eps=1e-12, device=device).requires_grad_(is_trained)
    fast = parallelize(lambda x: norm(x * 3), **FUSED)
    # This call is eager's, whose mean may be off by a bit on a GPU.
    fast(torch.zeros(64, 768, device=device))
    for _ in range(3):
        x = torch.randn(64, 1, device=device).repeat(1, 768)
        assert not fast(x).any()
    assert tasks_of(fast, x) == (2, 1, True)


def test_a_later_backward_pass_through_large_convolutions_is_eagers(device):
    layers = [it for _ in range(3) for it in (nn.Conv2d(64, 64, 3, padding=1), nn.Tanh())]
    fast, plain = twins(nn.Sequential(*layers), device, **FUSED)
    for _ in range(2):
        x = torch.randn(2, 64, 96, 80, device=device, requires_grad=True)
        got, wanted = (
            torch.autograd.grad(way(x).square().mean(), [x, *way.parameters()])
            for way in (fast, plain)
        )
        for ours, theirs in zip(got, wanted, strict=True):
            assert_close(ours, theirs, rtol=0, atol=5e-3 * theirs.abs().max(), check_stride=True)
    assert fast.stats.replayed == 1


def test_a_deep_product_with_a_bias_is_eagers(device):
    fast, plain = twins(nn.Linear(1 << 16, 3).requires_grad_(False), device, **FUSED)
    for _ in range(3):
        x = torch.randn(2, 1 << 16, device=device)
        assert_close(fast(x), plain(x), rtol=1e-4, atol=1e-4)
    assert passes_of(fast, x) == ["call_matmul"]


ROW_WORK = {
    "layer norm": lambda x, w: F.layer_norm(x, w.shape, w, w * 2),
    "without parameters": lambda x, w: F.layer_norm(x, w.shape) * w,
    "with only a shift": lambda x, w: F.layer_norm(x, w.shape, None, w),
    "RMS norm": lambda x, w: F.rms_norm(x, w.shape, w, 1e-5),
    "softmax": lambda x, w: x.softmax(-1) * w,
    "log softmax": lambda x, w: x.log_softmax(-1) * w,
}


@pytest.mark.parametrize(("rows", "row"), [((3, 5), (24,)), ((1,), (7, 6))])
@pytest.mark.parametrize("name", ROW_WORK)
def test_norms_and_softmax_join_their_neighbours_in_training(device, name, rows, row):
    def step(x, w):
        y = ROW_WORK[name](x + x.sin() + 30, w)
        return y.detach(), torch.autograd.grad(y.cos().sum(), [x, w])

    fast = parallelize(step, **FUSED)
    for _ in range(3):
        x, w = (torch.randn(it, device=device, requires_grad=True) for it in (rows + row, row))
        assert_close(fast(x, w), step(x, w), rtol=1e-4, atol=1e-4)
    operators, tasks, is_fused = tasks_of(fast, x, w)
    assert is_fused
    assert tasks < operators
    # On the CPU, an RMS norm is made of simple operators already.
    assert "spell_out" in passes_of(fast, x, w)[0] or (name, device) == ("RMS norm", "cpu")
