"""Guards outlast what changes nothing, and cover each use of a name that is looked at once."""

import abc
import collections.abc
import subprocess
import sys
import threading
import types

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_support import assert_same_runs

from launcher.torch import parallelize


def module_with(**attributes):
    module = types.ModuleType("made")
    vars(module).update(attributes)
    return module


def function_in(module, source):
    exec(source, vars(module))
    return module.function


def test_a_class_that_was_written_and_restored_keeps_its_recordings():
    class Layer(nn.Module):
        gain = 2.0

        def forward(self, x):
            return x * self.gain

    fast, x = parallelize(Layer()), torch.ones(2)
    for _ in range(4):
        Layer.gain = 3.0
        Layer.gain, Layer.extra = 2.0, 1
        del Layer.extra
        assert fast(x).tolist() == [2, 2]
    assert (fast.stats.recorded, fast.stats.replayed) == (1, 3)


@pytest.mark.parametrize("change", ["bases", "name", "metaclass", "base's attribute", "new method"])
def test_any_other_write_to_a_class_is_noticed(change):
    def program(wrap):
        first, second = (type("Base", (), {"gain": gain}) for gain in (2, 5))
        maker, other = (type("Maker", (type,), {"scale": scale}) for scale in (1, 7))
        kind = maker("Kind", (first,), {})
        thing = kind()
        function = wrap(lambda x: x * thing.gain * len(repr(kind)) * bool(thing) * kind.scale)
        yield from (function(torch.ones(2)) for _ in range(3))
        if change == "bases":
            kind.__bases__ = (second,)
        elif change == "name":
            kind.__qualname__ = "Longer"
        elif change == "metaclass":
            kind.__class__ = other
        elif change == "base's attribute":
            first.gain = 3
        else:
            first.__len__ = lambda _: 0
        yield from (function(torch.ones(2)) for _ in range(3))

    assert assert_same_runs(program).stats.replayed >= 2


class Claimed:
    pass


class Proxy:
    __class__ = property(lambda _: Claimed)


@pytest.mark.parametrize("test", ["instance", "subclass", "proxy"])
def test_only_a_registration_that_changes_an_answer_ends_a_recording(test):
    wanted, other = (abc.ABCMeta(name, (), {}) for name in "ab")
    thing = Proxy() if test == "proxy" else Claimed()

    def function(x):
        return x + (
            issubclass(Claimed, wanted) if test == "subclass" else isinstance(thing, wanted)
        )

    fast, x = parallelize(function), torch.zeros(1)
    assert [fast(x).item() for _ in range(4)] == [0] * 4
    assert fast.stats.replayed
    recorded = fast.stats.recorded
    other.register(Claimed)
    assert fast(x).item() == 0
    assert test == "proxy" or fast.stats.recorded == recorded
    wanted.register(Claimed)
    assert [fast(x).item() for _ in range(3)] == [1] * 3


@pytest.mark.parametrize("kind", [collections.abc.Sequence, collections.abc.Mapping])
def test_a_registration_that_changes_a_match_is_noticed(kind):
    def program(wrap):
        thing = type("Empty", (), {"__len__": lambda _: 0})()

        @wrap
        def function(x):
            match thing:
                case [] | {}:
                    return x * 2
            return x * 3

        yield from (function(torch.ones(2)) for _ in range(3))
        kind.register(type(thing))
        yield from (function(torch.ones(2)) for _ in range(3))

    assert assert_same_runs(program).stats.replayed >= 2


def test_a_metaclass_is_asked_as_often_as_in_eager():
    def program(wrap):
        asked = []

        class Meta(abc.ABCMeta):
            def __subclasscheck__(cls, other):
                return bool(asked.append(1))

        wanted = Meta("Wanted", (), {})
        function = wrap(lambda x: x + isinstance(x, wanted))
        while True:
            yield function(torch.ones(2)), len(asked)

    assert_same_runs(program)


def test_a_module_that_is_given_another_class_is_noticed():
    def program(wrap):
        settings = module_with(gain=2)
        function = wrap(lambda x: x * settings.gain)
        yield from (function(torch.ones(2)) for _ in range(3))
        settings.__class__ = type("Other", (types.ModuleType,), {"__getattribute__": lambda *_: 5})
        yield from (function(torch.ones(2)) for _ in range(3))

    assert assert_same_runs(program).stats.replayed >= 2


def test_recordings_outlast_the_first_compiled_function():
    script = """
import inspect, sys, torch, torch._dynamo, launcher.torch
model, x = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh()), torch.ones(2)
fast = launcher.torch.parallelize(lambda x: inspect.unwrap(model)(x))
fast(x), fast(x)
torch.compile(lambda x: x + 1, backend="eager")(x)
sys.setrecursionlimit(2000)  # As Inductor does.
assert torch.equal(fast(x), model(x))
print(fast.stats.recorded, fast.stats.replayed)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["1", "2"], done.stderr


# In each, one instruction reads `gain` of the module `a`, and later of `b`.
TWO_MODULES = {
    "a choice": "sum(x * (a if i else b).gain + x * (b if i else a).gain for i in (0, 1))",
    "one side of a choice": "sum(x * (b if i else a).gain for i in (0, 1))",
    "a property": "sum(x * holder(i).module.gain for i in (0, 1))",
    "a global that is swapped": "read(x) + swapped(x)",
    "one swapped through the dict": "read(x) + swapped_in_dict(x)",
    "swapped in bare globals": "bare_swapped(x)",
    "shared code": "read(x) + read_elsewhere(x)",
}
HELPERS = """
def read(x):
    return x * a.gain

def swapped(x):
    global a
    kept, first, a = a, read(x), b
    y, a = first + read(x), kept
    return y

def swapped_in_dict(x):
    kept, names["a"] = a, b
    y, names["a"] = read(x), kept
    return y

class holder:
    def __init__(self, i):
        self.module = b if i else a
"""


@pytest.mark.parametrize("case", TWO_MODULES)
def test_an_instruction_that_meets_two_modules_guards_both(case):
    def program(wrap):
        home = module_with(a=module_with(gain=2), b=module_with(gain=3))
        function = wrap(
            function_in(home, f"{HELPERS}\ndef function(x): return {TWO_MODULES[case]}")
        )
        home.names = vars(home)
        home.read_elsewhere = types.FunctionType(home.read.__code__, {"a": home.b})
        bare = {"a": home.a, "b": home.b}
        bare["read"] = types.FunctionType(home.read.__code__, bare)
        home.bare_swapped = types.FunctionType(home.swapped.__code__, bare)
        for module in (home.b, home.a, home.b):
            yield from (function(torch.ones(2)) for _ in range(4))
            module.gain += 1
        yield function(torch.ones(2))

    # A module's whole dict reaches too much to be guarded.
    assert assert_same_runs(program, calls=13).stats.replayed >= 3 or "dict" in case


def test_a_thread_guards_what_another_has_already_looked_at():
    home = module_with(gain=2)
    read = function_in(home, "def function(x): return x * gain")
    x, fast = torch.ones(2), parallelize(read)

    def waits_for_another(x):
        y = read(read(x))
        thread = threading.Thread(target=fast, args=(x,))
        thread.start()
        thread.join()
        return y

    parallelize(waits_for_another)(x)
    assert fast.stats.recorded == 1
    home.gain = 3
    assert_close(fast(x), x * 3)
