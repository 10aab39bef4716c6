"""Gives each case a process with empty caches: all prepare at once, and are then timed in turn."""

import multiprocessing
import os
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch_timing import errors

#: It prepares, yields None, takes its times, and yields its result.
Measure = Callable[[str], Iterator[Any]]


def _run(measure: Measure, name: str, folder: str, all_ready: Any, turn: Any, results: Any) -> None:
    for variable in ("LAUNCHER_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[variable] = f"{folder}/{name}/{variable}"
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    steps = measure(name)
    try:
        try:
            next(steps)
        finally:
            all_ready.wait()
        with turn:
            result = next(steps)
        if not errors.count:
            results.append(result)
    except Exception:
        traceback.print_exc()


def in_processes(measure: Measure, names: Sequence[str]) -> list[Any]:
    """The results of those that had no error."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, context.Manager() as manager:
        results = manager.list()
        shared = folder, context.Barrier(len(names)), context.Lock(), results
        workers = [context.Process(target=_run, args=(measure, name, *shared)) for name in names]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        return list(results)
