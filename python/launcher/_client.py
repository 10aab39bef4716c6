"""Runs DAGs through the daemon."""

import contextlib
import functools
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from launcher import _core, _cuda
from launcher._connection import Connection, Event
from launcher._dag_source import Dag, source_of
from launcher._results import Error, Result
from launcher._values import Shape, as_array, dtype_name, shape_of

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")

_ALIGNMENT = 64
# Shared memory for copies is kept between runs, unless it is larger than this.
_MAX_KEPT_BYTES = 64 << 20
_LONGEST_TIMEOUT_SECONDS = 1_000_000


@dataclass(frozen=True)
class Prepared:
    """A DAG that the daemon has checked and compiled."""

    handle: int
    #: The `dtype` and `shape` of each output.
    outputs: dict[str, Event]


@dataclass(frozen=True, eq=False)
class Shared:
    """An array that both processes see."""

    handle: int
    array: Any = field(repr=False)
    #: Its `dtype` and `shape`.
    layout: Event
    #: Which GPU it is on, or None for host memory.
    gpu: int | None = None


def _in_turn(
    method: Callable[Concatenate["Client", _Arguments], _Returned],
) -> Callable[Concatenate["Client", _Arguments], _Returned]:
    """One call at a time, since each reads the connection's events and uses its shared memory."""

    @functools.wraps(method)
    def call(client: "Client", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Returned:
        with client._turn:
            if client._in_call:
                raise Error(
                    "invalid_argument",
                    "this Client is in the middle of a call; use another in on_task or a handler",
                )
            try:
                client._in_call = True
                return method(client, *args, **kwargs)
            finally:
                client._in_call = False

    return call


class Client:
    """A connection to a running daemon.

    The socket is `socket`, else $LAUNCHER_SOCKET, else this user's default. Calls from several
    threads take turns. A forked child gets a connection of its own, without the parent's handles.
    """

    def __init__(self, socket: str | os.PathLike[str] = "") -> None:
        self._socket = os.fspath(socket)
        self._turn, self._in_call = threading.RLock(), False
        self._connect()
        _CLIENTS.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @_in_turn
    def close(self) -> None:
        """Releases all but kept buffers. A later request connects again."""
        # CUDA wants these closed there before they are freed here, and a hangup does not wait.
        lent = [shared.handle for shared in self._lent] + [at for _, at in self._events.values()]
        try:
            for handle in lent:
                with contextlib.suppress(Error):
                    self._connection.ask({"request": "release", "handle": handle})
        finally:
            self._connection.close()
            self._forget()

    @_in_turn
    def status(self) -> Event:
        return self._open().ask({"request": "status"})

    @_in_turn
    def prepare(self, dag: Dag) -> Prepared:
        """Checks and compiles a DAG file, or what such a file holds, for any number of runs."""
        return self._prepare(dag, {})

    @_in_turn
    def store(self, name: str, array: object, *, keep: bool = False, replace: bool = False) -> None:
        """Copies a host array to a named buffer on the device.

        With `keep` it outlasts us, and with `replace` it takes the name from any other.
        """
        array = as_array(array)
        connection, layout = self._open(), _core.describe(array)
        with self._staging([layout]) as (memory, places):
            memory.write(places[0]["offset"], array)
            request = {"name": name, "buffer": _type(layout), "from": places[0], "keep": keep}
            connection.ask({"request": "store"} | request | ({"replace": True} if replace else {}))

    @_in_turn
    def host_array(self, shape: Shape, dtype: object = "float32", *, pin: bool = False) -> Shared:
        """New zeros in shared host memory. With `pin` the GPU copies to and from it directly."""
        shape, dtype = shape_of(shape), dtype_name(dtype)
        memory = _core.SharedMemory(_core.size_bytes(dtype, shape))
        answer = self._open().ask({"request": "share", "pin": pin}, descriptor=memory.descriptor)
        return Shared(
            answer["handle"], memory.view(0, dtype, shape), {"dtype": dtype, "shape": shape}
        )

    @_in_turn
    def share(self, array: object) -> Shared:
        """Lets jobs use a GPU array in place. It is kept alive until it is released."""
        layout = _core.describe(array, writable=True)
        if layout["gpu"] is None:
            raise Error("invalid_argument", "share() takes a GPU's array; see host_array()")
        if not (size := _core.size_bytes(**_type(layout))):
            raise Error("invalid_argument", "an array with no elements has no memory to share")
        handle, offset = _cuda.export_memory(layout["gpu"], layout["address"])
        request = {"request": "share", "cuda_memory": handle, "offset": offset, "size": size}
        shared = Shared(self._open().ask(request)["handle"], array, _type(layout), layout["gpu"])
        self._lent.add(shared)
        return shared

    @_in_turn
    def release(self, held: Prepared | Shared | str) -> None:
        """Gives up a prepared DAG, a shared array, or the named buffer of that name."""
        what: Event = {"name": held} if isinstance(held, str) else {"handle": held.handle}
        self._open().ask({"request": "release"} | what)
        if isinstance(held, Shared):
            self._lent.discard(held)

    @_in_turn
    def run(
        self,
        dag: Dag | Prepared,
        inputs: Mapping[str, object] | None = None,
        *,
        bind: Mapping[str, Shared | str] | None = None,
        mode: str = "auto",
        fusion: str = "auto",
        priority: int = 0,
        timeout: float | None = None,
        accept_partial: bool = False,
        stream: int | None = 0,
        on_task: Callable[[Event], None] | None = None,
    ) -> Result:
        """Runs a DAG and waits. Ctrl-C cancels the job. `timeout` is in seconds.

        `inputs` are host arrays that replace the contents of buffers; unless the DAG is prepared,
        they also give the shapes and types that it leaves open. `bind` gives external buffers a
        shared array or a named buffer.
        If one is on a GPU, the job starts after the work on the CUDA `stream`, unless that is None.
        `accept_partial` takes named buffers that a failed job left half written as they are.
        `on_task` gets each task's event.
        """
        connection, bind = self._open(), bind or {}
        inputs = {name: as_array(array) for name, array in (inputs or {}).items()}
        request: Event = {"request": "run", "mode": mode, "fusion": fusion, "priority": priority}
        request["events"] = "task" if on_task else "job"
        request["bind"] = {name: _binding(name, held) for name, held in bind.items()}
        if accept_partial:
            request["accept_partial"] = True
        if timeout is not None:
            request["timeout_ms"] = _milliseconds(timeout)
        gpus = [h.gpu for h in bind.values() if isinstance(h, Shared) and h.gpu is not None]
        if gpus and stream is not None:
            request["after_event"] = self._mark(gpus[0], stream)

        types = {name: _type(_core.describe(array)) for name, array in inputs.items()}
        with contextlib.ExitStack() as cleanup:
            if not isinstance(dag, Prepared):
                dag = self._prepare(dag, types)
                cleanup.callback(connection.tell, {"request": "release", "handle": dag.handle})
            staging = self._staging([*types.values(), *dag.outputs.values()])
            memory, places = cleanup.enter_context(staging)
            sources = dict(zip(inputs, places[: len(inputs)], strict=True))
            targets = dict(zip(dag.outputs, places[len(inputs) :], strict=True))
            for name, place in sources.items():
                memory.write(place["offset"], inputs[name])
            request["inputs"] = {name: place | types[name] for name, place in sources.items()}
            job = connection.ask(request | {"handle": dag.handle, "outputs": targets}, on_task)
            outputs = {
                name: memory.read(place["offset"], **dag.outputs[name])
                for name, place in targets.items()
            }
        return Result(
            outputs, job["mode"], job["elapsed_us"], job.get("warnings", []), job["fused"]
        )

    def _connect(self) -> None:
        self._connection = Connection(self._socket)
        self._forget()

    def _leave_to_parent(self) -> None:
        """In a forked child, where the thread that had the turn may not exist."""
        self._turn, self._in_call = threading.RLock(), False
        self._connection.close()
        self._forget()

    def _forget(self) -> None:
        self._lent: set[Shared] = set()
        self._events: dict[int, tuple[_cuda.Event, int]] = {}
        self._spare: tuple[_core.SharedMemory, int] | None = None

    def _open(self) -> Connection:
        if not self._connection.is_open:
            self._connect()
        return self._connection

    def _prepare(self, dag: Dag, inputs: Mapping[str, Event]) -> Prepared:
        answer = self._open().ask({"request": "prepare"} | source_of(dag, inputs))
        return Prepared(answer["handle"], answer["outputs"])

    def _mark(self, gpu: int, stream: int) -> int:
        """The daemon's handle for an event that follows the work now on `stream`."""
        if gpu not in self._events:
            event = _cuda.Event(gpu)
            answer = self._connection.ask({"request": "share", "cuda_event": event.handle})
            self._events[gpu] = event, answer["handle"]
        event, handle = self._events[gpu]
        event.record(stream)
        return handle

    @contextlib.contextmanager
    def _staging(self, types: Sequence[Event]) -> Iterator[tuple[_core.SharedMemory, list[Event]]]:
        """Shared memory with a place for an array of each type."""
        connection, offsets = self._connection, [0]
        for layout in types:
            size = _core.size_bytes(**_type(layout))
            offsets.append(offsets[-1] + (size + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT)
        spare, self._spare = self._spare, None
        if spare and spare[0].size_bytes < offsets[-1]:
            connection.tell({"request": "release", "handle": spare[1]})
            spare = None
        if not spare:
            memory = _core.SharedMemory(offsets[-1])
            answer = connection.ask({"request": "share"}, descriptor=memory.descriptor)
            spare = memory, answer["handle"]
        try:
            yield spare[0], [{"handle": spare[1], "offset": offset} for offset in offsets[:-1]]
        finally:
            if spare[0].size_bytes <= _MAX_KEPT_BYTES:
                self._spare = spare
            else:
                connection.tell({"request": "release", "handle": spare[1]})


_CLIENTS: weakref.WeakSet[Client] = weakref.WeakSet()


def _after_fork() -> None:
    for client in _CLIENTS:
        client._leave_to_parent()


os.register_at_fork(after_in_child=_after_fork)


def _milliseconds(timeout: float) -> int:
    if not timeout > 0:
        raise Error("invalid_argument", f"a timeout is above 0 seconds, not {timeout}")
    return math.ceil((_LONGEST_TIMEOUT_SECONDS if math.isinf(timeout) else float(timeout)) * 1000)


def _binding(name: str, held: object) -> str | Event:
    if isinstance(held, Shared):
        return {"handle": held.handle} | held.layout
    if isinstance(held, str):
        return held
    ways = "what share() or host_array() gave, or the name of a named buffer"
    raise Error("invalid_argument", f'buffer "{name}": bind takes {ways}')


def _type(layout: Event) -> Event:
    return {"dtype": layout["dtype"], "shape": layout["shape"]}
