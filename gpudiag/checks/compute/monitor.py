"""What compute.stress records: each phase's results, and the GPU's sensors under load."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from gpudiag.backends import sensors
from gpudiag.backends.sensors import Reading
from gpudiag.checks.compute.tally import Tally
from gpudiag.checks.memory.errors import Errors
from gpudiag.model.result import Series

MOST_SAMPLES = 400
INTERVAL_S = 0.1


@dataclass(frozen=True)
class SensorLog:
    series: Series
    readings: int
    held_by: dict[str, int]  # throttle reason: how many readings had it
    too_hot: Reading | None


@dataclass(frozen=True)
class StressPhase:
    name: str
    unit: str
    seconds: float
    flops: float  # over the whole phase, including the time spent verifying
    watts: float | None
    tally: Tally
    errors: Errors  # found in the memory that was swept meanwhile


class Monitor:
    """Sample the sensors into a bounded series, dropping every other row when it is full."""

    def __init__(self, read: Callable[[], Reading]) -> None:
        self._read, self._started = read, time.monotonic()
        self._rows: list[dict[str, float | None]] = []
        self._readings, self._stride, self._due = 0, 1, 0.0
        self._held_by: Counter[str] = Counter()
        self.too_hot: Reading | None = None

    def sample(self, flops: float | None) -> Reading | None:
        """Read the sensors; return None if the last reading is under INTERVAL_S old."""
        if (now := time.monotonic() - self._started) < self._due:
            return None
        self._due, reading = now + INTERVAL_S, self._read()
        held_by = reading.held_by or ()
        self._held_by.update(held_by)
        limit = reading.slowdown_celsius
        if sensors.HOT in held_by or (limit and (reading.celsius or 0) >= limit):
            self.too_hot = reading
        if self._readings % self._stride == 0:
            self._rows.append(
                {
                    "time_s": round(now, 2),
                    "rate_tflops": flops and round(flops / 1e12, 4),
                    "power_watts": reading.watts,
                    "temperature_celsius": reading.celsius,
                    "sm_clock_mhz": reading.sm_mhz,
                    "memory_clock_mhz": reading.memory_mhz,
                    "throttled": None if reading.held_by is None else int(bool(held_by)),
                }
            )
        self._readings += 1
        if len(self._rows) > MOST_SAMPLES:
            self._rows, self._stride = self._rows[::2], 2 * self._stride
        return reading

    def result(self) -> SensorLog:
        columns = {name: tuple(row[name] for row in self._rows) for name in (self._rows or [{}])[0]}
        series = {name: values for name, values in columns.items() if set(values) != {None}}
        return SensorLog(series, self._readings, dict(self._held_by), self.too_hot)
