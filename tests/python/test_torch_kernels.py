"""Products, convolutions and norms give eager's values in our own kernels."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch_support import Towers, assert_same_runs

from launcher.torch import parallelize


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.given, self.kept = nn.Linear(16, 48), nn.Linear(16, 48)

    def forward(self, xs):
        h = xs[:, 0]
        for x in xs.unbind(1):
            a, b, c = (self.given(x) + self.kept(h)).chunk(3, 1)
            h = a.sigmoid() * b.tanh() + c.sigmoid() * h
        return h


def mobile_block():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU6(inplace=True)),
        *(nn.Conv2d(16, 16, 5, padding=2, groups=16), nn.Hardswish()),
        *(nn.Conv2d(16, 24, 1, bias=False), nn.GroupNorm(4, 24), nn.SiLU()),
        *(nn.Conv2d(24, 8, (1, 3), groups=2, dilation=2), nn.AdaptiveAvgPool2d(1)),
    )


MODELS = {
    "towers": (lambda: Towers(count=4), (5, 16)),
    "recurrent": (Recurrent, (4, 8, 16)),
    "encoder": (lambda: nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu"), (7, 2, 32)),
    "norms": (
        lambda: nn.Sequential(nn.RMSNorm(40, 1e-5), nn.LayerNorm(40), nn.Softmax(0)),
        (9, 40),
    ),
    "images": (mobile_block, (2, 3, 15, 17)),
    "sound": (lambda: nn.Sequential(nn.Conv1d(4, 8, 5, 2, 1), nn.Tanh()), (2, 4, 33)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_eagers_values_and_gradients(device, name, trains, dtype):
    make, shape = MODELS[name]
    model = make().to(device, dtype).eval().requires_grad_(trains)
    fast = parallelize(model, mode="replay", fusion="on")
    share = 4e-2 if dtype == torch.bfloat16 else 2e-3 if name in ("images", "sound") else 1e-4
    for _ in range(3):
        x, runs = torch.randn(shape, device=device, dtype=dtype), []
        for one in (fast, model):
            y = one(x)
            weights = torch.arange(y.numel(), device=device).view(y.shape).cos().to(dtype)
            grads = torch.autograd.grad(y, list(model.parameters()), weights) if trains else ()
            runs.append([y.flatten(), torch.cat([y.flatten(), *(it.flatten() for it in grads)])])
        for got, wanted in zip(*runs, strict=True):
            assert_close(got, wanted, rtol=0, atol=share * wanted.abs().max().item())
        with torch.no_grad():  # No kernel may keep a weight from an earlier call.
            for parameter in model.parameters():
                parameter.mul_(0.9)
    assert fast.stats.replayed >= 1 and re.search(r"last run: \w+, fused", fast.describe(x))


def test_deterministic_algorithms_keep_pytorchs_own_sums(device, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    a, b = torch.randn(2, 64, 300, device=device)
    fast = parallelize(lambda a, b: (a @ b.T).sum(1), mode="serial", fusion="on")
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        assert_close([fast(a, b) for _ in range(3)], [(a @ b.T).sum(1)] * 3, rtol=0, atol=0)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dropout", [0.0, 0.3])
@pytest.mark.parametrize("is_whole", [False, True])
def test_attention_in_float32_is_replayed_with_its_seeds(gpu, mode, dropout, is_whole):
    def program(wrap):
        def attend(x):
            y = F.scaled_dot_product_attention(x, x * 2, x, dropout_p=dropout).square().sum()
            return torch.autograd.grad(y, x)[0] if is_whole else y

        fast = wrap(attend)
        while True:
            x = torch.randn(2, 2, 16, 8, device=gpu, requires_grad=True)
            yield fast(x) if is_whole else torch.autograd.grad(fast(x), x)

    assert assert_same_runs(program, calls=40, mode=mode).stats.replayed >= 38
