"""Reading an NVML sensor so that an error is never taken for a feature that the GPU lacks."""

from collections.abc import Callable
from typing import Any, TypeVar

from gpudiag.backends import nvml
from gpudiag.backends.errors import Absent, Blocked, DriverError
from gpudiag.probe.bench import Bench

T = TypeVar("T")


def read_sensor(bench: Bench, sensor: Callable[[Any], T], has_values: Callable[[T], bool]) -> T:
    """A reading without values is returned only if NVML said that it has none."""
    with nvml.failed_queries() as errors:
        try:
            reading = sensor(nvml.whole_gpu(bench.device.uuid))
        except Absent:
            if bench.device.is_nvidia:
                _raise_for(errors)
            raise
    if not has_values(reading):
        _raise_for(errors)
    return reading


def _raise_for(errors: list[DriverError]) -> None:
    for error in errors:
        if error.name != nvml.NO_PERMISSION:
            raise Blocked(f"the GPU's state could not be read: {error}")
    if errors:  # as in a container that was given a MIG slice
        raise Absent(f"this user may not read it: {errors[0]}")
