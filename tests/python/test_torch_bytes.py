"""Operators that only allocate, clear or copy, which live calls launch with no operator."""

import itertools

import pytest
import torch
from torch_support import assert_same_runs


def behind(x):
    """The same values, by way of enough work that the worker finds a queue."""
    wide = torch.ones(192, 192, device=x.device)
    for _ in range(4):
        wide = (wide @ wide) / 192
    return x * wide[0, 0].to(x.dtype)


# A row of 3 bytes is not aligned, and one of 9,000 floats is too long to share a launch.
@pytest.mark.parametrize(
    ("dtype", "width"),
    [(torch.uint8, 3), (torch.float32, 5), (torch.float32, 9000), (torch.complex64, 64)],
)
def test_each_sees_what_the_one_before_has_written(device, dtype, width):
    def shuffle(x):
        x = behind(x)
        found = [torch.zeros(2, width, dtype=dtype, device=device), x.new_zeros(width)]
        for row in range(-3, 3):
            table = x.new_empty_strided(x.shape, x.stride()).copy_(x)
            kept = table[row].clone()
            table[row].copy_(torch.zeros_like(kept))
            table[row - 1 if row > 0 else row + 1].copy_(kept)
            x = table.clone()
            table[1:].zero_()
            table.T[1].zero_()
            found += table, torch.ops.aten.select_backward(kept, x.shape, 0, row)
            found += [torch.ops.aten.select_backward(x[:, 0].clone(), x.shape, 1, row)]
            x[row].copy_(found[-2][row])
        return [x, *found]

    def program(wrap):
        function = wrap(shuffle)
        while True:
            yield function(torch.randint(1, 99, (3, width), device=device).to(dtype))

    assert assert_same_runs(program, mode="live").stats.live == 6


def test_a_table_filled_in_place_has_eagers_gradient(device):
    def fill(scores, weight):
        table = torch.zeros_like(scores)
        for t in range(len(scores)):
            table[t] = (table[t - 1].clone() @ weight).tanh() + scores[t]
        return table.sum()

    def program(wrap):
        function = wrap(fill)
        for length in itertools.count(20):
            given = [
                torch.randn(it, 8, device=device).div(4).requires_grad_() for it in (length, 8)
            ]
            yield torch.autograd.grad(function(*given), given)

    assert_same_runs(program, mode="live")


@pytest.mark.parametrize("mode", ["live", "auto", "replay"])
@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize("write", ["zero_", "copy_", "add_"])
def test_a_write_leaves_a_lazy_clone_alone(device, mode, is_argument, write):
    def program(wrap):
        kept = torch.randn(8, device=device)

        def change(x, *given):
            for _ in range(12):
                target = given[0] if given else kept
                target.zero_() if write == "zero_" else getattr(target, write)(x)
                x = x + 1

        function = wrap(change)
        for call in itertools.count():
            kept.add_(1)
            twin = torch._lazy_clone(kept) if call % 4 == 3 else kept.clone()
            function(torch.randn(8, device=device), *([kept] if is_argument else []))
            yield kept, twin

    assert_same_runs(program, calls=12, mode=mode)


@pytest.mark.parametrize("change", ["result", "argument"])
def test_a_change_through_data_beside_a_lazy_clone_gives_eagers_gradients(device, change):
    def program(wrap):
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()).to(device)
        fast = wrap(model)
        for call in itertools.count():
            y = fast(x := torch.randn(5, 4, device=device))
            twin = y.detach()
            if call == 3 and change == "result":
                twin = torch._lazy_clone(twin)
                y.data.add_(1)
            elif call == 3:
                x.data = torch._lazy_clone(torch.ones_like(x))
            y.sum().backward()
            yield model[0].weight.grad, twin

    assert assert_same_runs(program).stats.replayed >= 2
