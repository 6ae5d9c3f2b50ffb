"""Keys that say which check ran on which device, and that mean the same in every run of a node."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from gpudiag.model.device import Backend, Device

ANY_DEVICE = "fleet.node"  # the key of a run that judged some check on some device
_JUDGED = ("pass", "warn", "fail")


def _slot(name: str, model: str, pci: str | None) -> str:
    """CUDA_VISIBLE_DEVICES and a lost GPU both renumber devices, and a new card keeps the address.

    The MIG slices of a GPU share its address, so they keep their numbers as well.
    """
    if not pci:
        return name
    return f"{name if 'MIG' in model else name.partition(':')[0]}@{pci}"


def slot(device: Device) -> str:
    return _slot(device.id, device.name, device.pci)


def key_of(check: str, slots: Mapping[str, str], device: str | None, peer: str | None) -> str:
    """Such as "link.peer cuda@0000:17:00.0 cuda@0000:31:00.0"."""
    if not device:
        return check
    key = f"{check} {slots.get(device, device)}"
    return f"{key} {slots.get(peer, peer)}" if peer else key


def keys_of_a_run(node: Any, devices: Iterable[Any], results: Iterable[Any]) -> frozenset[str]:
    """From the plain JSON values of a node's own report."""
    slots = {d["id"]: _slot(d["id"], d["name"], d.get("pci")) for d in devices}
    keys, unfinished = set(), set()
    for entry in results:
        check, device = entry["check"], entry["device"]
        if entry["status"] in _JUDGED:
            keys.add(key_of(check, slots, device, entry.get("peer")))
            if device:
                keys.add(ANY_DEVICE)
        elif entry.get("skip_reason") != "not-applicable":
            unfinished.add(check)
        elif not device:  # the cause is gone, as with a cache that was deleted
            keys.add(check)
    # Listing the devices of an API gives a result only where it goes wrong.
    listed = node["environment"].get("apis") or ()
    keys |= {f"setup.list-{api}" for api in Backend if api in listed} - unfinished
    return shared(frozenset(keys))


@functools.cache
def shared(keys: frozenset[str]) -> frozenset[str]:
    """One copy of each set, since most nodes have the same."""
    return keys
