"""Requests and their answers, on one connection to the daemon."""

import itertools
import json
from collections.abc import Callable
from typing import Any

from launcher import _core
from launcher._results import Error
from launcher._values import to_json

Event = dict[str, Any]

# Python handles signals between waits of this length.
_SLICE_MILLISECONDS = 50


class Connection:
    """`is_open` turns false once it is of no more use, and all that it held is gone."""

    def __init__(self, socket: str) -> None:
        self._native: _core.Client | None = _core.Client(socket)
        self._ids = itertools.count()

    @property
    def is_open(self) -> bool:
        return self._native is not None

    def close(self) -> None:
        self._native = None

    def tell(self, request: Event, descriptor: int = -1) -> int:
        """Sends a request, and gives its id. An answer that nobody awaits is passed over."""
        number, line = self._encode(request)
        self._send(line, descriptor)
        return number

    def ask(
        self, request: Event, on_task: Callable[[Event], None] | None = None, descriptor: int = -1
    ) -> Event:
        """The last event that answers the request. Raises Error if it is refused or not done."""
        job = None
        number, line = self._encode(request)
        try:
            self._send(line, descriptor)
            while (event := self._next(number))["event"] in ("accepted", "task"):
                job = event["job"]
                if on_task and event["event"] == "task":
                    on_task(event)
        except BaseException:
            if job is None:
                self.close()
            elif self.is_open:
                self._cancel(job, number)
            raise
        if event.get("code") == "device_lost" or event.get("restarting"):
            self.close()
        if "code" in event:
            raise Error(event["code"], event["message"])
        if event.get("state") == "cancelled":
            raise Error("cancelled", "the job was cancelled")
        return event

    def _encode(self, request: Event) -> tuple[int, str]:
        number = next(self._ids)
        return number, to_json({"id": number} | request) + "\n"

    def _send(self, line: str, descriptor: int) -> None:
        if self._native:
            self._native.send(line, descriptor)

    def _cancel(self, job: int, number: int) -> None:
        """Waits for the job to end, since it may be writing the caller's memory."""
        try:
            cancel = self.tell({"request": "cancel", "job": job})
            while self._next(number, cancel)["event"] not in ("job", "error"):
                pass
        except BaseException:
            self.close()
            raise

    def _next(self, *numbers: int) -> Event:
        while self._native:
            try:
                line = self._native.receive_for(_SLICE_MILLISECONDS)
            except Error:
                self.close()
                raise
            event: Event = json.loads(line) if line else {}
            if event.get("id") in numbers:
                return event
            if event and "id" not in event:
                self.close()
                raise Error(event["code"], event["message"])
        raise Error("io_error", "the connection to the daemon is closed")
