"""Runs graphs in this process."""

import math
import time
from collections.abc import Mapping

from launcher import _core
from launcher._graph import Graph
from launcher._results import Error, Result
from launcher._values import as_array

# Python handles signals between waits of this length.
_SLICE_SECONDS = 0.05


class Job:
    """A submitted run. Dropping it waits for the run, which may still be using its arrays."""

    def __init__(self, native: _core.Job) -> None:
        self._native = native

    def done(self) -> bool:
        return self._native.wait_for(0)

    def cancel(self) -> None:
        """Returns at once. Work already on the device finishes, and the rest is dropped."""
        self._native.cancel()

    def result(self, timeout: float | None = None) -> Result:
        """Waits, without the GIL. Raises Error, or TimeoutError. Ctrl-C cancels the job."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        try:
            while not self._native.wait_for(
                max(0, min(_SLICE_SECONDS, deadline - time.monotonic()))
            ):
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"the job did not end within {timeout} seconds")
        except KeyboardInterrupt:
            self.cancel()
            raise
        fields = self._native.result()
        if fields.pop("state") != "done":
            raise Error("cancelled", "the job was cancelled")
        return Result(**fields)


class Launcher:
    """Runs graphs on one device: "auto", "cpu" or "cuda:N". Any thread may use it."""

    def __init__(self, device: str = "auto", threads: int = 0) -> None:
        self._native = _core.Launcher(device, threads)

    @property
    def device(self) -> str:
        return self._native.device

    def submit(
        self,
        graph: Graph,
        inputs: Mapping[str, object] | None = None,
        *,
        mode: str = "auto",
        fusion: str = "auto",
        stream: int = 0,
    ) -> Job:
        """Starts a run.

        `inputs` are host arrays that replace the contents of buffers; leave them unchanged until
        the job ends. A graph that wraps GPU arrays starts after the work on the CUDA `stream`.
        """
        arrays = {name: as_array(array) for name, array in (inputs or {}).items()}
        return Job(self._native.submit(graph._native, arrays, mode, fusion, stream))

    def run(
        self,
        graph: Graph,
        inputs: Mapping[str, object] | None = None,
        *,
        mode: str = "auto",
        fusion: str = "auto",
        stream: int = 0,
    ) -> Result:
        """submit(), then Job.result()."""
        return self.submit(graph, inputs, mode=mode, fusion=fusion, stream=stream).result()
