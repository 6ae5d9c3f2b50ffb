"""A device, as one API sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpudiag.model.strenum import StrEnum


class Backend(StrEnum):
    CUDA = "cuda"
    OPENCL = "opencl"

    @property
    def label(self) -> str:
        return "CUDA" if self is Backend.CUDA else "OpenCL"


class DeviceKind(StrEnum):
    GPU = "gpu"
    CPU = "cpu"
    OTHER = "other"


@dataclass(frozen=True, kw_only=True, slots=True)
class Device:
    """A CUDA or OpenCL device. The entries of one GPU, or one MIG slice, share a `physical_id`."""

    node: str = ""
    id: str
    physical_id: str = ""
    kind: DeviceKind
    name: str
    uuid: str | None = None
    pci: str | None = None
    platform: str = ""
    platform_index: int = 0  # its place in the OpenCL loader's list
    driver: str = ""
    capability: str | None = None  # CUDA's, such as "9.0"
    vbios: str | None = None
    memory_bytes: int | None = None
    free_bytes: int | None = None
    busy: bool | None = None  # None if unknown
    compute_mode: str | None = None
    exclusive: bool = False  # only one process may use it at a time
    watchdog: bool = False  # a display limits how long a kernel may run
    chosen: bool = False
    # Set where another OpenCL driver crashes: the ICD to load alone, and the device's index in it.
    icd: str | None = None
    icd_index: int = 0
    measured: Mapping[str, float] = field(default_factory=dict, compare=False)  # in a merged report

    @property
    def backend(self) -> Backend:
        return Backend(self.id.partition(":")[0])

    @property
    def is_nvidia(self) -> bool:
        """Whether NVIDIA's own driver lists it, through either API."""
        return "CUDA" in self.platform

    def shares_platform_with(self, other: "Device") -> bool:
        """Two installations of one OpenCL driver give two platforms of the same name."""
        mine, theirs = ((d.backend, d.platform, d.platform_index, d.icd) for d in (self, other))
        return mine == theirs

    @property
    def index(self) -> int:
        return int(self.id.partition(":")[2])

    @property
    def loaded_index(self) -> int:
        """The device's index in a worker, which may have loaded only this device's ICD."""
        return self.icd_index if self.icd else self.index


@dataclass(frozen=True, slots=True)
class Api:
    """The version and state of CUDA, OpenCL or NVML on this machine."""

    name: str
    version: str | None = None
    note: str | None = None  # why it shows no device, or not all of them
