"""Builds or loads a DAG."""

import itertools
import json
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Self

from launcher import _core

Path = str | PathLike[str]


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
            graph._native = _core.Graph.parse(json.dumps(dict(dag)), plugins)
        else:
            graph._native = _core.Graph.load(dag, plugins)
        return graph

    def buffer(
        self,
        shape: Sequence[int],
        dtype: str = "float32",
        *,
        name: str | None = None,
        fill: float = 0,
        random: int | None = None,
    ) -> str:
        """A buffer that starts each run as `fill`, or as normal values from the seed `random`."""
        name = name or self._new_name()
        self._native.add_buffer(name, shape, dtype, fill, random)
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
        self._native.add_op(id, op, inputs, out, json.dumps(fields))
        return out

    def task(self, op: str, *inputs: str | float, id: str = "", **fields: Any) -> None:
        """Adds an operation that has no output, such as "delay"."""
        self._native.add_op(id, op, inputs, None, json.dumps(fields))

    def output(self, buffer: str, name: str = "") -> None:
        """Has each run's result hold a copy of `buffer`, under `name` or else its own."""
        self._native.output(buffer, name)

    def _new_name(self) -> str:
        names = (f"%{number}" for number in self._numbers)
        return next(name for name in names if not self._native.has_buffer(name))
