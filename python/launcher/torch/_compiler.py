"""Keeps torch.compile and the recorder out of each other's way."""

import contextlib
import sys
import threading
import types
from collections.abc import Iterator

import torch
from torch._C._dynamo import eval_frame

# The stance is the whole process's, so the first recording sets it and the last puts it back.
_lock = threading.Lock()
_stance = contextlib.ExitStack()
_recordings = 0


def hide(code: types.CodeType) -> None:
    """Keeps Dynamo out of `code` and all that it calls, without the seconds of importing it."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(code, eval_frame._FrameExecStrategy(skip, skip))


@contextlib.contextmanager
def without_compiling(may_compile: bool) -> Iterator[None]:
    """Runs compiled functions as written. Dynamo gives up for good one that it meets in a mode.

    Unless the code `may_compile`, there are none before Dynamo is imported.
    """
    global _recordings
    if not (may_compile or "torch._dynamo" in sys.modules) or eval_frame.get_eval_frame_callback():
        yield
        return
    with _lock:
        if _recordings == 0:
            _stance.enter_context(torch.compiler.set_stance("force_eager"))
        _recordings += 1
    try:
        yield
    finally:
        with _lock:
            _recordings -= 1
            if _recordings == 0:
                _stance.close()
