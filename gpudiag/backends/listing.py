"""The result of listing one API's devices."""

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
    """The current usage of a GPU or MIG slice, from NVML."""

    uuid: str
    name: str
    free_bytes: int | None
    busy: bool | None
    vbios: str | None = None
    processes: tuple[Process, ...] = ()
    # The OS manages this memory and keeps its own pages there, so usage does not imply a job.
    numa_node: bool = False


@dataclass(frozen=True)
class Listing:
    version: str | None = None
    note: str | None = None  # why devices may be missing
    devices: tuple[Device, ...] = ()
    loads: tuple[Load, ...] = ()
    error: str | None = None  # the vendor's name for it, or "stub" or "no-device"
    unloadable: Mapping[str, str] = field(default_factory=dict)  # ICD file: the loader's reason
