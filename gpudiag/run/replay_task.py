"""Replay the launch at fault in workers: to localize it, and to write its reproducer."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from gpudiag.engine.request import Request
from gpudiag.engine.task import Task
from gpudiag.host import icds
from gpudiag.launch.record import BadLaunch
from gpudiag.model.device import Backend, Device
from gpudiag.model.report import Report
from gpudiag.probe.outcome import Outcome
from gpudiag.replay.session import ProbeFailed, ReplaySession, device_for
from gpudiag.run import capture, localize
from gpudiag.run.localize import Localized
from gpudiag.workers.pool import WorkerPool

_KERNEL_S, _ALL_REPLAYS_S = 120.0, 600.0


class ReplayTask(Task):
    without_device = "its device was not found again"

    def __init__(self, found: Localized, folder: Path | None) -> None:
        super().__init__()
        self._found, self._folder = found, folder
        self.planned = ["replay"]
        self.captured: Outcome | None = None

    def choose(self, devices: Sequence[Device]) -> Device | None:
        assert self._found.launch
        same = [
            device for device in devices if device.uuid and device.uuid == self._found.fault.device
        ]
        return device_for(self._found.launch, same or devices)

    async def run(self, pool: WorkerPool, device: Device) -> None:
        session = ReplaySession(pool, device, _KERNEL_S)
        try:
            await localize.by_replay(self._found, session)
            if self._folder and self._found.defects:
                self.captured = await capture.reproducer(self._found, session, self._folder)
        except BadLaunch as error:
            self._found.replayed = f"no launch ({str(error).splitlines()[0].rstrip('.:')})"
        except ProbeFailed as failure:
            self._found.replayed = f"no launch ({failure.outcome.summary})"
        await session.close()


def replay(
    found: Localized, folder: Path | None, base: Request, execute: Callable[[Request], Report]
) -> Outcome | None:
    """Add to `found`. With a folder, return the outcome of the capture, if one was written."""
    assert found.launch and found.fault.record
    task, environ = ReplayTask(found, folder), dict(os.environ)
    request = replace(
        base,
        task=task,
        backend=Backend(found.launch.api),
        hang_timeout=base.hang_timeout + _KERNEL_S,
        deadline=_ALL_REPLAYS_S,
    )
    if driver := found.fault.record.driver:  # it may be inside the program's own pyopencl
        icds.load_only(driver)
    try:
        gaps = execute(request).gaps
    finally:
        os.environ.clear()
        os.environ.update(environ)
    if gaps and found.replayed == Localized.replayed:
        found.replayed = f"no launch ({gaps[0].rstrip('.')})"
    return task.captured
