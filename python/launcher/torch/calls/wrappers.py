"""parallelize(), and the objects that it returns."""

import functools
import sys
import types
from collections.abc import Callable, Iterator, Sized
from dataclasses import replace
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

from torch import nn

from launcher.torch.calls.explain import Explanation
from launcher.torch.calls.family import Stats
from launcher.torch.calls.forks import Pending
from launcher.torch.calls.options import Fusion, Mode, Options
from launcher.torch.calls.runner import Runner

_P = ParamSpec("_P")
_R = TypeVar("_R")


class ParallelFunction(Generic[_P, _R]):
    """A function whose operators the launcher runs. Its other attributes are the function's."""

    __slots__ = ("__dict__", "__weakref__", "_bound", "_runner")

    def __init__(self, runner: Runner, bound: tuple[object, ...] = ()) -> None:
        self._runner = runner
        self._bound = bound

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        result: _R = self._runner.call(self._bound + args, kwargs)
        return result

    def fork(self, *args: _P.args, **kwargs: _P.kwargs) -> Pending[_R]:
        """Starts a call. If it has a recording, native threads launch it while Python goes on."""
        return self._runner.fork(self._bound + args, kwargs)

    def explain(self, *args: _P.args, **kwargs: _P.kwargs) -> Explanation:
        """Makes one call, and measures whether its work overlaps and, if not, why."""
        return self._runner.explain(self._bound + args, kwargs)

    def describe(self, *args: _P.args, **kwargs: _P.kwargs) -> str:
        """Whether such calls are replayed or live, how, and why. It runs nothing."""
        return self._runner.describe(self._bound + args, kwargs)

    @property
    def stats(self) -> Stats:
        return replace(self._runner.stats)

    def __get__(self, instance: object, owner: type | None = None) -> "ParallelFunction[..., _R]":
        is_bound = self._bound or isinstance(self._runner.function, types.MethodType)
        return self if instance is None or is_bound else ParallelFunction(self._runner, (instance,))

    def __getattr__(self, name: str) -> Any:
        if name in ParallelFunction.__slots__:
            raise AttributeError(name)
        function = self._runner.function
        if self._bound:
            function = types.MethodType(function, *self._bound)
        return function if name == "__wrapped__" else getattr(function, name)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._bound:
            return getattr, (*self._bound, self.__name__)
        # As a decorator it has taken the function's name.
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (_wrap, (self._runner.function, self._runner.options))


def _wrap(
    function: Callable[..., Any], options: Options, stats: Stats | None = None
) -> ParallelFunction[..., Any]:
    name = getattr(function, "__qualname__", type(function).__name__)
    wrapper: ParallelFunction[..., Any] = ParallelFunction(Runner(function, name, options, stats))
    functools.update_wrapper(wrapper, function, updated=())
    return wrapper


class ParallelModule(nn.Module):
    """The same for a module, its own methods included. It passes for that module, and shares its
    attributes, so state_dict() keys stay.
    """

    __slots__ = ("_methods", "_module", "_runner")
    _module: nn.Module
    _runner: Runner
    _methods: dict[str, ParallelFunction[..., Any]]

    def __init__(self, module: nn.Module, options: Options) -> None:
        object.__setattr__(self, "__dict__", vars(module))
        object.__setattr__(self, "_module", module)
        object.__setattr__(self, "_runner", Runner(module, type(module).__name__, options))
        object.__setattr__(self, "_methods", {})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._runner.call(args, kwargs)

    def fork(self, *args: Any, **kwargs: Any) -> Pending[Any]:
        """As ParallelFunction.fork()."""
        return self._runner.fork(args, kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        """As ParallelFunction.explain()."""
        return self._runner.explain(args, kwargs)

    def describe(self, *args: Any, **kwargs: Any) -> str:
        """As ParallelFunction.describe()."""
        return self._runner.describe(args, kwargs)

    @property
    def stats(self) -> Stats:
        """Of its calls, and those of its methods."""
        return replace(self._runner.stats)

    @property
    def forward(self) -> Any:  # type: ignore[override]
        return self.__getattr__("forward")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Libraries read a model's signature and kind from its class."""
        return self._module.__class__

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._module, name)
        is_method = isinstance(value, types.MethodType) and value.__self__ is self._module
        if not is_method or name.startswith("_"):
            return value
        known = self._methods.get(name)
        if known is None or known.__wrapped__ != value:
            known = self._methods[name] = _wrap(value, self._runner.options, self._runner.stats)
        return known

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, types.MethodType) and value.__self__ is self:
            value = types.MethodType(value.__func__, self._module)
        setattr(self._module, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._module, name)

    def __dir__(self) -> list[str]:
        return sorted({*dir(self._module), "describe", "explain", "fork", "stats"})

    def __prepare_scriptable__(self) -> nn.Module:
        """For torch.jit.script(), which asks only once, so the module's own answer goes first."""
        prepare = getattr(self._module, "__prepare_scriptable__", None)
        return prepare() if prepare else self._module

    def __repr__(self) -> str:
        return f"parallelize({self._module!r})"

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return type(self), (self._module, self._runner.options)


def _pass_on(name: str) -> None:
    """The module's class may override the method."""

    @functools.wraps(getattr(nn.Module, name))
    def method(self: ParallelModule, /, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._module, name)(*args, **kwargs)
        return self if result is self._module else result

    setattr(ParallelModule, name, method)


for _name, _member in vars(nn.Module).items():
    if isinstance(_member, types.FunctionType) and not (
        _name.startswith("__") or _name == "forward"
    ):
        _pass_on(_name)


class _ParallelContainer(ParallelModule):
    """For one such as nn.Sequential. Python looks these methods up on the class."""

    __slots__ = ()
    _module: nn.Sequential

    def __getitem__(self, key: Any) -> Any:
        return self._module[key]

    def __setitem__(self, key: Any, value: nn.Module) -> None:
        self._module[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._module[key]

    def __iter__(self) -> Iterator[nn.Module]:
        return iter(self._module)

    def __len__(self) -> int:
        return len(self._module)


class _Decorator(Protocol):
    def __call__(self, function: Callable[_P, _R], /) -> ParallelFunction[_P, _R]: ...


@overload
def parallelize(  # type: ignore[overload-overlap]
    function: nn.Module, /, *, mode: Mode = "auto", fusion: Fusion = "auto", check: bool = False
) -> ParallelModule: ...
@overload
def parallelize(
    function: Callable[_P, _R],
    /,
    *,
    mode: Mode = "auto",
    fusion: Fusion = "auto",
    check: bool = False,
) -> ParallelFunction[_P, _R]: ...
@overload
def parallelize(
    *, mode: Mode = "auto", fusion: Fusion = "auto", check: bool = False
) -> _Decorator: ...
def parallelize(
    function: Any = None, /, *, mode: Mode = "auto", fusion: Fusion = "auto", check: bool = False
) -> Any:
    """Has native threads launch a function's or a module's operators, the independent ones at once.

    The result does all that the function does. Its Python is skipped only where that is proved to
    change nothing, and never with mode="live". With `check`, each replayed call is also run
    eagerly, and a difference raises MismatchError. `fusion` says whether kernels of ours, which may
    round differently, stand for pointwise operators and small products and reductions: with
    "auto", if the mode is "auto" too and that measures faster.
    """
    options = Options(mode, fusion, check)
    if function is None:
        return functools.partial(parallelize, mode=mode, fusion=fusion, check=check)
    if isinstance(function, nn.Module):
        kind = _ParallelContainer if isinstance(function, Sized) else ParallelModule
        return kind(function, options)
    if not callable(function):
        raise TypeError(
            f"parallelize() takes a function or a module, not {type(function).__name__}"
        )
    return _wrap(function, options)
