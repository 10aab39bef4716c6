"""A recording is never used once it no longer stands for the function."""

import gc
import os
import random
import sys
import time
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_support import Towers

from launcher.torch import EagerFallbackWarning, MismatchError, parallelize, temporary_bytes

SCALE = 2.0


class Settings:
    shift = 0.0

    def __init__(self):
        self.gain = 1.0
        self.unrelated = 0


def first_layer(model):
    return model.towers[0][0]


CHANGES = {
    "updated": lambda m, s: first_layer(m).weight.data.mul_(2),
    "loaded": lambda m, s: m.load_state_dict(Towers().state_dict()),
    "assigned": lambda m, s: m.load_state_dict(Towers().state_dict(), assign=True),
    "data": lambda m, s: setattr(first_layer(m).bias, "data", torch.ones(16)),
    "parameter": lambda m, s: setattr(first_layer(m), "bias", nn.Parameter(torch.ones(16))),
    "layer": lambda m, s: m.towers[1].__setitem__(2, nn.ReLU()),
    "appended": lambda m, s: m.towers.append(nn.Sigmoid()),
    "hook": lambda m, s: first_layer(m).register_forward_hook(lambda _, x, y: y * 3),
    "frozen": lambda m, s: m.requires_grad_(False),
    "attribute": lambda m, s: setattr(s, "gain", 3.0),
    "class attribute": lambda m, s: setattr(type(s), "shift", 3.0),
    "shadowing attribute": lambda m, s: setattr(s, "shift", 3.0),
    "global": lambda m, s: globals().update(SCALE=SCALE + 1),
}


# After a dozen calls, a recording is started before its guards are checked.
@pytest.mark.parametrize("calls", [2, 12])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(change, calls):
    model, settings, x = Towers(), type("Mine", (Settings,), {})(), torch.randn(2, 16)

    def function(x):
        return model(x) * SCALE * settings.gain + settings.shift

    fast = parallelize(function)
    for _ in range(calls):
        fast(x)
    CHANGES[change](model, settings)
    for _ in range(2):
        got, wanted = fast(x), function(x)
        assert_close(got, wanted)
        assert got.requires_grad == wanted.requires_grad
    assert fast.stats.replayed >= calls


def test_a_stale_recording_never_writes_draws_or_indexes(device):
    total, settings = torch.zeros((), device=device), Settings()
    tables = [torch.arange(2.0, device=device)]
    add = parallelize(lambda: total.add_(settings.gain))
    draw = parallelize(lambda: torch.rand(3, device=device) * settings.gain)
    pick = parallelize(lambda i: tables[0][i])
    for _ in range(12):
        add(), draw(), pick(torch.tensor([1], device=device))
    settings.gain, tables[0] = 100.0, torch.arange(9.0, device=device)
    assert add().item() == 112
    assert pick(torch.tensor([8], device=device)).item() == 8
    torch.manual_seed(0)
    drawn = draw()
    torch.manual_seed(0)
    assert_close(drawn, torch.rand(3, device=device) * 100)


def test_memory_that_was_given_up_is_not_read(device):
    weights = [torch.ones(1 << 24, device=device)]
    fast = parallelize(lambda: weights[0].sum(), mode="threads")
    for _ in range(12):
        fast()
    weights[0].untyped_storage().resize_(0)
    torch.cuda.empty_cache()
    weights[0] = torch.ones(3, device=device)
    assert fast().item() == 3


def test_a_rebound_closure_is_noticed_and_unrelated_state_is_not():
    settings, bias = Settings(), torch.zeros(())
    fast = parallelize(lambda x: x * settings.gain + bias)
    for step in range(6):
        settings.unrelated += 1
        if step == 3:
            bias = torch.ones(())
        assert fast(torch.ones(())).item() == 1 + bias.item()
    assert fast.stats.recorded == 2


def test_an_attribute_read_by_reflection_is_noticed():
    settings = Settings()
    fast = parallelize(lambda x, name: x * getattr(settings, name))
    for settings.gain in (1, 1, 2, 2):
        assert fast(torch.ones(()), "gain").item() == settings.gain
    assert fast.stats.replayed == 2


def test_side_effects_happen_only_while_recording():
    calls = []
    fast = parallelize(lambda x: calls.append(1) or x + 1)
    assert [fast(torch.tensor(i)).item() for i in range(6)] == [1, 2, 3, 4, 5, 6]
    assert len(calls) == fast.stats.recorded == 2


def test_state_built_on_the_first_call_is_fine():
    model = nn.Sequential(nn.Linear(3, 3))
    cache = {}

    def function(x):
        if "table" not in cache:
            cache["table"] = torch.arange(3.0)
        return model(x) + cache["table"]

    fast, x = parallelize(function), torch.ones(3)
    assert_close([fast(x) for _ in range(4)], [function(x)] * 4)
    assert fast.stats.replayed == 2


def test_lazy_modules_are_recorded_once_initialized():
    fast, x = parallelize(nn.LazyLinear(3)), torch.ones(2, 2)
    outputs = [fast(x) for _ in range(4)]
    assert_close(outputs, outputs[:1] * 4)
    assert fast.stats.replayed == 2


def test_a_changed_numpy_array_is_noticed():
    gains = np.ones(2)
    fast = parallelize(lambda x: x * float(gains[0]))
    for gains[0] in (1, 1, 2, 2):
        assert fast(torch.ones(())).item() == gains[0]
    assert fast.stats.replayed == 2


def test_a_subclass_of_tensor_keeps_its_class():
    class Tagged(torch.Tensor):
        pass

    fast = parallelize(lambda x: x + 1)
    fast(torch.ones(2))
    with pytest.warns(EagerFallbackWarning, match="not dense and ordinary"):
        assert type(fast(torch.ones(2).as_subclass(Tagged))) is Tagged


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.h = torch.zeros(3)

    def forward(self, x):
        self.h = self.h + x
        return self.h * 2


class WarmUp(nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += 1
        return x * 2 if self.steps > 4 else x + 0


def seeded(x):
    torch.manual_seed(7)
    return x + torch.rand(3)


def from_array():
    array = np.zeros(3, np.float32)
    return lambda x: x + torch.from_numpy(np.add(array, 1, out=array))


def forgiving(x):
    try:
        return x[x.long() + 1]
    except IndexError:
        return x


def unpacked(x):
    packed = nn.utils.rnn.PackedSequence(x, torch.tensor([2, 1]))
    return nn.utils.rnn.pad_packed_sequence(packed)[0]


UNRECORDABLE = {
    "catches an error": lambda: forgiving,
    r"tensor_split\(\) its sizes": lambda: lambda x: x.tensor_split(x[:1].long())[0] + 1,
    r"sequence\(\) its sizes": lambda: unpacked,
    "value into Python": lambda: lambda x: x * x.sum().item(),
    r"tolist\(\)": lambda: lambda x: x * x.tolist()[0],
    r"numpy\(\)": lambda: lambda x: x * float(x.numpy()[0]),
    "list of tensors": lambda: lambda x: torch.tensor([x[0], x[1]]),
    "depends on values": lambda: lambda x: x[x > 2],
    "address": lambda: lambda x: x + (x.data_ptr() > 0),
    "stores a tensor": Recurrent,
    "also reads": WarmUp,
    "seeds": lambda: seeded,
    "in Python or NumPy": lambda: lambda x: x * random.random(),
    "NumPy array": from_array,
    "pass it as an argument": lambda: (lambda it: lambda x: x * next(it))(iter(torch.arange(9.0))),
    "sparse": lambda: lambda x: x.to_sparse().to_dense(),
}


@pytest.mark.parametrize("reason", UNRECORDABLE)
def test_what_cannot_be_recorded_runs_eagerly_with_one_warning(reason):
    fast, plain = parallelize(UNRECORDABLE[reason]()), UNRECORDABLE[reason]()
    runs = []
    with pytest.warns(EagerFallbackWarning, match=reason) as caught:
        for function in (fast, plain):
            random.seed(0)
            runs.append([function(torch.arange(3.0) + i) for i in range(7)])
    assert_close(*runs)
    assert [warning.filename for warning in caught] == [__file__]
    assert fast.stats.replayed == 0


def test_the_warning_names_the_line():
    def function(x):
        y = x * 2
        return y if y.sum() > 0 else -y

    line = function.__code__.co_firstlineno + 2
    fast = parallelize(function)
    with pytest.warns(EagerFallbackWarning, match=f"test_torch_staleness.py:{line} "):
        fast(torch.ones(2))
    assert f":{line} it reads a tensor's value" in fast.describe(torch.ones(2))


def test_a_scheduler_stepped_inside_is_not_skipped():
    weight = torch.zeros((), requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1.0)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)

    @parallelize
    def step():
        optimizer.zero_grad()
        (weight * 1).backward()
        optimizer.step()
        scheduler.step()

    with pytest.warns(EagerFallbackWarning, match="scheduler"):
        for _ in range(6):
            step()
    assert weight.item() == -4.5


def test_shapes_that_never_recur_are_not_recorded():
    fast = parallelize(lambda x: x + 1)
    for size in range(1, 40):
        assert fast(torch.zeros(size)).sum() == size
    assert fast.stats.recorded == 1


def test_a_function_that_keeps_missing_goes_eager():
    settings = Settings()
    fast = parallelize(lambda x: x * settings.gain)
    with pytest.warns(EagerFallbackWarning, match="keeps being called with new"):
        for settings.gain in range(60):
            assert fast(torch.ones(())).item() == settings.gain
    assert fast.stats.eager > 30


def test_check_catches_state_that_cannot_be_watched(monkeypatch):
    fast = parallelize(lambda x: x * int(os.getenv("LAUNCHER_TEST_GAIN")), check=True)
    monkeypatch.setenv("LAUNCHER_TEST_GAIN", "2")
    assert [fast(torch.ones(())).item() for _ in range(2)] == [2, 2]
    monkeypatch.setenv("LAUNCHER_TEST_GAIN", "3")
    with pytest.raises(MismatchError, match="output 0 differs"):
        fast(torch.ones(()))


def test_nothing_outlives_the_function():
    model, x = Towers(), torch.ones(2, 16)
    fast = parallelize(model)
    for _ in range(3):
        fast(x).sum().backward()
    references = [weakref.ref(thing) for thing in (model, x)]
    del model, fast, x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_dropped_function_frees_its_temporaries(device):
    fast, x = parallelize(lambda x: x.sin().sum(), fusion="off"), torch.ones(1 << 24, device=device)
    fast(x), fast(x).item()
    held = temporary_bytes(device)
    del fast
    gc.collect()
    deadline = time.monotonic() + 10
    while temporary_bytes(device) > held - x.nbytes:
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_another_pytorch_gets_a_message(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "9.0.0")
    with pytest.raises(ImportError, match=r"built for PyTorch 2\.11.*but 9\.0\.0 is installed"):
        sys.modules["launcher.torch._build"].require_matching_torch()
