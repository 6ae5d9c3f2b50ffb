"""How much memory a test may take."""

from dataclasses import dataclass

from gpudiag.backends.protocol import Context, Hardware
from gpudiag.checks.idleness import is_idle
from gpudiag.host.process import available_bytes
from gpudiag.probe.bench import Bench, Options
from gpudiag.probe.level import Level

MIB = 1 << 20
CACHES_IN_A_REGION = 4  # with less, a read could be served from the cache


@dataclass(frozen=True)
class Allowance:
    nbytes: int
    free_bytes: int
    limited_by: str | None  # the reason, if this is less than most of the free memory

    @property
    def spare(self) -> int:
        return self.free_bytes - self.nbytes


def slice_of(hardware: Hardware, free: int, options: Options) -> int:
    """Return a size that exceeds the cache but is safe to take beside another job."""
    wanted = min(max(64 * MIB, CACHES_IN_A_REGION * hardware.cache_bytes), 512 * MIB, free // 8)
    return max(MIB, min(wanted, options.max_memory or wanted))


def decide(
    hardware: Hardware, free: int, options: Options, *, idle: bool | None, display: bool
) -> Allowance:
    reasons = {
        "the memory is the host's": hardware.host_memory,
        "the level is gate": options.level is Level.GATE,
        "another job is on the GPU": idle is False,
        "the GPU is not known to be idle": idle is None,
    }
    least = slice_of(hardware, free, options)
    if reason := next((words for words, holds in reasons.items() if holds), None):
        return Allowance(least, free, reason)
    if options.level is Level.DEEP:
        headroom = 512 * MIB if display else 64 * MIB  # the driver allocates as it goes, too
    else:
        headroom = max(1024 * MIB, free // (4 if display else 16))
    most = max(least, free - headroom)
    if options.max_memory and options.max_memory < most:
        return Allowance(options.max_memory, free, "--max-memory says so")
    return Allowance(most, free, None)


def free_bytes(bench: Bench, context: Context) -> int:
    """Return the free memory, or the total if the device does not report what is free."""
    free = None if context.on_cpu else context.free_memory()
    free = bench.device.memory_bytes or 0 if free is None else free
    return min(free, available_bytes()) if context.hardware.host_memory else free


def small(bench: Bench, context: Context) -> int:
    return slice_of(context.hardware, free_bytes(bench, context), bench.options)


def allowance(bench: Bench, context: Context) -> Allowance:
    # is_idle costs a tenth of a second, and its answer does not matter at level gate.
    idle = None if bench.options.level is Level.GATE else is_idle(bench.device, context)
    free, display = free_bytes(bench, context), bench.device.watchdog
    return decide(context.hardware, free, bench.options, idle=idle, display=display)
