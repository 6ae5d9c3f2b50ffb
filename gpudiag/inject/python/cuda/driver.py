"""libcuda, through ctypes."""

from __future__ import annotations

import ctypes
import functools
import mmap
from ctypes import Structure, byref, c_int, c_uint64
from typing import Any

OUT_OF_MEMORY, NOT_READY = 2, 600
# After these, every call in the process fails.
STICKY = {
    214: "ECC_UNCORRECTABLE",
    220: "NVLINK_UNCORRECTABLE",
    700: "ILLEGAL_ADDRESS",
    702: "LAUNCH_TIMEOUT",
    710: "ASSERT",
    714: "HARDWARE_STACK_ERROR",
    715: "ILLEGAL_INSTRUCTION",
    716: "MISALIGNED_ADDRESS",
    717: "INVALID_ADDRESS_SPACE",
    718: "INVALID_PC",
    719: "LAUNCH_FAILED",
    721: "TENSOR_MEMORY_LEAK",
}
REFUSALS = {
    1: "INVALID_VALUE",
    701: "LAUNCH_OUT_OF_RESOURCES",
    720: "COOPERATIVE_LAUNCH_TOO_LARGE",
    912: "INVALID_CLUSTER_SIZE",
}
PER_THREAD_STREAM = 2
_RELAXED, _NOT_SUPPORTED, _CAPTURE_IMPLICIT = 2, 801, 906


class CudaError(Exception):
    def __init__(self, function: str, code: int) -> None:
        super().__init__(f"{function} returned {error_name(code)}")
        self.code = code


class AllocationProperties(Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        *((name, c_int) for name in ("type", "handle_types", "location_type", "device")),
        ("rest", c_uint64 * 2),
    )


class Access(Structure):
    """CUmemAccessDesc."""

    _fields_ = tuple((name, c_int) for name in ("location_type", "device", "flags"))


@functools.cache
def function(name: str, parameters: int) -> Any:
    """Every integer travels as 64 bits, which x86-64 and aarch64 allow for narrower ones."""
    if (entry := getattr(ctypes.CDLL("libcuda.so.1"), name, None)) is None:
        return lambda *args: _NOT_SUPPORTED
    entry.argtypes = (ctypes.c_void_p,) * parameters
    return entry


def attempt(name: str, *args: Any) -> int:
    return function(name, len(args))(*args)  # type: ignore[no-any-return]


def call(name: str, *args: Any) -> None:
    if code := function(name, len(args))(*args):
        raise CudaError(name, code)


def ask(name: str, *args: Any) -> int:
    """Call a function, and return the answer that it leaves in its first parameter."""
    answer = c_uint64()
    call(name, byref(answer), *args)
    return answer.value


def ask_or_none(name: str, *args: Any) -> int | None:
    try:
        return ask(name, *args)
    except CudaError:
        return None


def error_name(code: int) -> str:
    name = ctypes.c_char_p()
    attempt("cuGetErrorName", code, byref(name))
    return name.value.decode() if name.value else f"CUDA error {code}"


def is_capturing(stream: int) -> bool:
    """Tell whether a graph is being captured. The legacy stream then answers with an error."""
    status = c_int()
    code = function("cuStreamIsCapturing", 2)(stream, byref(status))
    return bool(status.value or code == _CAPTURE_IMPLICIT)


class within:
    """Make a context current on any thread, without spoiling the capture of a graph."""

    def __init__(self, context: int) -> None:
        self._context, self._mode = context, byref(c_int(_RELAXED))

    def __enter__(self) -> None:
        call("cuCtxPushCurrent_v2", self._context)
        function("cuThreadExchangeStreamCaptureMode", 1)(self._mode)

    def __exit__(self, *_: object) -> None:
        function("cuThreadExchangeStreamCaptureMode", 1)(self._mode)
        function("cuCtxPopCurrent_v2", 1)(byref(c_uint64()))


class PinnedMemory:
    """Host memory that copies can reach without waiting, and that outlives a fault."""

    def __init__(self, nbytes: int) -> None:
        self.data = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.data))
        call("cuMemHostRegister_v2", self.address, nbytes, 1)  # for every context

    def release(self) -> None:
        attempt("cuMemHostUnregister", self.address)
