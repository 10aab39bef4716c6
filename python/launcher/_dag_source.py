"""How a request gives its DAG."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from launcher import _core
from launcher._connection import Event
from launcher._results import Error
from launcher._values import to_json

Dag = str | os.PathLike[str] | Mapping[str, Any]


def source_of(dag: Dag, inputs: Mapping[str, Event]) -> Event:
    """The fields of a request that give the DAG, with a buffer declared for each input."""
    if isinstance(dag, Mapping):
        if not inputs:
            return {"dag": dag, "directory": Path.cwd()}
        document, directory = json.loads(to_json(dag)), Path.cwd()
    else:
        file = Path(dag).absolute()
        if not inputs or not file.is_file():  # The daemon says what is wrong with it.
            return {"file": file}
        document = json.loads(_core.plain_json(file.read_bytes(), str(file)))
        directory = file.parent
    if isinstance(document, dict) and isinstance(document.setdefault("buffers", {}), dict):
        buffers = document["buffers"]
        for name, given in inputs.items():
            if name in buffers:
                buffers[name] = _replaced(buffers[name], given, directory)
            else:
                _require_read(name, document)
                buffers[name] = given
    return {"dag": document, "directory": directory}


def _replaced(declared: Any, given: Event, directory: Path) -> Any:
    """A declaration without its contents. What it leaves open is the input's."""
    if not isinstance(declared, dict) or declared.get("external"):
        return declared
    is_typed = "shape" in declared and "dtype" in declared
    if not is_typed and "file" in declared and (directory / str(declared["file"])).exists():
        return declared
    if "data" in declared:
        declared = {"shape": list(_nesting(declared["data"]))} | declared
    contents = ("file", "key", "data", "fill", "random", "scale")
    return given | {key: value for key, value in declared.items() if key not in contents}


def _nesting(data: Any) -> Iterator[int]:
    while isinstance(data, list):
        yield len(data)
        data = data[0] if data else None


def _require_read(name: str, document: Event) -> None:
    """An undeclared buffer can be an input only if the DAG would read what it starts with."""
    tasks = [task for task in _items(document.get("tasks")) if isinstance(task, dict)]
    uses = [(name in _used(task, "in"), name in _used(task, "out")) for task in tasks]
    reads = [read for read, written in uses if read or written]
    # With `after`, the first task in the list need not be the first to run.
    deciding = reads if any(task.get("after") for task in tasks) else reads[:1]
    if not all(deciding):
        raise Error(
            "invalid_argument",
            f'input "{name}": a task overwrites it; if it is read first, declare it in "buffers"',
        )
    if not reads and name not in _items(document.get("outputs")):
        raise Error("invalid_argument", f'input "{name}": the DAG has no such buffer')


def _used(task: Event, way: str) -> list[Any]:
    if task.get("op") in ("while", "if", "repeat"):
        # A body may not run, so what it writes counts as read too.
        inner = [each for body in ("tasks", "then", "else") for each in _items(task.get(body))]
        tasks = [each for each in inner if isinstance(each, dict)]
        return [
            task.get("condition"),
            *(n for it in tasks for n in _used(it, "in") + _used(it, "out")),
        ]
    if task.get("op") != "kernel":
        return _items(task.get(way))
    # A kernel may write only a part of its buffer, so that counts as reading it too.
    arguments = [each for each in _items(task.get("args")) if isinstance(each, dict)]
    return [each.get(kind) for each in arguments for kind in ("in", "out", "inout")]


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
