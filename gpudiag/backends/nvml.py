"""NVML. GPUs are known by UUID only, as NVML's numbering is not CUDA's."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from gpudiag.backends import breadcrumbs
from gpudiag.backends.errors import Absent, DriverError
from gpudiag.backends.listing import Listing, Load, Process

T = TypeVar("T")
NO_PERMISSION = "NVML_ERROR_NO_PERMISSION"
# Of nvmlReturn_t, the errors that say that the GPU cannot work, whatever was asked of it.
_GPU_IS_BROKEN = {"GPU_IS_LOST", "RESET_REQUIRED", "INSUFFICIENT_POWER", "IRQ_ISSUE"}
# And those with which a sound GPU, or an older driver, says that it has no such thing.
_NOT_SUPPORTED = {
    "NOT_SUPPORTED",
    "VGPU_ECC_NOT_SUPPORTED",
    "NOT_FOUND",
    "NO_DATA",
    "DEPRECATED",
    "LIBRARY_NOT_FOUND",
    "FUNCTION_NOT_FOUND",
    "INVALID_ARGUMENT",  # for a field that the driver does not know, or a query of a MIG slice
    "ARGUMENT_VERSION_MISMATCH",
}
_failed_queries: list[DriverError] | None = None


@contextlib.contextmanager
def failed_queries() -> Iterator[list[DriverError]]:
    """Collect the errors for which `ask` gave None although the query may be supported."""
    global _failed_queries
    _failed_queries = []
    try:
        yield _failed_queries
    finally:
        _failed_queries = None


def note_error(function: str, code: int) -> None:
    """Raise DriverError if an NVML return code says that the GPU is broken."""
    import pynvml

    names = (name for name in vars(pynvml) if name.startswith("NVML_ERROR_"))
    name = next((n for n in names if getattr(pynvml, n) == code), f"NVML_ERROR_{code}")
    if name.removeprefix("NVML_ERROR_") in _GPU_IS_BROKEN:
        raise DriverError(function, name)
    if name.removeprefix("NVML_ERROR_") not in _NOT_SUPPORTED and _failed_queries is not None:
        _failed_queries.append(DriverError(function, name))


@functools.cache
def library() -> Any:
    try:
        import pynvml
    except ImportError as error:
        raise Absent("nvidia-ml-py is not installed") from error
    breadcrumbs.calling("nvmlInit")
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        note_error("nvmlInit", error.value)
        raise Absent(str(error)) from error
    return pynvml


def ask(function: str, *args: object) -> Any:
    """NVML's answer, or None if it gives none. Raises DriverError for a GPU that is broken."""
    nvml = library()
    breadcrumbs.calling(function)
    if not hasattr(nvml, function):  # older bindings
        return None
    try:
        return getattr(nvml, function)(*args)
    except nvml.NVMLError as error:
        note_error(function, error.value)
    except getattr(nvml, "NVMLLibraryMismatchError", ()):  # the driver lacks the call
        pass
    return None


def _slices(gpu: Any) -> Iterator[Any]:
    """What a program can be given: the GPU, or its slices where it is in MIG mode."""
    mig_mode = ask("nvmlDeviceGetMigMode", gpu)
    if not (mig_mode and mig_mode[0]):
        yield gpu
        return
    for number in range(ask("nvmlDeviceGetMaxMigDeviceCount", gpu) or 0):
        if (part := ask("nvmlDeviceGetMigDeviceHandleByIndex", gpu, number)) is not None:
            yield part


def _ask_each(query: Callable[[Any], T]) -> tuple[list[T], list[str]]:
    """The answer for each GPU or slice, and a note for each broken GPU, which hides no other."""
    answers: list[T] = []
    notes = []
    for index in range(ask("nvmlDeviceGetCount") or 0):
        try:
            if (gpu := ask("nvmlDeviceGetHandleByIndex", index)) is not None:
                answers += map(query, _slices(gpu))
        except DriverError as error:
            notes.append(f"GPU {index}: {error}")
    return answers, notes


def _process(process: Any) -> Process:
    """Only the program's name: its folder and arguments may be private."""
    name = ask("nvmlSystemGetProcessName", process.pid) or ""
    return Process(process.pid, os.path.basename(name.split(" ")[0]) or None, process.usedGpuMemory)


def _uuid(handle: Any) -> str:
    return str(ask("nvmlDeviceGetUUID", handle) or "").removeprefix("GPU-").removeprefix("MIG-")


def _is_numa_node(handle: Any) -> bool:
    return ask("nvmlDeviceGetNumaNodeId", handle) is not None


def is_numa_node(uuid: str | None) -> bool:
    """Whether the operating system manages the GPU's memory, as on GH200. See `Load.numa_node`."""
    try:
        return _is_numa_node(_find(uuid))
    except Absent:
        return False


def _load(handle: Any) -> Load:
    memory = ask("nvmlDeviceGetMemoryInfo", handle)
    processes = ask("nvmlDeviceGetComputeRunningProcesses", handle)
    use = ask("nvmlDeviceGetUtilizationRates", handle)
    # A container may be shown no process outside itself, so utilisation counts too.
    busy = any(process.pid != os.getpid() for process in processes or ()) or bool(use and use.gpu)
    return Load(
        uuid=_uuid(handle),
        name=ask("nvmlDeviceGetName", handle) or "NVIDIA GPU",
        free_bytes=memory.free if memory else None,
        busy=None if processes is None and not busy else busy,
        vbios=ask("nvmlDeviceGetVbiosVersion", handle),
        processes=tuple(map(_process, processes or ())),
        numa_node=_is_numa_node(handle),
    )


def list_loads() -> Listing:
    loads, notes = _ask_each(_load)
    return Listing(ask("nvmlSystemGetDriverVersion"), "; ".join(notes) or None, loads=tuple(loads))


def free_bytes(uuid: str) -> int | None:
    try:
        memory = ask("nvmlDeviceGetMemoryInfo", _find(uuid))
    except Absent:
        return None
    return int(memory.free) if memory else None


def _find(uuid: str | None) -> Any:
    """The GPU or MIG slice."""
    try:
        for prefix in ("GPU-", "MIG-") if uuid else ():
            if (handle := ask("nvmlDeviceGetHandleByUUID", f"{prefix}{uuid}")) is not None:
                return handle
    except DriverError:  # by nvml.h, the search fails if any GPU is lost, and it may be another
        for found, handle in _ask_each(lambda each: (_uuid(each), each))[0]:
            if found == uuid:
                return handle
        raise
    raise Absent("NVML does not know this device")


def whole_gpu(uuid: str | None) -> Any:
    """Sensors and counters belong to the GPU, not to a MIG slice of it."""
    handle = _find(uuid)
    if ask("nvmlDeviceIsMigDeviceHandle", handle):
        return ask("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", handle) or handle
    return handle


def process_count(uuid: str | None) -> int:
    """Of those that NVML shows to have a context on it."""
    try:
        return len(ask("nvmlDeviceGetComputeRunningProcesses", _find(uuid)) or ())
    except Absent:
        return 0


def utilisation(uuid: str | None) -> int | None:
    """In percent."""
    try:
        use = ask("nvmlDeviceGetUtilizationRates", _find(uuid))
    except Absent:
        return None
    return int(use.gpu) if use else None


def memory_gauges() -> list[tuple[int, int]]:
    """Each GPU's bytes in use, and in all."""
    gauges, _ = _ask_each(functools.partial(ask, "nvmlDeviceGetMemoryInfo"))
    return [(gauge.used, gauge.total) for gauge in gauges if gauge]
