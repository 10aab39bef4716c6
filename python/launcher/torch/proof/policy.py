"""Which native objects can be guarded, and which native functions are known to be pure.

The extension asks, as it follows a call. Whatever is not named here rules a replay out.
"""

import abc
import collections
import contextvars
import enum
import functools
import inspect
import operator
import re
import sys
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from torch.nn import Module, Parameter
from torch.optim import Optimizer

from launcher.torch import _native
from launcher.torch.compat import internals
from launcher.torch.proof.places import is_ours


class Nature(enum.IntEnum):
    """What native code can find in an instance of a class."""

    OPAQUE = 0
    #: Nothing that changes.
    VALUE = 1
    #: Nothing but its attributes, each of which is guarded when it is read.
    INSTANCE = 2
    #: Its items, which are all guarded.
    CONTAINER = 3
    #: Some other objects, and always the same ones.
    WRAPPER = 4
    #: The same, and it is a function that needs a verdict.
    NATIVE = 5
    TENSOR = 6
    CONTEXT_VARIABLE = 7


class Verdict(enum.IntEnum):
    """What calling a native function or class, or reading a native field, amounts to."""

    IMPURE = 0
    #: It depends on its arguments alone, changes only those, and calls no other native function.
    PURE = 1
    #: It reports some state. The guard asks again.
    ASKED = 2
    GETS_ATTRIBUTE = 3
    SETS_ATTRIBUTE = 4
    GETS_DICT = 5
    #: It is pure if the native functions among its arguments are.
    CALLS_ARGUMENTS = 6
    #: It is pure unless it is given one of the call's tensors.
    TAKES_IDENTITY = 7
    #: These two are pure if they are given only None, or only one argument.
    TAKES_NONE = 8
    TAKES_ONE = 9
    FORMATS = 10
    #: It is a tensor's .grad.
    GRADIENT = 11
    #: It is a function's globals.
    GLOBALS = 12
    SETS_BUFFER = 13
    #: It is pure unless one of its arguments needs a gradient.
    WITHOUT_GRADIENTS = 14
    #: It is pure, and given a tensor it may give a float that a replay can read at its end.
    READS_NUMBER = 15
    #: It is pure in a function of Role.BACKWARD, which lends the pass's threads its context.
    STARTS_BACKWARD = 16
    #: These two are pure, but for what has been registered with an abstract class.
    TESTS_INSTANCE = 17
    TESTS_SUBCLASS = 18


class Role(enum.IntEnum):
    """How a function's code is followed."""

    USERS = 0
    #: The same, but its lines are never given as the place of anything.
    OURS = 1
    TRUSTED = 2
    MODULE_CALL = 3
    MODULE_GETATTR = 4
    #: It is trusted, and returns a new function that has new globals.
    MAKER = 5
    #: It is followed, and may load a function's globals.
    ANNOTATIONS = 6
    #: It is trusted, but for the users' code and the kernels that it calls.
    DISPATCH = 7
    #: It is followed, and what kernels_beside() gives is guarded.
    KERNEL = 8
    #: It is followed, and starts a backward pass.
    BACKWARD = 9
    #: It is trusted, but the Python that it calls is not.
    PASSES_ON = 10
    #: It is followed. It asks for the recursion limit, which Inductor raises, only to end a cycle.
    UNWRAPS = 11


#: The code that has each role beside USERS and OURS.
ROLES: dict[types.CodeType, Role] = {
    **dict.fromkeys(internals.TRUSTED_CODE, Role.TRUSTED),
    **dict.fromkeys(internals.DISPATCH_CODE, Role.DISPATCH),
    internals.KERNEL_CODE: Role.KERNEL,
    internals.BACKWARD_CODE: Role.BACKWARD,
    inspect.get_annotations.__code__: Role.ANNOTATIONS,
    inspect.unwrap.__code__: Role.UNWRAPS,
    internals.MODULE_CALL: Role.MODULE_CALL,
    internals.MODULE_GETATTR: Role.MODULE_GETATTR,
}

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or"
_PROTOCOLS = """getattr getattribute setattr delattr get set delete init getitem setitem delitem
    missing len length_hint iter next reversed contains enter exit bool int float complex index
    round trunc floor ceil neg pos abs invert lt le eq ne gt ge hash repr str format instancecheck
    subclasscheck"""
#: Python calls these of its own accord.
SPECIAL_METHODS = tuple(
    sys.intern(f"__{name}__")
    for name in (
        *_PROTOCOLS.split(),
        *(side + name for side in ("", "r", "i") for name in _OPERATORS.split()),
    )
)

SUBCLASS_CHECK = abc.ABCMeta.__subclasscheck__
MODULE_SETATTR = Module.__setattr__
kernels_beside = internals.kernels_beside

_P = typing.ParamSpec("_P")
_R = typing.TypeVar("_R")
_CACHE = type(functools.cache(abs))
_QUESTIONS: set[object] = set()
_OWN = {
    **dict.fromkeys((_native.is_recording, _native.may_fuse, _native.can_update), Verdict.PURE),
    **dict.fromkeys((_native.aside, _native.fresh_numbers), Verdict.PURE),
    _native.set_buffer: Verdict.SETS_BUFFER,
}
_VALUES = (
    *(typing.TypeVar, typing.ParamSpec),
    *(int, float, complex, str, bytes, range, re.Pattern, np.number, np.bool_, np.dtype),
    *(types.NoneType, types.EllipsisType, types.NotImplementedType, types.CodeType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.UnionType, types.GenericAlias),
    *(type(collections.namedtuple("_", "a").a), *internals.VALUE_CLASSES),  # type: ignore[attr-defined]
)
_CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
_WRAPPERS = (
    *(types.MethodType, types.MappingProxyType, types.SimpleNamespace, functools.partial),
    *(property, staticmethod, classmethod, slice, operator.itemgetter),
)
_NATIVES = (
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.ClassMethodDescriptorType),
    *(types.WrapperDescriptorType, types.MethodWrapperType, type(_native.is_recording)),
)
# Generic is native from Python 3.12 on, and holds nothing.
_PLAIN = (object, typing.Generic)
_INSTANCES = (*_PLAIN, types.ModuleType, types.FunctionType, weakref.ref, _CACHE, np.ufunc)
_ITERATORS = (enumerate, zip, reversed, types.GeneratorType, re.Match, contextvars.Token)
_PURE_OWNERS = (*_VALUES, *_CONTAINERS, *_WRAPPERS, *_ITERATORS, *internals.MODE_CLASSES)
_PURE_OWNERS += (BaseException, contextvars.ContextVar, np.ufunc, np.generic, super)
_CALLERS = (map, filter, collections.defaultdict, functools.partial, property)
_PURE_BUILTINS = frozenset(
    [
        "abs",
        "all",
        "any",
        "ascii",
        "bin",
        "callable",
        "chr",
        "divmod",
        "format",
        "hex",
        "isinstance",
        "issubclass",
        "len",
        "next",
        "oct",
        "ord",
        "pow",
        "repr",
        "round",
        "sum",
    ]
)
_BY_NAME = {
    **{("builtins", name): Verdict.PURE for name in _PURE_BUILTINS},
    **{("builtins", name): Verdict.CALLS_ARGUMENTS for name in ("iter", "max", "min", "sorted")},
    ("builtins", "getattr"): Verdict.GETS_ATTRIBUTE,
    ("builtins", "hasattr"): Verdict.GETS_ATTRIBUTE,
    ("builtins", "setattr"): Verdict.SETS_ATTRIBUTE,
    ("builtins", "delattr"): Verdict.SETS_ATTRIBUTE,
    ("builtins", "vars"): Verdict.GETS_DICT,
    ("builtins", "id"): Verdict.TAKES_IDENTITY,
    ("builtins", "hash"): Verdict.TAKES_IDENTITY,
    ("_functools", "reduce"): Verdict.CALLS_ARGUMENTS,
    ("_operator", "call"): Verdict.IMPURE,
    ("_abc", "_abc_instancecheck"): Verdict.TESTS_INSTANCE,
    ("_abc", "_abc_subclasscheck"): Verdict.TESTS_SUBCLASS,
    ("_collections", "_count_elements"): Verdict.PURE,
    ("_typing", "_idfunc"): Verdict.PURE,
    **dict.fromkeys(internals.CONTEXT_FUNCTIONS, Verdict.STARTS_BACKWARD),
    ("sys", "intern"): Verdict.PURE,
    ("sys", "getrecursionlimit"): Verdict.ASKED,
    # What torch.compiler.disable() does around a call.
    ("torch._C._dynamo.eval_frame", "set_eval_frame"): Verdict.TAKES_NONE,
}
_METHODS = {
    "__getattribute__": Verdict.GETS_ATTRIBUTE,
    "__setattr__": Verdict.SETS_ATTRIBUTE,
    "__delattr__": Verdict.SETS_ATTRIBUTE,
    "format": Verdict.FORMATS,
    "sort": Verdict.CALLS_ARGUMENTS,
}
# These reach state that was not guarded, or the world outside.
_IMPURE_MEMBERS = frozenset(
    [
        "__builtins__",
        "__call__",
        "__closure__",
        "__context__",
        "__delete__",
        "__dir__",
        "__get__",
        "__getstate__",
        "__reduce__",
        "__reduce_ex__",
        "__set__",
        "__subclasses__",
        "__traceback__",
        "__weakref__",
        "ag_frame",
        "cr_frame",
        "dump",
        "format_map",
        "gi_frame",
        "old_value",
        "sub",
        "subn",
        "tofile",
    ]
)


def question(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """For a function with no effects. It is not followed: the guard calls it again."""
    asked = functools.lru_cache(maxsize=0)(function)
    _QUESTIONS.add(asked)
    return typing.cast(Callable[_P, _R], asked)


def cached_function(native: object) -> object:
    """What a cache calls when it lacks an answer. None for anything else."""
    is_cache = isinstance(native, _CACHE) and native not in _QUESTIONS
    return getattr(native, "__wrapped__", native) if is_cache else None


def is_opaque(thing: object) -> bool:
    return (
        nature_of(typing.cast(typing.Hashable, _native.native_base(type(thing)))) is Nature.OPAQUE
    )


def is_as_it_was(kind: type, earlier: dict[str, object]) -> bool:
    """Whether a class does what it did when its dict was that."""
    now = type.__dict__["__dict__"].__get__(kind)
    if kind is Module:
        now, earlier = internals.without_tagging(now), internals.without_tagging(earlier)
    return list(now) == list(earlier) and all(map(operator.is_, now.values(), earlier.values()))


def role_of(code: types.CodeType) -> Role:
    return ROLES.get(code, Role.OURS if is_ours(code.co_filename) else Role.USERS)


@functools.lru_cache(maxsize=1024)
def nature_of(native: type) -> Nature:
    """`native` is a class that was not written in Python."""
    if native in _INSTANCES or issubclass(native, type) or _is_numpy_function(native):
        return Nature.INSTANCE
    if native.__name__ == "instancemethod":
        return Nature.WRAPPER
    # The members of a pybind11 enumeration are values too.
    if "__entries" in vars(native):
        return Nature.VALUE
    groups = {
        Nature.TENSOR: (internals.TENSOR_BASE,),
        Nature.VALUE: _VALUES,
        Nature.CONTAINER: _CONTAINERS,
        Nature.WRAPPER: _WRAPPERS,
        Nature.NATIVE: _NATIVES,
        Nature.CONTEXT_VARIABLE: (contextvars.ContextVar,),
    }
    return next((it for it, kinds in groups.items() if issubclass(native, kinds)), Nature.OPAQUE)


def _is_numpy_function(kind: type) -> bool:
    return kind is type(np.prod)


def unwrap(function: Any) -> tuple[Any, tuple[Any, ...]]:
    """The native function that a call reaches, or None, and the arguments that are bound to it."""
    bound: tuple[Any, ...] = ()
    while True:
        if isinstance(function, functools.partial):
            function, bound = function.func, (*function.args, *function.keywords.values(), *bound)
        elif isinstance(function, types.MethodType):
            function, bound = function.__func__, (function.__self__, *bound)
        elif isinstance(function, staticmethod) or type(function).__name__ == "instancemethod":
            function = function.__func__
        elif isinstance(function, types.MethodWrapperType):
            return getattr(function.__objclass__, function.__name__), (function.__self__, *bound)
        elif not isinstance(function, type) and isinstance(
            function if isinstance(function, types.FunctionType) else type(function).__call__,
            types.FunctionType,
        ):
            return None, ()
        else:
            return function, bound


def _on_class(kind: type) -> Verdict:
    if issubclass(kind, type) or kind is weakref.ref:
        return Verdict.TAKES_ONE
    if kind is float:
        return Verdict.READS_NUMBER
    if kind in _CALLERS or kind.__module__ == "itertools":
        return Verdict.CALLS_ARGUMENTS
    return Verdict.PURE if kind in _PLAIN or issubclass(kind, _PURE_OWNERS) else Verdict.IMPURE


def _on_field(owner: type, name: str) -> Verdict:
    if owner is internals.TENSOR_BASE:
        if name in ("grad", "_grad"):
            return Verdict.GRADIENT
        return Verdict.PURE if name in internals.PURE_TENSOR_FIELDS else Verdict.IMPURE
    if owner is internals.FUNCTION_BASE:
        return Verdict.PURE
    if name == "__globals__":
        return Verdict.GLOBALS
    if (
        name == "__class__"
        or issubclass(owner, _VALUES)
        or owner.__module__ == "torch.return_types"
    ):
        return Verdict.ASKED if name == "__dict__" else Verdict.PURE
    is_known = issubclass(owner, _PURE_OWNERS) or _native.native_base(owner) is not owner
    is_known |= nature_of(typing.cast(typing.Hashable, owner)) in (Nature.INSTANCE, Nature.NATIVE)
    return Verdict.ASKED if is_known and name not in _IMPURE_MEMBERS else Verdict.IMPURE


def _on_method(owner: type, name: str) -> Verdict:
    if owner is internals.TENSOR_BASE and name == "item":
        return Verdict.READS_NUMBER
    if owner is internals.FUNCTION_BASE and name == "apply":
        return Verdict.WITHOUT_GRADIENTS
    if issubclass(owner, internals.TENSOR_BASE) and name not in ("__getattribute__", "__setattr__"):
        is_pure = name.startswith("__") or name in internals.PURE_TENSOR_METHODS
        is_pure |= name in internals.operator_names()
        is_pure &= name not in internals.IMPURE_TENSOR_METHODS and name != "__new__"
        return Verdict.PURE if is_pure else Verdict.IMPURE
    if owner is types.FunctionType and name == "__get__":
        return Verdict.PURE
    if name in _IMPURE_MEMBERS:
        return Verdict.IMPURE
    if name in _METHODS:
        return _METHODS[name]
    is_view = owner.__module__ == "builtins" and owner.__name__.startswith(("dict_", "odict_"))
    if owner is type:
        return (
            Verdict.PURE if name in ("__instancecheck__", "__subclasscheck__") else Verdict.IMPURE
        )
    return Verdict.PURE if is_view or _on_class(owner) is not Verdict.IMPURE else Verdict.IMPURE


def _on_function(module: str, name: str) -> Verdict:
    if (module, name) in _BY_NAME:
        return _BY_NAME[module, name]
    if module in ("math", "cmath", "_operator", "_bisect"):
        return Verdict.PURE
    if module in internals.OPERATOR_MODULES or module in ("torch._C", "torch._C._functorch"):
        if name in internals.PURE_FUNCTIONS or name in internals.operator_names():
            return Verdict.PURE
        if name.startswith(internals.QUERY_PREFIXES):
            return Verdict.ASKED
    if module == "torch.cuda" and name == "_get_device_properties":
        return Verdict.PURE
    return Verdict.IMPURE


def _is_mode_method(native: object) -> bool:
    members = (member for kind in internals.MODE_CLASSES for member in vars(kind).values())
    return any(getattr(member, "__func__", None) is native for member in members)


def verdict_on(native: Any) -> Verdict:
    """`native` is a callable or a field that was not written in Python."""
    if isinstance(native, type):
        return _on_class(native)
    if isinstance(native, types.GetSetDescriptorType | types.MemberDescriptorType):
        return _on_field(native.__objclass__, native.__name__)
    if isinstance(native, weakref.ref):  # The guard holds what it gives, and so keeps that alive.
        is_lasting = isinstance(native(), Parameter | Module | Optimizer | type | None)
        return Verdict.ASKED if is_lasting else Verdict.IMPURE
    if isinstance(native, _CACHE):
        is_asked = native.cache_info().maxsize != 0 or native in _QUESTIONS
        return Verdict.ASKED if is_asked else Verdict.IMPURE
    if type(native) is type(_native.is_recording):
        return _OWN.get(native, Verdict.IMPURE)
    if isinstance(native, np.ufunc | operator.itemgetter):
        return Verdict.PURE
    if _is_numpy_function(type(native)):  # Its Python is followed.
        return Verdict.PURE
    if not isinstance(native, _NATIVES):
        return Verdict.IMPURE
    if hasattr(native, "__objclass__"):
        return _on_method(native.__objclass__, native.__name__)
    holder = getattr(native, "__self__", None)
    if native.__module__ is not None:
        verdict = _on_function(native.__module__, native.__name__)
        return Verdict.PURE if verdict is Verdict.IMPURE and _is_mode_method(native) else verdict
    if holder is None:
        return Verdict.IMPURE
    return _on_method(
        _native.native_base(holder if isinstance(holder, type) else type(holder)), native.__name__
    )


def reason_against(native: Any) -> str:
    name = getattr(native, "__qualname__", type(native).__name__)
    name = re.sub(r"^(_VariableFunctionsClass|pybind11\w*|PyCapsule)\.", "", name)
    return f"uses {name.replace('TensorBase', 'Tensor')}, which may read or change other state"
