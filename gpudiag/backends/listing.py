"""What an API lists."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpudiag.model.device import Device


@dataclass(frozen=True)
class Process:
    pid: int
    name: str | None
    nbytes: int | None


@dataclass(frozen=True)
class Load:
    """How much use a GPU or MIG slice is in, by NVML's account."""

    uuid: str
    name: str
    free_bytes: int | None
    busy: bool | None
    vbios: str | None = None
    processes: tuple[Process, ...] = ()
    # The operating system keeps pages there that no job holds, so memory in use says nothing.
    numa_node: bool = False


@dataclass(frozen=True)
class Listing:
    version: str | None = None
    note: str | None = None  # why devices may be missing
    devices: tuple[Device, ...] = ()
    loads: tuple[Load, ...] = ()
    error: str | None = None  # the vendor's name for it, or "stub" or "no-device"
    unloadable: Mapping[str, str] = field(default_factory=dict)  # ICD file: the loader's reason
