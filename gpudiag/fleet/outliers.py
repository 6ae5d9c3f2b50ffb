"""GPUs that are slower than their peers, by more than the peers differ among themselves."""

import statistics
from collections.abc import Iterator, Sequence

from gpudiag.fleet.digest import fleet_result
from gpudiag.model.device import Device
from gpudiag.model.result import Blame, Finding, Result, Status
from gpudiag.report.populations import FEWEST, Population, centre_and_spread

# The smallest slowdown worth reporting, however uniform the peers: in one rate, and on average.
MIN_SLOWDOWN, MIN_MEAN_SLOWDOWN = 0.07, 0.06
FALSE_ALARMS = 0.01  # to be expected in a whole fleet, if its spread is normal
_ACTION = (
    "Check it again, since other work on its host can do this. If it stays slow, look at its "
    "clocks, power limit and cooling with `nvidia-smi -q -d CLOCK,POWER,TEMPERATURE,PERFORMANCE`."
)
Key = tuple[str, str]  # node and device
Rate = tuple[Population, float]  # and the deviation from its median


def _groups(rates: list[Rate]) -> Iterator[tuple[str, list[Rate]]]:
    """Yield groups of rates to average: a slow card can stand out there and in no single rate."""
    link = [rate for rate in rates if rate[0].check == "link.host"]
    card = [rate for rate in rates if rate[0].check != "link.host"]
    for name, members in (("all", rates if link and card else []), ("card", card), ("link", link)):
        if members[1:]:
            yield f"{name} {len(members)}", members


def outliers(populations: Sequence[Population]) -> Iterator[Result]:
    rates: dict[Key, list[Rate]] = {}
    devices: dict[Key, Device] = {}
    for population in populations:
        for device, deviation in population.deviations():
            devices[key := (device.node, device.id)] = device
            rates.setdefault(key, []).append((population, deviation))
    means: dict[tuple[str, str], list[tuple[Key, float]]] = {}
    for key, own in rates.items():
        for name, members in _groups(own):
            mean = sum(deviation for _, deviation in members) / len(members)
            means.setdefault((devices[key].name, name), []).append((key, mean))
    trials = sum(map(len, rates.values())) + sum(map(len, means.values()))
    sigmas = -statistics.NormalDist().inv_cdf(FALSE_ALARMS / max(1, trials))

    slow = {
        key
        for key, own in rates.items()
        if any(-deviation > max(MIN_SLOWDOWN, sigmas * each.spread) for each, deviation in own)
    }
    for averaged in means.values():
        if len(averaged) >= FEWEST:
            centre, spread = centre_and_spread([mean for _, mean in averaged])
            threshold = centre - max(MIN_MEAN_SLOWDOWN, sigmas * spread)
            slow.update(key for key, mean in averaged if mean < threshold)
    for key in sorted(slow, key=lambda key: min(deviation for _, deviation in rates[key])):
        yield _result(devices[key], rates[key])


def _result(device: Device, rates: list[Rate]) -> Result:
    rates = sorted(rates, key=lambda rate: rate[1])
    low = [rate for rate in rates if rate[1] <= rates[0][1] / 2]
    (worst, deviation), others = low[0], [f"{each.title} {d:+.0%}" for each, d in low[1:]]
    message = (
        f"It is {-deviation:.1%} slower than the median of {len(worst.values):,} like it in "
        f"{worst.title}: {worst.median * (1 + deviation):,.4g} against {worst.median:,.4g} "
        f"{worst.unit}, where the usual spread is {worst.spread:.1%}."
    )
    if others:
        message += f" Also {', '.join(others)}."
    finding = Finding("slower-than-peers", Blame.HARDWARE, message, _ACTION, device.name)
    return fleet_result("fleet.outlier", Status.WARN, device.node, device.id, finding)
