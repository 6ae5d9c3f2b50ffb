"""What differs between two runs, the likeliest cause first."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpudiag.model.device import Device
from gpudiag.model.report import Report
from gpudiag.model.result import Result
from gpudiag.model.strenum import StrEnum
from gpudiag.report import summary

TIMING_NOISE, OTHER_NOISE = 2.0, 1.25  # ratios


class Kind(StrEnum):
    STATUS = "status"
    FINDING = "finding"
    LIBRARY = "library"
    DRIVER = "driver"
    VARIABLE = "variable"
    ENVIRONMENT = "environment"
    MEASUREMENT = "measurement"


_KINDS = {
    r"(loaded|libraries|frameworks|packages|conda_packages|python|icds)\b": Kind.LIBRARY,
    r"driver\.libcuda": Kind.LIBRARY,
    r"(driver|nvidia_module|apis)\b": Kind.DRIVER,
    r"variables\b": Kind.VARIABLE,
}
_TRAITS = ("name", "driver", "vbios", "capability", "memory_bytes", "compute_mode", "watchdog")


@dataclass(frozen=True)
class Difference:
    kind: Kind
    what: str
    a: str | None
    b: str | None


def compare(a: Report, b: Report) -> list[Difference]:
    # Node names count only if a report has several: two machines are compared whatever their names.
    several = bool(a.nodes[1:] or b.nodes[1:])
    names_a = {(d.node, d.id): _place(d.node, d.id, several) for d in a.devices}
    names_b = _paired(a, b, names_a, several)
    results_a, results_b = _results(a, names_a, several), _results(b, names_b, several)
    found = [*_changes(Kind.STATUS, {"verdict": str(a.verdict)}, {"verdict": str(b.verdict)})]
    found += _outcomes(results_a, results_b)
    facts_a, facts_b = _facts(a, several), _facts(b, several)
    for change in _changes(Kind.ENVIRONMENT, facts_a, facts_b):
        name = change.what.rpartition(" ")[2] if several else change.what
        kind = next((kind for start, kind in _KINDS.items() if re.match(start, name)), change.kind)
        found.append(Difference(kind, change.what, change.a, change.b))
    found += _devices(a, names_a, b, names_b)
    found += _measurements(results_a, results_b)
    return sorted(found, key=lambda difference: list(Kind).index(difference.kind))


def matters(differences: list[Difference]) -> bool:
    return any(difference.kind is not Kind.MEASUREMENT for difference in differences)


def _place(node: str, name: str, several: bool) -> str:
    return f"{node} {name}" if several else name


Names = Mapping[tuple[str, str], str]


def _paired(a: Report, b: Report, names_a: Names, several: bool) -> Names:
    """B's devices under A's names: the same GPU where both have it, else the same number."""

    def identity(device: Device) -> tuple[str, str | None]:
        return device.id.partition(":")[0], device.uuid

    same = {(identity(d), _place(d.node, d.id, several)) for d in a.devices}
    by_uuid = {identity(d): names_a[d.node, d.id] for d in a.devices if d.uuid}
    names = {
        (d.node, d.id): by_uuid[identity(d)]
        for d in b.devices
        if identity(d) in by_uuid and (identity(d), _place(d.node, d.id, several)) not in same
    }
    taken = set(names.values())
    for device in b.devices:
        name = _place(device.node, device.id, several)
        names.setdefault((device.node, device.id), f"{name} of B" if name in taken else name)
    return names


def _results(report: Report, names: Names, several: bool) -> dict[str, Result]:
    def place(result: Result) -> str:
        device = result.device or "host"
        return names.get((result.node, device), _place(result.node, device, several))

    return {f"{result.title} on {place(result)}": result for result in report.results}


def _changes(kind: Kind, a: Mapping[str, str], b: Mapping[str, str]) -> Iterator[Difference]:
    return (Difference(kind, k, a.get(k), b.get(k)) for k in {**a, **b} if a.get(k) != b.get(k))


def _outcomes(a: Mapping[str, Result], b: Mapping[str, Result]) -> Iterator[Difference]:
    def describe(result: Result | None) -> str | None:
        if result is None:
            return None
        word = summary.word(result)
        return word if word == "pass" else f"{word}: {result.summary}"

    def findings(result: Result) -> dict[str, str]:
        return {f"{f.fingerprint} {f.code} {f.path}": f.message for f in result.findings}

    shared = [key for key in a if key in b]
    for key in shared:
        if summary.word(a[key]) != summary.word(b[key]):
            yield Difference(Kind.STATUS, key, describe(a[key]), describe(b[key]))
            continue
        for change in _changes(Kind.FINDING, findings(a[key]), findings(b[key])):
            if change.a is None or change.b is None:  # the same fault may come with other numbers
                yield Difference(Kind.FINDING, key, change.a, change.b)
    # Count the passes that only one report has: a missing GPU has dozens, which bury the cause.
    for results, others in ((a, b), (b, a)):
        faultless: dict[str, list[str]] = {}
        lines: dict[str, str | None] = {}
        for key, result in results.items():
            if key not in others and summary.word(result) in ("pass", "skip"):
                faultless.setdefault(key.partition(" on ")[2], []).append(key)
            elif key not in others:
                lines[key] = describe(result)
        for place, keys in faultless.items():
            lines[f"{len(keys)} checks on {place}" if keys[1:] else keys[0]] = "no fault"
        for what, text in lines.items():
            yield Difference(Kind.STATUS, what, *((text, None) if results is a else (None, text)))


def _facts(report: Report, several: bool) -> dict[str, str]:
    facts = {"gpudiag": report.tool_version}
    for node in report.nodes:
        facts |= summary.flatten(node.environment, f"{node.id} " if several else "")
    return facts


def _devices(a: Report, names_a: Names, b: Report, names_b: Names) -> Iterator[Difference]:
    in_a = {names_a[d.node, d.id]: d for d in a.devices}
    in_b = {names_b[d.node, d.id]: d for d in b.devices}
    for name in {**in_a, **in_b}:
        pair = in_a.get(name), in_b.get(name)
        if all(pair):
            traits = ({name: {trait: getattr(d, trait) for trait in _TRAITS}} for d in pair)
            yield from _changes(Kind.DRIVER, *map(summary.flatten, traits))
        else:
            yield Difference(Kind.DRIVER, name, *(d.name if d else None for d in pair))


def _measurements(a: Mapping[str, Result], b: Mapping[str, Result]) -> Iterator[Difference]:
    for key in (key for key in a if key in b):
        before, after = summary.numbers(a[key]), summary.numbers(b[key])
        for name in (name for name in before if name in after):
            low, high = sorted((abs(before[name]), abs(after[name])))
            noise = TIMING_NOISE if name.endswith(("_us", "_s")) else OTHER_NOISE
            # What is left after a leak check hovers about zero, where a ratio means nothing.
            if high > low * noise and not (name.endswith("_bytes") and high - low < 8 << 20):
                yield Difference(
                    Kind.MEASUREMENT, f"{key}, {name}", f"{before[name]:,}", f"{after[name]:,}"
                )
