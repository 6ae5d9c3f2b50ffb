"""The phases of compute.stress."""

import itertools
import time
from collections.abc import Iterator

from gpudiag.backends import breadcrumbs
from gpudiag.backends.protocol import Context
from gpudiag.checks.compute.monitor import Monitor, StressPhase
from gpudiag.checks.compute.tally import Tally
from gpudiag.checks.memory.errors import Errors
from gpudiag.checks.workloads.load import LAUNCH_S, VerifiedLoad
from gpudiag.checks.workloads.region import Region

PULSES = (1, 1, 2, 4, 8, 16)  # in launches; a rest of the same length follows each


class Burn:
    """One phase. With a region, the memory is swept and verified beside the arithmetic."""

    def __init__(
        self, context: Context, monitor: Monitor, load: VerifiedLoad, region: Region | None
    ) -> None:
        self._stream, self._monitor = context.stream, monitor
        self._load, self._region = load, region
        self._tally, self._errors = Tally(context.hardware.units), Errors()
        self._watts: list[float] = []
        self._launches = 0
        self._flops: float | None = None

    def _sample(self) -> None:
        if (reading := self._monitor.sample(self._flops)) and reading.watts is not None:
            self._watts.append(reading.watts)

    def _meanwhile(self) -> None:
        self._sample()
        limit = time.monotonic() + 4 * LAUNCH_S  # past it, a kernel that hangs must be waited for
        while self._region and not self._errors:
            self._region.sweep(~self._region.holds)
            self._errors = self._region.log.take()
            if self._stream.done() or time.monotonic() > limit:
                break

    def _launch(self) -> None:
        started = time.perf_counter()
        self._tally += self._load.run(self._meanwhile)
        self._launches += 1
        self._flops = self._load.operations / (time.perf_counter() - started)

    def _rest(self) -> None:
        self._flops = 0.0
        self._sample()
        time.sleep(LAUNCH_S)

    def _steps(self, *, pulsing: bool) -> Iterator[None]:
        """Launch, or rest between pulses, and yield after each."""
        for length in itertools.cycle(PULSES):
            for _ in range(length):
                self._launch()
                yield
            for _ in range(length if pulsing else 0):
                self._rest()
                yield

    def run(self, name: str, unit: str, seconds: float, *, pulsing: bool = False) -> StressPhase:
        breadcrumbs.at(f"under the {name} load")
        started = time.monotonic()
        for _ in self._steps(pulsing=pulsing):
            took = time.monotonic() - started
            if took >= seconds or self._tally.wrong or self._errors or self._monitor.too_hot:
                break
        settled = self._watts[len(self._watts) // 2 :]  # NVML averages power over a second
        watts = round(sum(settled) / len(settled), 1) if settled else None
        flops = self._launches * self._load.operations / took
        return StressPhase(name, unit, took, flops, watts, self._tally, self._errors)
