"""Builds or loads a DAG."""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Self

from launcher import _core
from launcher._results import Error
from launcher._values import Shape, dtype_name, plain, shape_of, to_json

Path = str | PathLike[str]
Body = Callable[[], object]


def _count(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise Error("invalid_argument", f"{name} is a whole number, not {value!r}") from None


def _body(body: Body | None) -> Body:
    if body is not None and not callable(body):
        raise Error("invalid_argument", f"a body is a function that adds tasks, not {body!r:.60}")
    return body or (lambda: None)


class Graph:
    """Buffers, known by name, and tasks over them.

    A run gives what the tasks would give one at a time, in the order added. Each call checks its
    arguments and raises Error. `plugins` are libraries that add operations.
    """

    def __init__(self, plugins: Sequence[Path] = ()) -> None:
        self._native = _core.Graph(plugins)
        self._numbers = itertools.count()

    @classmethod
    def load(cls, dag: Path | Mapping[str, Any], plugins: Sequence[Path] = ()) -> Self:
        """From a DAG file, or from what such a file holds."""
        graph = cls()
        if isinstance(dag, Mapping):
            graph._native = _core.Graph.parse(to_json(dag), plugins)
        else:
            graph._native = _core.Graph.load(dag, plugins)
        return graph

    def buffer(
        self,
        shape: Shape,
        dtype: object = None,
        *,
        name: str | None = None,
        fill: float = 0,
        random: int | None = None,
    ) -> str:
        """A buffer that starts each run as `fill`, or as normal values from the seed `random`.

        Without a `dtype` it is float32, and a whole `fill` that this would round is refused.
        """
        if random is not None and fill != 0:
            raise Error("invalid_argument", "a buffer cannot have both fill and random")
        name = name or self._new_name()
        declared = None if dtype is None else dtype_name(dtype)
        self._native.add_buffer(name, shape_of(shape), declared, plain(fill), plain(random))
        return name

    def file(
        self, file: Path, key: str | None = None, *, dtype: object = None, name: str | None = None
    ) -> str:
        """A buffer that starts each run as an array of a .npy, .npz or safetensors file."""
        name = name or self._new_name()
        self._native.add_file(name, file, key, None if dtype is None else dtype_name(dtype))
        return name

    def wrap(self, array: object, name: str | None = None) -> str:
        """Uses a writable DLPack array in place. It must be on the launcher's device."""
        name = name or self._new_name()
        self._native.wrap(name, array)
        return name

    def op(
        self, op: str, *inputs: str | float, out: str | None = None, id: str = "", **fields: Any
    ) -> str:
        """Adds an operation on buffers and numbers. Returns `out`, a new or existing buffer."""
        out = out or self._new_name()
        self._native.add_op(id, op, self._operands(inputs), out, to_json(fields))
        return out

    def task(self, op: str, *inputs: str | float, id: str = "", **fields: Any) -> None:
        """Adds an operation that has no output, such as "delay"."""
        self._native.add_op(id, op, self._operands(inputs), None, to_json(fields))

    def while_loop(self, condition: str, body: Body, *, max_rounds: int, id: str = "") -> None:
        """Adds a loop that runs while the one element of `condition` is not zero.

        `body` is called once, now, to add the tasks of a round. Buffers that its operations make
        are its own, so it passes values on by writing to earlier ones, with `out`. The job fails if
        the condition still holds after `max_rounds`.
        """
        self._native.add_while(
            id, self._known(condition), _count("max_rounds", max_rounds), _body(body)
        )

    def repeat(self, times: int, body: Body, *, id: str = "") -> None:
        """Adds a loop of so many rounds. `body` is as in while_loop()."""
        self._native.add_repeat(id, _count("times", times), _body(body))

    def branch(
        self, condition: str, then: Body | None, otherwise: Body | None = None, *, id: str = ""
    ) -> None:
        """Adds an `if`. Both bodies are as in while_loop()."""
        self._native.add_if(id, self._known(condition), _body(then), _body(otherwise))

    def output(self, buffer: str, name: str = "") -> None:
        """Has each run's result hold a copy of `buffer`, under `name` or else its own."""
        self._native.output(self._known(buffer), name)

    def _known(self, buffer: object) -> str:
        if not isinstance(buffer, str):
            raise Error("invalid_argument", f"a buffer is known by its name, not as {buffer!r:.60}")
        if buffer.startswith("%") and not self._native.has_buffer(buffer):
            raise Error(
                "invalid_argument",
                f'the graph has no buffer "{buffer}". One that a body makes ends with that body: '
                "to pass a value on, write it to an earlier buffer with out=",
            )
        return buffer

    def _operands(self, inputs: Sequence[object]) -> list[Any]:
        given = map(plain, inputs)
        return [it if isinstance(it, int | float) else self._known(it) for it in given]

    def _new_name(self) -> str:
        names = (f"%{number}" for number in self._numbers)
        return next(name for name in names if not self._native.has_buffer(name))
