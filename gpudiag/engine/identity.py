"""Work out which device entries, from different APIs, are the same physical GPU."""

from collections.abc import Sequence
from dataclasses import replace

from gpudiag.backends.listing import Load
from gpudiag.model.device import Device


def identify(devices: Sequence[Device], loads: Sequence[Load]) -> list[Device]:
    """Give each entry its `physical_id`, and what other entries and NVML know of its GPU."""
    groups: list[list[Device]] = []
    for device in devices:
        alike = [group for group in groups if device.uuid and group[0].uuid == device.uuid]
        if not alike and device.pci:
            # MIG slices and partitions share an address, and one platform lists them side by side.
            on_the_bus = [group for group in groups if group[0].pci == device.pci]
            if len(on_the_bus) == 1 and not any(map(device.shares_platform_with, on_the_bus[0])):
                alike = on_the_bus
        if alike:
            alike[0].append(device)
        else:
            groups.append([device])

    by_uuid = {load.uuid: load for load in loads if load.uuid}
    known = {}
    for number, group in enumerate(groups):
        load = by_uuid.get(group[0].uuid or "")
        kind = group[0].kind
        for entry in group:
            known[entry.id] = replace(
                entry,
                physical_id=f"{kind}{sum(g[0].kind is kind for g in groups[:number])}",
                exclusive=any(other.exclusive for other in group),
                watchdog=any(other.watchdog for other in group),
                vbios=load.vbios if load else None,
                free_bytes=load.free_bytes if load else None,
                busy=load.busy if load else None,
            )
    return [known[device.id] for device in devices]
