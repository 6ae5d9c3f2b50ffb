"""Choose the devices to check."""

from collections.abc import Sequence

from gpudiag.model.device import Api, Device, DeviceKind
from gpudiag.model.wording import did_you_mean
from gpudiag.report.redact import pseudonym

SHORTEST_UUID_PREFIX = 8


class UnknownDevice(Exception):
    """A name on the command line fits no device, or several."""


def named(devices: Sequence[Device], name: str, apis: Sequence[Api]) -> list[Device]:
    """Resolve a name: an id is one entry; a physical id, pseudonym or UUID prefix a whole GPU."""
    wanted = name.lower()
    uuid = wanted.removeprefix("gpu-").removeprefix("mig-")
    physical = {
        device.physical_id
        for device in devices
        if wanted in (device.physical_id, device.uuid and pseudonym(device.uuid))
        or (len(uuid) >= SHORTEST_UUID_PREFIX and (device.uuid or "").startswith(uuid))
    }
    if len(physical) > 1:
        raise UnknownDevice(f"{name!r} starts the UUID of {len(physical)} GPUs; give more of it.")
    if found := [d for d in devices if d.id == wanted or d.physical_id in physical]:
        return found
    names = [word for device in devices for word in (device.id, device.uuid) if word]
    hint = did_you_mean(name, names) or did_you_mean(f"cuda:{name} opencl:{name}", names)
    why = "".join(f" ({api.note})" for api in apis if api.note and wanted.startswith(api.name))
    raise UnknownDevice(f"No device is called {name!r}{why}.{hint} `gpudiag devices` lists them.")


def by_default(devices: Sequence[Device]) -> list[Device]:
    gpus = [device for device in devices if device.kind is DeviceKind.GPU]
    return gpus or [device for device in devices if device.kind is DeviceKind.CPU]
