"""parallelize(), and the objects that it returns."""

import functools
from collections.abc import Callable, Iterator, Sized
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

from torch import nn

from launcher.torch._explain import Explanation
from launcher.torch._forks import Pending
from launcher.torch._options import Fusion, Mode, Options
from launcher.torch._runner import Runner, Stats
from launcher.torch._state import Transparent

_P = ParamSpec("_P")
_R = TypeVar("_R")


class ParallelFunction(Transparent, Generic[_P, _R]):
    """A function whose calls are recorded once and then run by the launcher."""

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
        """How such calls have run so far, or why they are eager. It runs nothing."""
        return self._runner.describe(self._bound + args, kwargs)

    @property
    def stats(self) -> Stats:
        return self._runner.stats

    def __get__(self, instance: object, owner: type | None = None) -> "ParallelFunction[..., _R]":
        return self if instance is None else ParallelFunction(self._runner, (instance,))

    def _wrapped_callable(self) -> object:
        return self._runner.function, self._bound, vars(self)


class ParallelModule(Transparent, nn.Module):
    """The same for a module. It shares the module's attributes, so state_dict() keys stay."""

    __slots__ = ("_module", "_runner")
    _module: nn.Module
    _runner: Runner

    def __init__(self, module: nn.Module, options: Options) -> None:
        object.__setattr__(self, "__dict__", vars(module))
        object.__setattr__(self, "_module", module)
        object.__setattr__(self, "_runner", Runner(module, type(module).__name__, options))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._runner.call(args, kwargs)

    # The hooks are the module's own, and it calls them.
    __call__ = forward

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
        return self._runner.stats

    # A module's class may override these.
    def train(self, mode: bool = True) -> "ParallelModule":
        self._module.train(mode)
        return self

    def _apply(self, *args: Any, **kwargs: Any) -> "ParallelModule":
        self._module._apply(*args, **kwargs)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._module.state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._module._load_from_state_dict(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, value)

    def __repr__(self) -> str:
        return f"parallelize({self._module!r})"

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return type(self), (self._module, self._runner.options)

    def _wrapped_callable(self) -> object:
        return self._module


class _ParallelContainer(ParallelModule):
    """For one such as nn.Sequential. Python looks these methods up on the class."""

    __slots__ = ()
    _module: nn.Sequential

    def __getitem__(self, key: Any) -> Any:
        return self._module[key]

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
    """Makes the independent operators of a function or module run at once.

    The result gives the same values and gradients. Python code in it runs only while a call is
    being recorded. With `check`, each replayed call is also run eagerly, and a difference raises
    MismatchError. `fusion` says whether connected pointwise operators run as one kernel: with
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
    name = getattr(function, "__qualname__", type(function).__name__)
    wrapper: ParallelFunction[..., Any] = ParallelFunction(Runner(function, name, options))
    return functools.update_wrapper(wrapper, function, updated=())
