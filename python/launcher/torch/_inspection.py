"""What a class or a function's code shows: whose it is, and which names it uses."""

import collections
import contextlib
import dataclasses
import dis
import importlib.util
import inspect
import itertools
import sys
import types
from collections.abc import Iterator

from launcher.torch._refusal import is_library

CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
# Special methods that take no part in computing with an object that exists.
_IDLE_METHODS = frozenset(CONSTRUCTORS) | {"__del__", "__dir__", "__repr__", "__str__"}
_IDLE_METHODS |= {"__copy__", "__deepcopy__", "__getstate__", "__setstate__", "__reduce__"}
_LOOK_UPS = {"__call__", "__getattr__", "__getattribute__", "__getitem__", "__iter__"}
# With one of these, code can reach attributes that it does not name.
_REFLECTIVE = {"getattr", "hasattr", "vars", "__dict__", "__getattribute__", "attrgetter"}
_REFLECTIVE |= {"asdict", "astuple"}
#: Stands for every name.
REFLECTION = "*"


def is_users(thing: type | types.ModuleType) -> bool:
    module = thing if isinstance(thing, types.ModuleType) else sys.modules.get(thing.__module__)
    if module is None or module.__name__ == "__main__":
        return True
    filename = vars(module).get("__file__")
    return filename is not None and not is_library(filename)


def is_standard(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in sys.stdlib_module_names


def implicit_methods(kind: type) -> Iterator[str]:
    """The special methods of a class that a computation may call without naming them."""
    for name, method in vars(kind).items():
        if not name.startswith("__") or name in _IDLE_METHODS or not inspect.isfunction(method):
            continue
        # Those that are made for a dataclass read every field.
        if method.__code__.co_filename != "<string>" or not dataclasses.is_dataclass(kind):
            yield name


def code_within(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_within(constant)


def names_of(code: types.CodeType) -> set[str]:
    """The attributes and globals that it mentions, and REFLECTION if it may reach any other."""
    names, name = set(code.co_names), code.co_name
    if name in CONSTRUCTORS:  # What it sets is a new object's.
        names -= {i.argval for i in dis.get_instructions(code) if i.opname == "STORE_ATTR"}
    if names.isdisjoint(_REFLECTIVE):
        return names
    if name in _LOOK_UPS or not name.startswith("__"):
        return names | {REFLECTION}
    # Most special methods are never called, so only the names that they spell out count.
    return names | {constant for constant in code.co_consts if isinstance(constant, str)}


def attributes_of(code: types.CodeType, variable: str) -> set[str]:
    """Those that it takes straight from the variable."""
    pairs = itertools.pairwise(dis.get_instructions(code))
    return {b.argval for a, b in pairs if a.argval == variable and b.opcode in dis.hasname}


def globals_of(code: types.CodeType) -> set[str]:
    return {i.argval for i in dis.get_instructions(code) if i.opname.endswith("_GLOBAL")}


def imports_of(code: types.CodeType, package: str | None) -> set[str]:
    """The full names of the modules that it imports, and of their outermost packages."""
    names = set()
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    for level, instruction in zip(instructions, instructions[2:], strict=False):
        if instruction.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError):  # The statement would raise it too.
                name = importlib.util.resolve_name("." * level.argval + instruction.argval, package)
                names |= {name, name.partition(".")[0]}
    return names


def consults(code: types.CodeType, name: str) -> bool:
    """Whether it reads `name` other than to update it, as in `n += 1`."""
    uses = collections.Counter(
        instruction.opname.partition("_")[0]
        for instruction in dis.get_instructions(code)
        if instruction.argval == name and instruction.opname.endswith(("ATTR", "GLOBAL", "DEREF"))
    )
    return uses["LOAD"] > uses["STORE"]
