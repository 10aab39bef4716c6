"""Finds the Python state that a function can reach, so that a change to it is noticed."""

import argparse
import collections
import contextlib
import functools
import gc
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.nn.modules import module as nn_module
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from launcher.torch import _inspection, _native
from launcher.torch._randomness import GENERATORS
from launcher.torch._refusal import Refusal, Unsettled, is_library
from launcher.torch._tree import is_subclass

_MAX_OBJECTS = 1_000_000
_MAX_WATCHED_ARRAY_BYTES = 1 << 16
_ATOMS = frozenset({type(None), bool, int, float, str, bytes, torch.dtype, torch.device})
_CALL_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# What nn.Module keeps that has no bearing on a call.
_IDLE_FIELDS = frozenset(vars(nn.Module())) - {"_parameters", "_buffers", "_modules", *_CALL_HOOKS}
# Each imports Dynamo when it is first called.
_COMPILERS = ("compile", "cond", "while_loop")
# The standard library's objects that only hold the user's data.
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_WRAPPERS = (collections.ChainMap, collections.UserDict, collections.UserList)


class Transparent:
    """A wrapper of ours. Its own state does not matter, only that of what it wraps."""

    __slots__ = ()

    def _wrapped_callable(self) -> object:
        raise NotImplementedError


class Template:
    """A function without what it captures, and without the globals that are `passed` to it."""

    def __init__(self, code: types.CodeType, passed: tuple[str, ...]) -> None:
        self.code = code
        self.passed = passed
        self.namespace: dict[str, Any] = {}


def is_recordable(optimizer: Optimizer) -> bool:
    """Whether all that changes from one step to the next is in tensors."""
    return all(
        group.get("capturable") and isinstance(group.get("lr"), Tensor)
        for group in optimizer.param_groups
    )


def _is_builtins(key: object) -> bool:
    return isinstance(key, str) and key == "__builtins__"


def _holds_tensor(value: object, depth: int = 4) -> bool:
    if isinstance(value, Tensor | nn.Module):
        return True
    if depth == 0 or isinstance(value, type | types.ModuleType):
        return False
    if isinstance(value, list | tuple | set | collections.deque):
        return any(_holds_tensor(item, depth - 1) for item in value)
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return any(_holds_tensor(item, depth - 1) for item in fields.values())


class State:
    """A snapshot of what some objects lead to.

    Modules, containers and libraries' objects are followed whole. The user's own objects, classes
    and globals are followed only by the names that the user's code mentions, so that an unrelated
    counter beside a model does not count as a change.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        self.watch = _native.Watch()
        self.tensors: list[Tensor] = []
        self.optimizers: list[Optimizer] = []
        self.schedulers: list[LRScheduler] = []
        #: The small NumPy arrays, each with its bytes.
        self.arrays: list[tuple[np.ndarray[Any, Any], bytes]] = []
        self.has_large_arrays = False
        #: Python's and NumPy's.
        self.generators: list[object] = []
        #: By the ids of their dicts.
        self.classes: dict[int, type] = {}
        self.may_compile = False
        # What matters only if the function itself changes it.
        self._bookkeeping = _native.Watch()
        self._seen: dict[int, object] = {}
        self._queue = list(roots)
        self._code: list[types.CodeType] = []
        self._names = {"forward", "backward", "setup_context", "__call__"}
        self._cell_names: dict[int, str] = {}
        # Each with the names that have been followed in it.
        self._namespaces: list[tuple[Mapping[str, Any], set[str]]] = []
        self._queue += [getattr(nn_module, "_global" + hooks) for hooks in _CALL_HOOKS]
        while self._queue:
            while self._queue:
                self._visit(self._queue.pop())
            self._follow_names()

    def drop_own_changes(self) -> tuple[bool, str | None]:
        """Stops watching what the function changed. Says whether it did, and if that matters, why.

        A change matters if a replay, which skips it, would give other values than eager.
        """
        changes = self.watch.drop_changed() + self._bookkeeping.drop_changed()
        for container, key, items, _ in changes:
            name = key if isinstance(key, str) else self._cell_names.get(id(container))
            place = f'"{name}"' if name else f"a {type(container).__name__}"
            if any(_holds_tensor(item) for item in items):
                return True, f"stores a tensor in {place}; return it, or update one in place"
            if name == "training" or (
                name and any(_inspection.consults(code, name) for code in self._code)
            ):
                return True, f"changes {place}, which it also reads"
        return bool(changes), None

    def _visit(self, value: Any) -> None:
        if type(value) in _ATOMS or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if len(self._seen) > _MAX_OBJECTS:
            raise Refusal(f"can reach more than {_MAX_OBJECTS} Python objects, too many to watch")
        if isinstance(value, Tensor):
            if nn.parameter.is_lazy(value):
                raise Unsettled("can reach a lazy module that has not been initialized")
            if not is_subclass(value) and _native.is_plain(value):
                self.tensors.append(value)
            self._queue.append(vars(value) or None)
        elif isinstance(value, Transparent):
            self._queue.append(value._wrapped_callable())
        elif isinstance(value, Template):
            self._visit_code(value.code, value.namespace, value.passed)
        elif isinstance(value, dict | list | set | collections.deque | tuple | frozenset):
            self._visit_container(value)
        elif isinstance(value, types.MappingProxyType):
            self._queue.append(_dict_of(value))
        elif isinstance(value, functools._lru_cache_wrapper):
            self._visit_cache(value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._queue += (value.__func__, value.__self__)
        elif isinstance(value, types.BuiltinMethodType):
            self._queue.append(value.__self__)
        elif isinstance(value, functools.partial):
            self._queue += (value.func, value.args, value.keywords)
        elif isinstance(value, staticmethod | classmethod):
            self._queue.append(value.__func__)
        elif isinstance(value, property):
            self._queue.append(value.fget)
        elif isinstance(value, types.ModuleType):
            if _inspection.is_users(value):
                self._namespaces.append((vars(value), set()))
        elif isinstance(value, type):  # It may be called, unlike the class of an instance.
            self._visit_class(value)
            for kind in filter(_inspection.is_users, value.__mro__):
                self._queue += map(vars(kind).get, _inspection.CONSTRUCTORS)
        else:
            self._visit_object(value)

    def _visit_container(self, container: Any) -> None:
        if not isinstance(container, tuple | frozenset):
            self.watch.add(container)
        if isinstance(container, dict):
            self._queue += (item for key, item in container.items() if not _is_builtins(key))
        else:
            self._queue += container
        if not _inspection.is_standard(type(container)):
            self._visit_object(container)

    def _visit_class(self, kind: type) -> None:
        key = id(_dict_of(vars(kind)))
        if key in self.classes:
            return
        self.classes[key] = kind
        if _inspection.is_users(kind):
            self._namespaces.append((vars(kind), set()))
            self._names.update(_inspection.implicit_methods(kind))
            for base in kind.__bases__:
                self._visit_class(base)

    def _visit_function(self, function: types.FunctionType) -> None:
        self._queue += (function.__defaults__, function.__kwdefaults__)
        self.may_compile |= any(function is getattr(torch, name) for name in _COMPILERS)
        if vars(function) and not is_library(function.__code__.co_filename):
            self._namespaces.append((vars(function), set()))
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if name == "__class__":  # It is there for super(), not to be called.
                continue
            self._cell_names[id(cell)] = name
            self.watch.add(cell)
            with contextlib.suppress(ValueError):  # The cell is empty.
                self._queue.append(cell.cell_contents)
        self._visit_code(function.__code__, function.__globals__)

    def _visit_code(
        self, outer: types.CodeType, namespace: dict[str, Any], skipped: tuple[str, ...] = ()
    ) -> None:
        if is_library(outer.co_filename):
            return
        for code in _inspection.code_within(outer):
            self._code.append(code)
            self._names.update(_inspection.names_of(code))
            for name in _inspection.globals_of(code).difference(skipped):
                self.watch.add_key(namespace, name)
                self._queue.append(namespace.get(name))
            if "torch" in code.co_names:
                named = _inspection.attributes_of(code, "torch")
                self.may_compile |= not named.isdisjoint(_COMPILERS)
            for name in _inspection.imports_of(code, namespace.get("__package__")):
                self._bookkeeping.add_key(sys.modules, name)
                self._queue.append(sys.modules.get(name))

    def _visit_object(self, value: Any) -> None:
        kind = type(value)
        fields = getattr(value, "__dict__", None)
        self._visit_class(kind)
        if isinstance(value, np.ndarray):
            if value.nbytes > _MAX_WATCHED_ARRAY_BYTES:
                self.has_large_arrays = True
            else:
                self.arrays.append((value, value.tobytes()))
        elif isinstance(value, nn.parallel.DistributedDataParallel):
            raise Refusal("calls DistributedDataParallel; wrap that around parallelize(module)")
        elif isinstance(value, torch.jit.ScriptModule):
            raise Refusal("can reach a TorchScript module, whose attributes cannot be watched")
        elif isinstance(value, GENERATORS):
            self.generators.append(value)
        elif isinstance(value, GradScaler):
            self._visit_scaler(vars(value))
        elif isinstance(value, Optimizer):
            self.optimizers.append(value)
            self._visit_optimizer(value)
        elif isinstance(value, LRScheduler):
            self.schedulers.append(value)
        elif not isinstance(fields, dict):
            return
        elif isinstance(value, nn.Module):
            self.watch.add(fields)
            self._queue += (item for name, item in fields.items() if name not in _IDLE_FIELDS)
        elif _inspection.is_users(kind) and not isinstance(value, _WRAPPERS):
            self._namespaces.append((fields, set()))
        elif isinstance(value, _NAMESPACES + _WRAPPERS) or not _inspection.is_standard(kind):
            self._queue.append(fields)

    def _visit_cache(self, cached_function: object) -> None:
        for part in gc.get_referents(cached_function):
            if isinstance(part, dict):
                self._bookkeeping.add(part)
            self._queue += part.values() if isinstance(part, dict) else [part]

    def _visit_scaler(self, fields: dict[str, Any]) -> None:
        for name, field in fields.items():
            if name == "_per_optimizer_states":  # Each update() replaces it.
                self._bookkeeping.add(field)
            else:
                self.watch.add_key(fields, name)
                self._queue.append(field)

    def _visit_optimizer(self, optimizer: Optimizer) -> None:
        self.watch.add_key(vars(optimizer), "param_groups")
        if is_recordable(optimizer):
            self.watch.add_key(vars(optimizer), "state")
            self._queue += (optimizer.param_groups, optimizer.state)
            return
        # Its step runs eagerly, so its settings matter only to code that looks at them itself.
        self._namespaces.append(
            ({"param_groups": optimizer.param_groups, "state": optimizer.state}, set())
        )
        self.watch.add(optimizer.param_groups)
        self._queue += (group["params"] for group in optimizer.param_groups)

    def _follow_names(self) -> None:
        if _inspection.REFLECTION in self._names:
            self._queue += (_dict_of(namespace) for namespace, _ in self._namespaces)
            self._namespaces.clear()
        # What a class defines may later be hidden by a subclass or an instance.
        inherited = {
            n for space, _ in self._namespaces if not isinstance(space, dict) for n in space
        } & self._names
        for namespace, followed in self._namespaces:
            for name in (inherited | (namespace.keys() & self._names)) - followed:
                followed.add(name)
                self.watch.add_key(_dict_of(namespace), name)
                self._queue.append(namespace.get(name))


def _dict_of(namespace: Mapping[str, Any]) -> Any:
    """The namespace itself, or the dict behind a class's read-only view."""
    return namespace if isinstance(namespace, dict) else gc.get_referents(namespace)[0]
