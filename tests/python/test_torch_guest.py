"""A wrapper passes for what it wraps, wherever a library may take it."""

import contextlib
import copy
import gc
import inspect
import pickle
import profile
import types
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_support import Towers, queued

from launcher.torch import ParallelModule, enabled, parallel, parallelize
from launcher.torch.calls.shelf import Shelf


class Writer(Towers):
    def forward(self, x, *, gain=1):
        """Scales the towers' sum."""
        return super().forward(x) * gain

    def generate(self, x, steps):
        for _ in range(steps):
            x = self(x) if x.sum() > 0 else -self(x)
        return x

    def train(self, mode=True):
        self.was_told = mode
        return super().train(mode)

    @parallelize
    def encode(self, x, shift=0):
        return x.sin() + shift


@parallelize
def doubled(x):
    return x * 2


def test_signatures_and_the_class_are_the_originals():
    model = Writer()
    fast = parallelize(model)
    assert (
        isinstance(fast, Writer) and isinstance(fast, ParallelModule) and fast.__class__ is Writer
    )
    for name in ("forward", "generate"):
        assert inspect.signature(getattr(fast, name)) == inspect.signature(getattr(model, name))
    assert fast.forward.__doc__ == "Scales the towers' sum."
    assert list(inspect.signature(model.encode).parameters) == ["x", "shift"]
    assert list(inspect.signature(doubled).parameters) == ["x"] and doubled.__name__ == "doubled"
    assert fast.eval() is fast and model.was_told is False and fast.double() is fast


def test_a_modules_other_methods_are_live(device):
    model, x = Writer().to(device), torch.randn(2, 16, device=device)
    fast = parallelize(model, mode="live")
    assert_close([fast.generate(x, 3) for _ in range(2)], [model.generate(x, 3)] * 2)
    assert fast.stats.live == 2 and queued(fast.generate, x, 3)[0] > 50


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_copies_have_weights_of_their_own(duplicate):
    whole, patched, x = parallelize(Writer()), Writer(), torch.randn(2, 16)
    patched.forward = parallelize(patched.forward)
    for model in (whole, patched):
        wanted = [model(x) for _ in range(3)]
        other = duplicate(model)
        with torch.no_grad():
            next(model.parameters()).mul_(2)
        assert_close([other(x) for _ in range(3)], wanted)
        assert not model(x).equal(wanted[0])
    assert duplicate(doubled) is doubled
    assert_close(duplicate(patched.encode)(x, 1), x.sin() + 1)


@pytest.mark.parametrize("rebinds", [False, True])
def test_forward_may_be_replaced_with_one_that_calls_the_old(rebinds):
    """As mixed-precision libraries do."""
    model, x = Writer(), torch.randn(2, 16)
    wanted, fast = model(x) + 1, parallelize(model)
    old = fast.forward
    if rebinds:
        fast.forward = types.MethodType(lambda self, x: old.__func__(self, x) + 1, fast)
    else:
        fast.forward = lambda x: old(x) + 1
    assert_close([fast(x) for _ in range(4)], [wanted] * 4)
    assert fast.stats.replayed >= 2


def test_a_forked_child_runs_eagerly():
    fast, samples = parallelize(lambda x: x * 2 + 1), list(torch.randn(4, 3))
    for sample in samples:
        fast(sample)
    loader = torch.utils.data.DataLoader(
        samples, None, collate_fn=fast, num_workers=1, multiprocessing_context="fork"
    )
    assert_close(list(loader), [sample * 2 + 1 for sample in samples])


@pytest.mark.parametrize("mode", ["auto", "live"])
def test_a_call_may_fork_workers(mode):
    def epoch(x):
        loader = torch.utils.data.DataLoader(
            x @ x, 4, num_workers=1, timeout=20, multiprocessing_context="fork"
        )
        return sum(batch.sum() for batch in loader)

    fast, x = parallelize(epoch, mode=mode), torch.randn(8, 8)
    for _ in range(3):
        assert_close(fast(x), epoch(x))


@pytest.mark.parametrize("mode", ["auto", "live"])
def test_a_dropped_wrapper_frees_its_model_without_the_collector(device, mode):
    gc.collect()
    gc.disable()
    try:
        fast = parallelize(nn.Sequential(Towers()).to(device), mode=mode)
        for _ in range(4):
            fast(torch.ones(2, 16, device=device)).sum().backward()
        weight = weakref.ref(next(fast.parameters()))
        del fast
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("way", ["argument", "enabled", "parallel"])
def test_no_cache_keeps_a_model_whose_class_holds_it(way):
    def use():
        layer, x = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)), torch.ones(4)
        fast = parallelize(lambda layer: layer(x))
        call = {"argument": lambda: fast(layer), "enabled": lambda: layer(x)}
        with enabled() if way == "enabled" else contextlib.nullcontext():
            for _ in range(6):
                call.get(way, lambda: parallel(lambda: layer(x)))()
        return weakref.ref(layer.bias)

    bias = use()
    gc.collect()
    gc.collect()  # A recording's tensors go after the objects that hold them.
    assert bias() is None


@pytest.mark.parametrize("mode", ["auto", "live"])
@pytest.mark.parametrize("around", [contextlib.nullcontext, torch.autograd.detect_anomaly])
@pytest.mark.filterwarnings("ignore:Anomaly Detection")
def test_a_warning_about_the_caller_names_the_caller(mode, around):
    def old(x):
        warnings.warn("old", DeprecationWarning, stacklevel=2)
        return x + 1

    def lines(function):
        with around(), pytest.warns(DeprecationWarning) as seen:
            for _ in range(4):
                function(torch.ones(2))
        return [(it.filename, it.lineno) for it in seen]

    assert lines(parallelize(old, mode=mode)) == lines(old)


def test_a_call_may_be_retried_after_an_interrupt_while_loading(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model, x = Towers(), torch.ones(2, 16)
    fast = parallelize(model)
    fast(x)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Shelf, "_objection", interrupt)
        fast(x)
    assert_close(fast(x), model(x))
    assert fast.stats.replayed == 1


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_torchscript_takes_the_module():
    model, x = nn.Linear(2, 2), torch.ones(2)
    assert_close(torch.jit.script(parallelize(model))(x), model(x))
    model.__prepare_scriptable__ = nn.Tanh
    assert_close(torch.jit.script(parallelize(model))(x), x.tanh())


def test_the_profile_module_can_follow_a_live_call():
    fast = parallelize(lambda x: x + 1, mode="live")
    assert profile.Profile().runcall(fast, torch.ones(())).item() == 2


def test_a_collection_inside_parallel_leaves_no_model_behind():
    def use():
        layer, x = nn.Linear(4, 4), torch.ones(4)
        for _ in range(2):
            parallel(lambda: (gc.collect(), layer(x)))
        return weakref.ref(layer)

    layer = use()
    gc.collect()
    gc.collect()
    assert layer() is None
