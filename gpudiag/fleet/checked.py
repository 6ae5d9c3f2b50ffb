"""Keys that say which check ran on which device, and that mean the same in every run of a node."""

import functools
from collections.abc import Iterable, Mapping

from gpudiag.model.device import Backend, Device
from gpudiag.model.report import Node
from gpudiag.model.result import Result, SkipReason

ANY_DEVICE = "fleet.node"  # the key of a run that judged some check on some device


def slot(device: Device) -> str:
    """Name a device by PCI address, since CUDA_VISIBLE_DEVICES and a lost GPU change the numbers.

    A replacement card keeps the address. MIG slices share theirs, so they keep their numbers too.
    """
    if not device.pci:
        return device.id
    return f"{device.id if 'MIG' in device.name else device.id.partition(':')[0]}@{device.pci}"


def key_of(check: str, slots: Mapping[str, str], device: str | None, peer: str | None) -> str:
    """Return a key such as "link.peer cuda@0000:17:00.0 cuda@0000:31:00.0"."""
    if not device:
        return check
    key = f"{check} {slots.get(device, device)}"
    return f"{key} {slots.get(peer, peer)}" if peer else key


def checked_keys(
    node: Node, devices: Iterable[Device], results: Iterable[Result]
) -> frozenset[str]:
    """Return the keys of the checks that a node's own, unmerged report has settled."""
    slots = {device.id: slot(device) for device in devices}
    keys, unfinished = set(), set()
    for result in results:
        if result.judged:
            keys.add(key_of(result.check, slots, result.device, result.peer))
            if result.device:
                keys.add(ANY_DEVICE)
        elif result.skip_reason is not SkipReason.NOT_APPLICABLE:
            unfinished.add(result.check)
        elif not result.device:  # the cause is gone, as with a cache that was deleted
            keys.add(result.check)
    # Listing the devices of an API gives a result only where it goes wrong.
    listed = node.environment.get("apis") or ()
    keys |= {f"setup.list-{api}" for api in Backend if api in listed} - unfinished
    return interned(frozenset(keys))


@functools.cache
def interned(keys: frozenset[str]) -> frozenset[str]:
    """Keep one copy of each set in memory, since most nodes have the same keys."""
    return keys
