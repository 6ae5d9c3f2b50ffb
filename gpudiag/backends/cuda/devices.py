"""The devices that CUDA shows, in CUDA's order."""

import os
import uuid

from gpudiag.backends.cuda import api
from gpudiag.backends.errors import Absent, DriverError
from gpudiag.backends.listing import Listing
from gpudiag.model.device import Device, DeviceKind

_COMPUTE_MODES = {0: "default", 2: "prohibited"}  # CUcomputemode; the rest are exclusive
_NAME_BYTES = 256


def list_devices() -> Listing:
    version = api.spell_version(api.driver_version())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    note = None if visible is None else f"CUDA_VISIBLE_DEVICES is {visible!r}"
    try:
        api.call("cuInit", 0)
    except DriverError as error:
        if error.name == "CUDA_ERROR_NO_DEVICE":
            message = "the driver shows no GPU" + (f"; {note}" if note else "")
            raise Absent(message, "no-device") from error
        raise
    count = api.call("cuDeviceGetCount")
    return Listing(version, note, tuple(_describe(index, version) for index in range(count)))


def _describe(index: int, version: str) -> Device:
    device = api.call("cuDeviceGet", index)
    # Version 1 of this call names a MIG slice's whole GPU. Bindings 13 have only version 2.
    get_uuid = "cuDeviceGetUuid" + ("_v2" if hasattr(api.bindings(), "cuDeviceGetUuid_v2") else "")
    domain, bus, slot = (api.attribute(device, f"PCI_{x}_ID") for x in ("DOMAIN", "BUS", "DEVICE"))
    mode = _COMPUTE_MODES.get(api.attribute(device, "COMPUTE_MODE"), "exclusive")
    capability = (api.attribute(device, f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
    name = api.call("cuDeviceGetName", _NAME_BYTES, device)
    return Device(
        id=f"cuda:{index}",
        kind=DeviceKind.GPU,
        name=name.split(b"\0")[0].decode(errors="replace"),
        uuid=str(uuid.UUID(bytes=bytes(api.call(get_uuid, device).bytes))),
        pci=f"{domain:04x}:{bus:02x}:{slot:02x}.0",
        platform="CUDA",
        driver=version,
        memory_bytes=api.call("cuDeviceTotalMem", device),
        capability="{}.{}".format(*capability),
        compute_mode=mode,
        exclusive=mode != "default",
        watchdog=bool(api.attribute(device, "KERNEL_EXEC_TIMEOUT")),
    )
