"""A merged report's heat map, and the distribution of each rate."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpudiag.model.report import Report, Verdict
from gpudiag.model.result import Status
from gpudiag.report.populations import Population

# A GPU's cell gets one shade darker at each of these shortfalls from the median of its model.
SHADES = (0.03, 0.05, 0.07, 0.09)
_BINS, _MOST_BELOW = 40, 0.3


@dataclass(frozen=True)
class Tile:
    """One node of the heat map, with a (CSS class, tooltip) for each of its GPUs."""

    node: str
    verdict: str
    cells: list[tuple[str, str]]


def _natural_key(name: str) -> list[str]:
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def heat_map(report: Report, populations: Sequence[Population]) -> Iterator[Tile]:
    physical = {(d.node, d.id): d.physical_id or d.id for d in report.devices}
    slowest: dict[tuple[str, str], tuple[float, str]] = {}
    for population in populations:
        for device, deviation in population.deviations():
            key = device.node, physical[device.node, device.id]
            rate = deviation, population.title
            slowest[key] = min(rate, slowest.get(key, rate))
    failures = (r for r in report.results if r.status is Status.FAIL and r.device)
    failed = {(r.node, physical.get((r.node, r.device or ""))): r.check for r in failures}
    cells: dict[str, dict[str, tuple[str, str]]] = {}
    for device in report.devices:
        key = device.node, physical[device.node, device.id]
        cell = "none", f"{device.id}: no rate to compare"
        if key in failed:
            cell = "fail", f"{device.id}: {failed[key]} failed"
        elif key in slowest:
            deviation, title = slowest[key]
            shade = sum(-deviation >= shortfall for shortfall in SHADES)
            cell = f"s{shade}", f"{device.id}: {title} {deviation:+.1%}"
        cells.setdefault(device.node, {}).setdefault(key[1], cell)
    for node in sorted(report.nodes, key=lambda each: _natural_key(each.id)):
        verdict = node.verdict or Verdict.INCOMPLETE
        yield Tile(node.id, verdict, list(cells.get(node.id, {}).values()))


@dataclass(frozen=True)
class Histogram:
    title: str
    low: str
    high: str
    median: str
    median_at: float  # as a share of the width
    counts: list[int]
    heights: list[float]  # by the square root, so that one GPU shows beside thousands


def histogram(population: Population) -> Histogram:
    median, unit = population.median, population.unit
    low = max(min(*population.values, 0.98 * median), (1 - _MOST_BELOW) * median)
    high = min(max(*population.values, 1.02 * median), (1 + _MOST_BELOW) * median)
    counts, width = [0] * _BINS, (high - low) or 1
    for value in population.values:
        counts[int(min(_BINS - 1, max(0, (value - low) / width * _BINS)))] += 1
    conditions = f" ({population.conditions})" if population.conditions else ""
    return Histogram(
        f"{len(population.values):,} x {population.model}: {population.title}{conditions}",
        f"{'≤ ' if min(population.values) < low else ''}{low:,.4g}",
        f"{'≥ ' if max(population.values) > high else ''}{high:,.4g} {unit}",
        f"median {median:,.4g}, spread {population.spread:.1%}",
        (median - low) / width,
        counts,
        [max(0.04, (count / max(counts)) ** 0.5) if count else 0 for count in counts],
    )
