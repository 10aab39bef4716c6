"""CUDA IPC handles for this process's memory and streams, whichever library made them."""

import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Iterator

from launcher._results import Error

_HANDLE_BYTES = 64
_EVENT_DISABLE_TIMING = 0x2
_EVENT_INTERPROCESS = 0x4


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: object) -> None:
    if status := _driver()[function](*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(status, ctypes.byref(text))
        raise Error("device_error", f"{function}: {(text.value or b'unknown error').decode()}")


@functools.cache
def _primary_context(ordinal: int) -> ctypes.c_void_p:
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuDeviceGet", ctypes.byref(device), ordinal)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


@contextlib.contextmanager
def _on_gpu(ordinal: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(ordinal))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def export_memory(ordinal: int, address: int) -> tuple[str, int]:
    """The handle of the allocation that holds `address`, in hexadecimal, and the offset in it."""
    base, size = ctypes.c_uint64(), ctypes.c_size_t()
    handle = ctypes.create_string_buffer(_HANDLE_BYTES)
    with _on_gpu(ordinal):
        try:
            pointer = ctypes.c_uint64(address)
            _call("cuMemGetAddressRange_v2", ctypes.byref(base), ctypes.byref(size), pointer)
            _call("cuIpcGetMemHandle", handle, base)
        except Error as error:
            raise Error(
                "unsupported",
                f"this memory has no CUDA IPC handle ({error}). It must come from cudaMalloc, so "
                "PYTORCH_CUDA_ALLOC_CONF and PYTORCH_ALLOC_CONF must have neither "
                "expandable_segments:True nor backend:cudaMallocAsync",
            ) from None
    return handle.raw.hex(), address - base.value


def _destroy_event(event: ctypes.c_void_p, owner: int) -> None:
    if os.getpid() == owner:  # A forked child cannot call CUDA.
        _driver().cuEventDestroy_v2(event)


class Event:
    """An event that another process can open by `handle`, which is in hexadecimal."""

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._event = ctypes.c_void_p()
        handle = ctypes.create_string_buffer(_HANDLE_BYTES)
        with _on_gpu(ordinal):
            flags = _EVENT_DISABLE_TIMING | _EVENT_INTERPROCESS
            _call("cuEventCreate", ctypes.byref(self._event), flags)
            weakref.finalize(self, _destroy_event, self._event, os.getpid())
            _call("cuIpcGetEventHandle", handle, self._event)
        self.handle = handle.raw.hex()

    def record(self, stream: int) -> None:
        with _on_gpu(self._ordinal):
            _call("cuEventRecord", self._event, ctypes.c_void_p(stream))
