"""Runs DAGs through the daemon."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from launcher import _core
from launcher._results import Error, Result

Event = dict[str, Any]

# Python handles signals between waits of this length.
_SLICE_MILLISECONDS = 50


class Client:
    """A connection to a running daemon, for one thread at a time.

    The socket is `socket`, else $LAUNCHER_SOCKET, else this user's default.
    """

    def __init__(self, socket: str | os.PathLike[str] = "") -> None:
        self._socket = os.fspath(socket)
        self._native: _core.Client | None = _core.Client(self._socket)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """The daemon cancels a closed connection's jobs. A later request connects again."""
        self._native = None

    def status(self) -> Event:
        return self._ask({"request": "status"}, "status")

    def run(
        self,
        dag: str | os.PathLike[str] | Mapping[str, Any],
        inputs: Mapping[str, object] | None = None,
        *,
        mode: str = "auto",
        on_task: Callable[[Event], None] | None = None,
    ) -> Result:
        """Runs a DAG file, or what such a file holds, and waits. Ctrl-C cancels the job.

        `inputs` are host arrays that declare or replace buffers. They and the outputs travel as
        temporary files. `on_task` gets each task's event.
        """
        with tempfile.TemporaryDirectory(prefix="launcher-") as name:
            folder = Path(name).absolute()
            request = {
                "request": "submit",
                "mode": mode,
                "events": "task" if on_task else "job",
                "out": str(folder / "out"),
                **_describe(dag, inputs or {}, folder),
            }
            job = self._ask(request, "job", on_task)
            if job["state"] != "done":
                raise Error(
                    job.get("code", "cancelled"), job.get("message", "the job was cancelled")
                )
            outputs = {key: _core.load_npy(o["file"]) for key, o in job.get("outputs", {}).items()}
        return Result(outputs, job["mode"], job["elapsed_us"], job.get("warnings", []))

    def _ask(
        self, request: Event, answer: str, on_task: Callable[[Event], None] | None = None
    ) -> Event:
        line = json.dumps(request) + "\n"
        self._native = self._native or _core.Client(self._socket)
        event: Event = {"event": None}
        try:
            self._native.send(line)
            while event["event"] not in (answer, "error"):
                if (text := self._native.receive_for(_SLICE_MILLISECONDS)) is None:
                    continue
                event = json.loads(text)
                if on_task and event["event"] == "task":
                    on_task(event)
        except BaseException:
            self.close()
            raise
        if event["event"] == "error":
            raise Error(event["code"], event["message"])
        return event


def _describe(
    dag: str | os.PathLike[str] | Mapping[str, Any], inputs: Mapping[str, object], folder: Path
) -> Event:
    """The fields of a request that say what to run."""
    if isinstance(dag, Mapping):
        document, directory = dict(dag), Path.cwd()
    else:
        file = Path(dag).absolute()
        if not inputs:
            return {"file": str(file)}
        document, directory = json.loads(file.read_text()), file.parent
    buffers = dict(document.get("buffers", {}))
    for number, (name, array) in enumerate(inputs.items()):
        _core.save_npy(folder / f"{number}.npy", array)
        buffers[name] = {"file": str(folder / f"{number}.npy")}
    return {"dag": document | {"buffers": buffers}, "directory": str(directory)}
