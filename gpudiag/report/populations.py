"""The rates that GPUs of one model reached under the same conditions."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from gpudiag.model.device import Device

UNITS = {"gbps": "GB/s", "tflops": "TFLOP/s"}
FEWEST = 4  # GPUs of one model; the median of fewer says little
_MAD_TO_SIGMA = 1.4826


def centre_and_spread(values: list[float]) -> tuple[float, float]:
    """The median, and a standard deviation that the outliers themselves do not move."""
    median = statistics.median(values)
    return median, _MAD_TO_SIGMA * statistics.median([abs(value - median) for value in values])


@dataclass(frozen=True)
class Population:
    model: str
    check: str
    metric: str
    conditions: str
    members: list[Device]
    values: list[float]
    median: float
    spread: float  # as a share of the median

    @property
    def unit(self) -> str:
        return UNITS[self.metric.rpartition("_")[2]]

    @property
    def title(self) -> str:
        return f"{self.check} {self.metric.rpartition('_')[0].replace('_', ' ')}"

    def deviations(self) -> Iterable[tuple[Device, float]]:
        return zip(self.members, (value / self.median - 1 for value in self.values), strict=True)


def is_rate(metric: str) -> bool:
    """Whether a metric is a measured rate. A peak is a constant, and a pulsing load pauses."""
    return metric.endswith(("_gbps", "_tflops")) and not metric.startswith(("peak", "pulsing"))


def populations(devices: Iterable[Device]) -> list[Population]:
    """Group the devices' rates by model, API and key, which is CHECK/METRIC[@CONDITIONS]."""
    groups: dict[tuple[str, str, str], list[Device]] = {}
    for device in devices:
        api = device.id.partition(":")[0]
        for key, value in device.measured.items():
            if value > 0:
                groups.setdefault((device.name, api, key), []).append(device)
    found = []
    for (model, _api, key), members in groups.items():
        name, _, conditions = key.partition("@")
        check, _, metric = name.partition("/")
        if is_rate(metric) and len(members) >= FEWEST:
            values = [device.measured[key] for device in members]
            median, sigma = centre_and_spread(values)
            spread = sigma / median
            found.append(
                Population(model, check, metric, conditions, members, values, median, spread)
            )
    return found
