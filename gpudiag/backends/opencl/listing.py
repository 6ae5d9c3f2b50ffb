"""The devices of every OpenCL platform, numbered in the loader's order.

This calls pyopencl's ICD loader through ctypes: importing pyopencl takes longer than the listing.
"""

import ctypes
import functools
import importlib.util
import os
import platform
import struct
import sys
import uuid
from pathlib import Path
from typing import Any

from gpudiag.backends import breadcrumbs
from gpudiag.backends.errors import Blocked, DriverError
from gpudiag.backends.listing import Listing
from gpudiag.host import icds
from gpudiag.model.device import Device, DeviceKind

# From CL/cl.h and CL/cl_ext.h.
_PLATFORM_NAME, _TYPE, _MEMORY = 0x902, 0x1000, 0x101F
_NAME, _DRIVER, _EXTENSIONS = 0x102B, 0x102D, 0x1030
_UUID_KHR, _PCI_KHR, _TOPOLOGY_AMD = 0x106A, 0x410F, 0x4037
_TIMEOUT_NV, _BUS_NV, _SLOT_NV, _DOMAIN_NV = 0x4005, 0x4008, 0x4009, 0x400A
_ALL_TYPES, _DEFAULT_TYPE, _CPU_TYPE, _GPU_TYPE = 0xFFFFFFFF, 1, 2, 4
_SUCCESS, _NO_PLATFORM = 0, -1001
_PCI_BUS_INFO, _TOPOLOGY, _UUID_BYTES = struct.Struct("=4I"), struct.Struct("21x3B"), 16
# A simulator such as Oclgrind claims to be every kind at once.
_KINDS = {_CPU_TYPE: DeviceKind.CPU, _GPU_TYPE: DeviceKind.GPU}


@functools.cache
def _pyopencl() -> tuple[ctypes.CDLL, str]:
    """Return pyopencl's extension module, which links to its ICD loader, and its version."""
    spec = importlib.util.find_spec("pyopencl")
    if not (spec and spec.origin):
        raise Blocked("pyopencl is not installed; reinstall gpudiag")
    folder = Path(spec.origin).parent
    os.environ["PYOPENCL_HOME"] = str(folder)  # where its loader finds the embedded PoCL
    records = [record.stem.replace("-", " ") for record in folder.parent.glob("pyopencl-*-info")]
    try:
        extension = ctypes.CDLL(str(next(folder.glob("_cl*.so"), folder)), os.RTLD_LAZY)
    except OSError as error:
        raise Blocked(f"pyopencl cannot be loaded ({error}); reinstall gpudiag") from error
    return extension, records[0] if records else "pyopencl"


def _call(function: str, *args: object) -> int:
    # A preloaded OpenCL, such as Oclgrind's, comes first for pyopencl too.
    entry = getattr(ctypes.CDLL(None), function, None) or getattr(_pyopencl()[0], function)
    breadcrumbs.calling(function)
    return int(entry(*args))


def _handles(function: str, *args: Any) -> tuple[int, list[ctypes.c_void_p]]:
    found, count = (ctypes.c_void_p * 256)(), ctypes.c_uint()
    code = _call(function, *args, len(found), found, ctypes.byref(count))
    # A driver that two ICD files name is listed twice.
    return code, [] if code else [*map(ctypes.c_void_p, dict.fromkeys(found[: count.value]))]


def _info(handle: ctypes.c_void_p, key: int, function: str = "clGetDeviceInfo") -> bytes:
    """Return the raw value of an info query; empty if the driver does not know the key."""
    size = ctypes.c_size_t()
    if _call(function, handle, key, ctypes.c_size_t(0), None, ctypes.byref(size)):
        return b""
    value = ctypes.create_string_buffer(size.value)
    return b"" if _call(function, handle, key, size, value, None) else value.raw


def _text(value: bytes) -> str:
    return value.partition(b"\0")[0].decode(errors="replace").strip()


def _number(device: ctypes.c_void_p, key: int) -> int:
    return int.from_bytes(_info(device, key), sys.byteorder)


def _pci(device: ctypes.c_void_p, extensions: list[str]) -> str | None:
    khr, amd = "cl_khr_pci_bus_info" in extensions, "cl_amd_device_attribute_query" in extensions
    if khr and len(raw := _info(device, _PCI_KHR)) == _PCI_BUS_INFO.size:
        address = _PCI_BUS_INFO.unpack(raw)
    elif "cl_nv_device_attribute_query" in extensions:
        slot = _number(device, _SLOT_NV)
        address = (_number(device, _DOMAIN_NV), _number(device, _BUS_NV), slot >> 3, slot & 7)
    elif amd and len(raw := _info(device, _TOPOLOGY_AMD)) == _TOPOLOGY.size:
        address = (0, *_TOPOLOGY.unpack(raw))
    else:
        return None
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*address)


def _describe(index: int, device: ctypes.c_void_p, vendor: str, platform_index: int) -> Device:
    extensions = _text(_info(device, _EXTENSIONS)).split()
    raw = _info(device, _UUID_KHR) if "cl_khr_device_uuid" in extensions else b""
    kind = _KINDS.get(_number(device, _TYPE) & ~_DEFAULT_TYPE, DeviceKind.OTHER)
    return Device(
        id=f"opencl:{index}",
        kind=kind,
        name=_text(_info(device, _NAME)),
        uuid=str(uuid.UUID(bytes=raw)) if len(raw) == _UUID_BYTES and any(raw) else None,
        pci=None if kind is DeviceKind.CPU else _pci(device, extensions),
        platform=vendor,
        platform_index=platform_index,
        driver=_text(_info(device, _DRIVER)),
        memory_bytes=_number(device, _MEMORY),
        watchdog="cl_nv_device_attribute_query" in extensions
        and bool(_number(device, _TIMEOUT_NV)),
    )


def _unloadable() -> dict[str, str]:
    """Return the dlopen error of each registered driver that the loader silently skipped."""
    errors = {}
    for icd in icds.registered(os.environ):
        try:
            ctypes.CDLL(icd.library or None, os.RTLD_LAZY)
        except OSError as error:
            errors[icd.named_by] = str(error)
    return errors


def list_devices() -> Listing:
    version = _pyopencl()[1]
    code, platforms = _handles("clGetPlatformIDs")
    if code not in (_SUCCESS, _NO_PLATFORM):
        raise DriverError("clGetPlatformIDs", f"CL_ERROR({code})")
    devices: list[Device] = []
    notes = []
    for number, handle in enumerate(platforms):
        vendor = _text(_info(handle, _PLATFORM_NAME, "clGetPlatformInfo"))
        _, found = _handles("clGetDeviceIDs", handle, ctypes.c_uint64(_ALL_TYPES))
        for device in found:
            devices.append(_describe(len(devices), device, vendor, number))
        if not found:  # runtimes for absent hardware are often installed
            notes.append(f"{vendor} shows no device")
    if not platforms:
        cpu = (
            "pip install pocl-binary-distribution (gpudiag's cpu extra)"
            if platform.machine() == "x86_64"
            else "install the system's PoCL (Debian: pocl-opencl-icd)"
        )
        notes.append(f"no driver (ICD) is installed, or none loads; for one on the CPU, {cpu}")
    return Listing(version, "; ".join(notes) or None, tuple(devices), unloadable=_unloadable())
