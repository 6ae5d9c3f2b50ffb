"""The user's own copies of the CUDA runtime and cuBLAS. gpudiag ships neither."""

import ctypes
from typing import Any

from gpudiag.backends import breadcrumbs
from gpudiag.backends.cuda import api
from gpudiag.backends.cuda.memory import address_of
from gpudiag.backends.cuda.stream import CudaStream
from gpudiag.backends.errors import Absent, DriverError, Unavailable
from gpudiag.backends.protocol import Buffer, Stream

_MAJOR_VERSION = 0  # libraryPropertyType
_CUDA_ERROR_MEMORY_ALLOCATION, _CUDA_ERROR_DEVICES_UNAVAILABLE = 2, 46
_CUBLAS_STATUS_ALLOC_FAILED, _CUBLAS_OP_N = 3, 0


class _Library:
    name: str
    out_of_memory: tuple[int, ...]
    error_namer: str  # the library's function from an error code to its name

    def __init__(self) -> None:
        breadcrumbs.calling("")
        try:
            from cuda.pathfinder import load_nvidia_dynamic_lib

            self.path: str = load_nvidia_dynamic_lib(self.name).abs_path
            self._library = ctypes.CDLL(self.path)
        except (ImportError, RuntimeError, OSError) as error:
            raise Absent(f"no lib{self.name} can be loaded here") from error

    def _require_driver_for(self, major: int) -> None:
        if major > (driver := api.driver_version()) // 1000:
            raise Absent(
                f"{self.path} is for CUDA {major}, and the driver supports "
                f"{api.spell_version(driver)}"
            )

    def _call(self, function: str, *args: object) -> None:
        breadcrumbs.calling(function)
        if code := getattr(self._library, function)(*args):
            kind = Unavailable if code in self.out_of_memory else DriverError
            raise kind(function, self._error_name(code))

    def _error_name(self, code: int) -> str:
        entry: Any = getattr(self._library, self.error_namer, None)
        if entry is None:
            return f"status {code}"
        entry.restype = ctypes.c_char_p
        return f"{entry(code).decode()} ({code})"


class Runtime(_Library):
    name = "cudart"
    out_of_memory = (_CUDA_ERROR_MEMORY_ALLOCATION, _CUDA_ERROR_DEVICES_UNAVAILABLE)
    error_namer = "cudaGetErrorName"

    def __init__(self) -> None:
        super().__init__()
        # Take the version from the file name: the first runtime call is itself under test.
        major = self.path.rpartition(".so.")[2].partition(".")[0]
        self._require_driver_for(int(major) if major.isdigit() else 0)

    def device_count(self) -> int:
        count = ctypes.c_int()
        self._call("cudaGetDeviceCount", ctypes.byref(count))
        return count.value

    def set_device(self, index: int) -> None:
        self._call("cudaSetDevice", index)

    def malloc_pitch(self, width: int, height: int) -> tuple[int, int]:
        """Return the address, and the pitch in bytes."""
        address, pitch = ctypes.c_void_p(), ctypes.c_size_t()
        extent = ctypes.c_size_t(width), ctypes.c_size_t(height)
        self._call("cudaMallocPitch", ctypes.byref(address), ctypes.byref(pitch), *extent)
        return address.value or 0, pitch.value

    def free(self, address: int) -> None:
        self._call("cudaFree", ctypes.c_void_p(address))


class Blas(_Library):
    name = "cublas"
    out_of_memory = (_CUBLAS_STATUS_ALLOC_FAILED,)
    error_namer = "cublasGetStatusName"

    def __init__(self) -> None:
        super().__init__()
        major = ctypes.c_int()
        self._call("cublasGetProperty", _MAJOR_VERSION, ctypes.byref(major))
        self._require_driver_for(major.value)
        self._handle = ctypes.c_void_p()

    def start(self) -> None:
        """Create the cuBLAS handle in the current context."""
        self._call("cublasCreate_v2", ctypes.byref(self._handle))

    def zgemv(
        self, stream: Stream, a: Buffer, x: Buffer, y: Buffer, rows: int, columns: int
    ) -> None:
        """y = A x, for a column-major A."""
        assert isinstance(stream, CudaStream)
        pa, px, py = (ctypes.c_void_p(address_of(buffer)) for buffer in (a, x, y))
        one, zero = (ctypes.c_double * 2)(1, 0), (ctypes.c_double * 2)(0, 0)
        self._call("cublasSetStream_v2", self._handle, ctypes.c_void_p(int(stream.handle)))
        operands = rows, columns, one, pa, rows, px, 1, zero, py, 1
        self._call("cublasZgemv_v2", self._handle, _CUBLAS_OP_N, *operands)
