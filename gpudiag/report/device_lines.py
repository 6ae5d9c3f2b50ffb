"""Devices as text: one line for each GPU, however many APIs see it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from gpudiag.model.device import Device
from gpudiag.model.wording import size
from gpudiag.report.page import Page
from gpudiag.report.summary import flatten

_API_NAMES = {"cuda": "CUDA", "opencl": "OpenCL", "nvml": "NVML"}


def _groups(devices: Iterable[Device]) -> list[list[Device]]:
    groups: dict[tuple[str, str], list[Device]] = {}
    for device in devices:
        groups.setdefault((device.node, device.physical_id), []).append(device)
    return list(groups.values())


def _ids(group: Sequence[Device]) -> str:
    return " ".join(entry.id for entry in group)


def _drivers(group: Sequence[Device]) -> str:
    return ", ".join(f"{entry.platform} {entry.driver}" for entry in group)


def describe_devices(devices: Iterable[Device]) -> list[tuple[str, str, str]]:
    """Rows for a table: the entries' ids, what the device is, and its drivers."""
    return [
        (
            _ids(group) + ("" if any(e.chosen for e in group) else " (not checked)"),
            ", ".join(_traits(group)),
            _drivers(group),
        )
        for group in _groups(devices)
    ]


def count_models(devices: Iterable[Device]) -> list[tuple[int, str]]:
    """Count the physical devices of each model, the commonest first."""
    models = Counter(group[0].name for group in _groups(devices))
    return [(count, model) for model, count in models.most_common()]


def add_devices(page: Page, devices: Iterable[Device], *, detailed: bool) -> None:
    groups = _groups(devices)
    indent = max(map(len, map(_ids, groups)), default=0) + 2
    for group in groups:
        page.add(", ".join(_traits(group)), lead=_ids(group).ljust(indent))
        if detailed:
            first = group[0]
            known = (first.physical_id, first.uuid, first.pci and f"PCI {first.pci}")
            page.add(", ".join(filter(None, known)), lead=" " * indent)
            page.add(_drivers(group), lead=" " * indent)


def _traits(group: Sequence[Device]) -> Iterable[str]:
    first = group[0]
    yield first.name
    if first.kind != "gpu":
        yield "CPU" if first.kind == "cpu" else "neither GPU nor CPU"
    if first.capability:
        yield "sm_" + first.capability.replace(".", "")
    if first.memory_bytes:
        yield size(first.memory_bytes)
    if first.busy:
        yield "busy"
    if first.exclusive:
        yield "one process at a time"


def add_apis(page: Page, environment: Mapping[str, object]) -> None:
    facts = flatten(environment)
    for name, spelled in _API_NAMES.items():
        if said := [
            facts[key] for part in ("version", "note") if (key := f"apis.{name}.{part}") in facts
        ]:
            page.add("; ".join(said), lead=f"{spelled}:".ljust(8))
