"""PyTorch, through its pluggable allocator."""

from __future__ import annotations

import contextlib
from ctypes import c_int, c_uint64
from typing import Any

from .. import fence
from ..event_writer import EventWriter
from . import callbacks, driver
from .memory import Memory, shared
from .pool import Pool

_NEEDED = ("_cuda_init", "_cuda_customAllocator", "_cuda_changeCurrentAllocator")
_GAUGES = ("allocation", "segment", "active", "inactive_split", "inactive_split_bytes")


def _allocator(torch: Any, memory: Memory) -> Any:
    events = memory.events
    pools: dict[int, Pool] = {}

    def allocate(size: int, device: int, stream: int) -> int:
        try:
            if device not in pools:
                pools[device] = memory.pool(device)  # type: ignore[assignment]
            return pools[device].allocate(size, stream) if size else 0
        except driver.CudaError as error:
            # PyTorch would take a null pointer for memory, and no exception can reach it from here.
            if error.code == driver.OUT_OF_MEMORY:
                events.coverage_gap("out-of-memory")
                events.stop(f"CUDA out of memory. Tried to allocate {size} bytes")
            memory.on_own_error(error)
            events.stop(str(error))

    def free(address: int, _size: int, device: int) -> None:
        try:
            pools[device].free(address)
        except driver.CudaError as error:
            memory.on_own_error(error)

    def record_stream(address: int, stream: int) -> None:
        for pool in list(pools.values()):
            pool.record_stream(address, stream)

    def empty_cache() -> None:
        for pool in filter(None, list(memory.pools.values())):
            with contextlib.suppress(driver.CudaError):
                pool.release_idle()

    freeing, detach = callbacks.detachable(callbacks.pointer(free, None, c_uint64, c_uint64, c_int))
    fence.at_the_end.append(detach)
    allocator = torch._C._cuda_customAllocator(
        callbacks.pointer(allocate, c_uint64, c_uint64, c_int, c_uint64), freeing
    )
    allocator.set_record_stream_fn(callbacks.pointer(record_stream, None, c_uint64, c_uint64))
    allocator.set_reset_fn(callbacks.pointer(empty_cache, None))
    return allocator


def _answer_for_statistics(native: Any, memory: Memory) -> None:
    """With a pluggable allocator these raise, and training loops log them all the time."""

    def gauge(current: int, peak: int) -> dict[str, dict[str, int]]:
        figures = {"current": current, "peak": peak, "allocated": peak, "freed": peak - current}
        return {"all": figures, "large_pool": figures, "small_pool": dict.fromkeys(figures, 0)}

    def statistics(device: int) -> dict[str, Any]:
        pool = memory.pools.get(device)
        live = gauge(pool.live_bytes, pool.peak_bytes) if pool else gauge(0, 0)
        held = max(pool.held_bytes, pool.peak_bytes) if pool else 0
        return {
            **dict.fromkeys(_GAUGES, gauge(0, 0)),
            **dict.fromkeys(("allocated_bytes", "active_bytes", "requested_bytes"), live),
            **dict.fromkeys(("oversize_allocations", "oversize_segments"), gauge(0, 0)["all"]),
            **dict.fromkeys(("num_alloc_retries", "num_ooms", "max_split_size"), 0),
            "reserved_bytes": gauge(held, held),
        }

    def reset_peak(device: int) -> None:
        if pool := memory.pools.get(device):
            pool.peak_bytes = pool.live_bytes

    native._cuda_memoryStats = native._accelerator_getDeviceStats = statistics
    native._cuda_resetPeakMemoryStats = native._accelerator_resetPeakStats = reset_peak
    native._cuda_resetAccumulatedMemoryStats = lambda device: None
    native._accelerator_resetAccumulatedStats = lambda device: None


def _keep_cudnn_from_benchmarking(torch: Any) -> None:
    """It would ask the allocator for its largest block, which a pluggable one cannot tell."""
    torch._C._set_cudnn_benchmark(False)
    torch._C._set_cudnn_benchmark = ignore = lambda wanted: None
    vars(type(torch.backends.cudnn))["benchmark"].setter = ignore


def install(torch: Any, events: EventWriter) -> None:
    if not torch.version.cuda:
        return
    major, minor = map(int, torch.__version__.split(".")[:2])
    if major != 2 or minor < 2 or not all(hasattr(torch._C, name) for name in _NEEDED):
        raise TypeError("its allocator cannot be replaced in the known way")
    memory, start_cuda = shared(events), torch._C._cuda_init

    def start_fenced() -> None:
        torch._C._cuda_init = start_cuda
        try:
            memory.start()
            if all(map(memory.can_fence, range(_device_count()))):
                torch._C._cuda_changeCurrentAllocator(_allocator(torch, memory))
                _answer_for_statistics(torch._C, memory)
                _keep_cudnn_from_benchmarking(torch)
            else:
                events.coverage_gap("no-mapping")
        except (OSError, driver.CudaError):
            pass  # PyTorch is about to meet the same, and says it better
        except (RuntimeError, AttributeError, KeyError, TypeError) as error:
            events.coverage_gap("unknown-version", f"torch {torch.__version__}: {error}")
        start_cuda()

    torch._C._cuda_init = start_fenced


def _device_count() -> int:
    driver.call("cuInit", 0)
    return driver.ask("cuDeviceGetCount")
