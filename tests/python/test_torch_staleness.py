"""A recording is never used once it no longer stands for the function."""

import gc
import itertools
import logging
import random
import sys
import threading
import time
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_support import Towers, assert_same_runs

from launcher.torch import (
    EagerFallbackWarning,
    MismatchError,
    _native,
    parallelize,
)
from launcher.torch.calls.recording import Recording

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


def test_side_effects_happen_on_every_call(capsys, caplog):
    calls, model = [], nn.Tanh()
    model.register_forward_hook(lambda *_: calls.append("hook"))
    effects = [
        lambda x: calls.append("list"),
        model,
        lambda x: print("printed"),
        lambda x: list(map(print, ["printed"])),
        lambda x: logging.getLogger(__name__).warning("logged"),
        lambda x: warnings.warn("warned", stacklevel=1),
    ]
    with pytest.warns(UserWarning) as caught:
        for effect in effects:
            fast = parallelize(lambda x, effect=effect: (effect(x), x + 1)[1])
            assert [fast(torch.tensor(i * 1.0)).item() for i in range(6)] == [1, 2, 3, 4, 5, 6]
    assert calls == ["list"] * 6 + ["hook"] * 6 and capsys.readouterr().out == "printed\n" * 12
    assert len(caplog.records) == len(caught) == 6


def test_a_change_that_is_put_back_does_not_matter():
    settings = Settings()

    @parallelize
    def fast(x):
        earlier, settings.gain = settings.gain, 5.0
        with torch.no_grad():
            y = x * settings.gain
        settings.gain = earlier
        return y * settings.gain

    for settings.gain in (1.0, 1.0, 2.0, 2.0):
        assert fast(torch.ones(())).item() == 5 * settings.gain
    assert fast.stats.replayed == 2


def test_a_returned_variable_is_that_very_object():
    kept = [1]
    fast = parallelize(lambda x: (x + 1, kept))
    assert all(fast(torch.ones(()))[1] is kept for _ in range(3)) and fast.stats.replayed == 2
    given = [torch.ones(())]
    fast = parallelize(lambda tensors: (tensors[0] + 1, tensors))
    assert all(fast(given)[1] is given for _ in range(3))


def test_an_arguments_own_attribute_is_noticed():
    fast = parallelize(lambda x: x * getattr(x, "gain", 1))
    for gain in (None, None, 2, 2, 3):
        x = torch.ones(())
        if gain:
            x.gain = gain
        assert fast(x).item() == (gain or 1)


def test_an_arguments_attribute_matters_only_if_it_is_read():
    fast = parallelize(lambda x: x.neg())
    for name, wanted in [("label", -1)] * 3 + [("neg", 7)] * 3:
        x = torch.ones(())
        setattr(x, name, lambda: torch.tensor(7.0))
        assert fast(x).item() == wanted
    assert fast.stats.replayed == 2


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


def test_a_subclass_of_tensor_keeps_its_class():
    class Tagged(torch.Tensor):
        pass

    fast = parallelize(lambda x: x + 1)
    fast(torch.ones(2))
    assert type(fast(torch.ones(2).as_subclass(Tagged))) is Tagged


def test_a_call_that_gets_nothing_warns_once():
    fast, x = parallelize(lambda x: x * 2), torch.eye(2).to_sparse()
    with pytest.warns(EagerFallbackWarning, match="not dense and ordinary") as caught:
        assert_close([fast(x) for _ in range(3)], [x * 2] * 3)
    assert [warning.filename for warning in caught] == [__file__]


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


def by_thread():
    local = threading.local()
    local.gain = 2
    return lambda x: x * local.gain


def switching_gradients(x):
    torch.set_grad_enabled(not torch.is_grad_enabled())
    return x + 1


UNPROVABLE = {
    "meets an error": lambda: forgiving,
    "tensor_split": lambda: lambda x: x.tensor_split(x[:1].long())[0] + 1,
    "_pad_packed_sequence": lambda: unpacked,
    "value into Python": lambda: lambda x: x * x.sum().item(),
    "tolist": lambda: lambda x: x * (x + 1).tolist()[0],
    "numpy": lambda: lambda x: x * float((x + 1).numpy()[0]),
    "reads a tensor's value": lambda: lambda x: torch.tensor([x[0] * 2, x[1] * 2]),
    "aten::index": lambda: lambda x: x[x > 2],
    "data_ptr": lambda: lambda x: x + ((x + 1).data_ptr() > 0),
    'changes "steps"': WarmUp,
    "test_torch_staleness.py": lambda: seeded,
    "Random.random": lambda: lambda x: x * random.random(),
    "from_numpy": from_array,
    "iterator": lambda: (lambda it: lambda x: x * next(it))(iter(torch.arange(9.0))),
    "sparse": lambda: lambda x: x.to_sparse().to_dense(),
    "_thread._local": by_thread,
    "uses time": lambda: lambda x: x + (time.time() > 0),
    "leaves a mode": lambda: switching_gradients,
    "linalg": lambda: lambda x: torch.linalg.inv(x.diag() + torch.eye(3)),
}


@pytest.mark.parametrize("reason", UNPROVABLE)
def test_what_cannot_be_proved_runs_live_and_says_why(reason):
    def program(wrap):
        random.seed(0)
        function = wrap(UNPROVABLE[reason]())
        for i in itertools.count():
            yield function(torch.arange(3.0) + i), torch.is_grad_enabled()

    with torch.enable_grad():
        fast = assert_same_runs(program, calls=8)
    assert fast.stats.live == 8
    assert reason in fast.describe(torch.arange(3.0)).partition("\n")[0]


def test_the_description_names_the_line():
    def function(x):
        y = x * 2
        return y * y.sum().item()

    line = function.__code__.co_firstlineno + 2
    fast = parallelize(function)
    fast(torch.ones(2))
    assert f"runs live: at {__file__}:{line} it reads a tensor's value" in fast.describe(
        torch.ones(2)
    )


def test_a_trace_function_is_left_alone():
    def increment(x):
        return x + 1

    events, fast = [], parallelize(increment)
    earlier = sys.gettrace()
    sys.settrace(lambda frame, *_: events.append(frame.f_code.co_name))
    try:
        results = [fast(torch.ones(())).item() for _ in range(3)]
    finally:
        sys.settrace(earlier)
    assert results == [2, 2, 2] and events.count("increment") == 3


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

    for _ in range(6):
        step()
    assert weight.item() == -4.5


def test_shapes_that_never_recur_are_not_recorded():
    fast = parallelize(lambda x: x + 1)
    for size in range(1, 40):
        assert fast(torch.zeros(size)).sum() == size
    assert fast.stats.recorded == 1


def test_a_function_that_keeps_missing_is_seldom_recorded():
    settings = Settings()
    fast = parallelize(lambda x: x * settings.gain)
    for settings.gain in range(200):
        assert fast(torch.ones(())).item() == settings.gain
    assert fast.stats.recorded < 8


def test_a_steady_shape_after_many_odd_ones_is_replayed():
    fast = parallelize(lambda x: x + 1)
    for size in range(2, 200):
        fast(torch.zeros(size)), fast(torch.zeros(size))
    for _ in range(5):
        fast(torch.zeros(1))
    assert fast.stats.replayed >= 2


def test_check_catches_a_replay_that_differs(monkeypatch):
    settings = Settings()
    fast = parallelize(lambda x: x * settings.gain, check=True)
    assert [fast(torch.ones(())).item() for _ in range(2)] == [1, 1]
    monkeypatch.setattr(_native.Watch, "holds", lambda _: True)
    settings.gain = 3.0
    with pytest.raises(MismatchError, match="output 0 differs"):
        fast(torch.ones(()))


def test_check_catches_a_replay_that_raises_after_a_write(monkeypatch):
    def fail(*_):
        raise RuntimeError("a fault")

    count = torch.zeros(())
    fast = parallelize(lambda: count.add_(1) * 2, check=True)
    assert [fast().item() for _ in range(2)] == [2, 4]
    monkeypatch.setattr(Recording, "finish", fail)
    with pytest.raises(MismatchError, match="a fault"):
        fast()
    assert count.item() == 3


def test_nothing_outlives_the_function():
    model, x = Towers(), torch.ones(2, 16)
    fast = parallelize(model)
    for _ in range(3):
        fast(x).sum().backward()
    references = [weakref.ref(thing) for thing in (model, x)]
    del model, fast, x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_dropped_function_frees_its_temporaries(gpu):
    fast, x = parallelize(lambda x: x.sin().sum(), fusion="off"), torch.ones(1 << 24, device=gpu)
    before = torch.cuda.memory_allocated()
    fast(x), fast(x).item()
    assert torch.cuda.memory_allocated() >= before + x.nbytes
    del fast
    gc.collect()
    deadline = time.monotonic() + 10
    while torch.cuda.memory_allocated() >= before + x.nbytes:
        assert time.monotonic() < deadline
        time.sleep(0.001)
