"""The process's launchers, one for each device that has been used."""

import atexit
import time

import torch

from launcher.torch import _native


def temporary_bytes(device: torch.device | str) -> int:
    """The memory that recordings hold on a device and that PyTorch's own statistics leave out."""
    return _native.device_bytes(str(torch.empty(0, device=device).device))


@atexit.register
def _drain() -> None:
    while _native.has_open_jobs():
        time.sleep(0.001)
