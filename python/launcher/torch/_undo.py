"""Takes back what some Python code did to the watched state."""

import contextlib
import threading
import time
import types
from collections.abc import Iterator
from typing import Any

from launcher.torch._refusal import Refusal
from launcher.torch._state import State


def _work_of_other_threads() -> dict[int, int]:
    """The processor time of each, by its clock."""
    times_ns = {}
    for thread in threading.enumerate():
        if thread.native_id and thread is not threading.current_thread():
            # Linux's clock for a thread. pthread_getcpuclockid() may crash if that has just ended.
            clock = (~thread.native_id << 3) | 6
            with contextlib.suppress(OSError):
                times_ns[clock] = time.clock_gettime_ns(clock)
    return times_ns


def _restore(container: Any, key: object, items: list[object]) -> None:
    """For an attribute or a key, `items` is its one value, or empty if it was absent."""
    if isinstance(container, type | types.CellType):
        name = key if isinstance(key, str) else "cell_contents"
        setattr(container, name, *items) if items else delattr(container, name)
    elif isinstance(container, dict) and items:
        container[key] = items[0]
    elif isinstance(container, dict):
        del container[key]
    else:
        container.clear()
        container.update(items) if isinstance(container, set) else container.extend(items)


@contextlib.contextmanager
def refusing_changes(state: State, reason: str) -> Iterator[None]:
    """Puts back what changes meanwhile, unless another thread may have changed it, and refuses."""
    work = _work_of_other_threads()
    try:
        yield
    finally:
        changes = state.watch.drop_changed()
        if _work_of_other_threads() == work:
            for container, key, _, before in changes:
                # Python caches a class's attributes, so they must be set through the class.
                _restore(state.classes.get(id(container), container), key, before)
    if changes:
        raise Refusal(reason)
