"""Limit the number of our contexts on each device, and of workers on the host."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

from gpudiag.engine.jobs import Job
from gpudiag.host.process import usable_cpus
from gpudiag.model.device import Device, DeviceKind
from gpudiag.workers.pool import MOST_WORKERS

HOST = ""
# A context took about 0.5 GiB on an H100; the rest is left for whoever else uses the GPU.
_BYTES_PER_CONTEXT = 1 << 30
_ROOM = 4  # contexts


def _slots_on(device: Device) -> int:
    if device.kind is DeviceKind.CPU:
        return 4
    if device.free_bytes is None:
        return 3
    return max(1, device.free_bytes // _BYTES_PER_CONTEXT)


class ContextSlots:
    """Counting semaphores that are taken together or not at all, so they cannot deadlock."""

    def __init__(self, devices: Iterable[Device]) -> None:
        self._sizes = {device.physical_id: _slots_on(device) for device in devices}
        self._free = {**self._sizes, HOST: max(MOST_WORKERS, usable_cpus())}
        self._changed = asyncio.Event()

    def size(self, device: Device) -> int:
        return self._sizes[device.physical_id]

    def has_room(self, device: Device) -> bool:
        """For a shared worker's context to wait beside the others."""
        return not device.exclusive and self.size(device) >= _ROOM

    def _needs(self, jobs: Sequence[Job], *, whole: bool) -> dict[str, int]:
        processes = max(job.check.processes for job in jobs)
        # The process keeps a context from each job to the next.
        contexts = max(job.check.processes * job.check.contexts for job in jobs) + bool(jobs[1:])
        needs = {HOST: processes}
        for device in jobs[0].devices:
            size = self.size(device)
            needs[device.physical_id] = size if whole or device.exclusive else min(size, contexts)
        return needs

    @asynccontextmanager
    async def hold(self, jobs: Sequence[Job], *, whole: bool = False) -> AsyncIterator[None]:
        """The jobs run in turn, in one process. With `whole`, they get their devices alone."""
        needs = self._needs(jobs, whole=whole) if jobs else {}
        while any(self._free[slot] < count for slot, count in needs.items()):
            await self._changed.wait()
        for slot, count in needs.items():
            self._free[slot] -= count
        try:
            yield
        finally:
            for slot, count in needs.items():
                self._free[slot] += count
            self._changed.set()
            self._changed.clear()
