"""What the APIs listed before any check ran, and what the user expects of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpudiag.backends.listing import Listing, Load
from gpudiag.model.device import Backend, Device, DeviceKind

NVML = "nvml"


@dataclass(frozen=True)
class Inventory:
    devices: tuple[Device, ...] = ()
    listings: Mapping[str, Listing] = field(default_factory=dict)  # of the APIs that were loaded
    asked_for: tuple[Backend, ...] = ()  # by --backend or --device
    gpu_required: bool = True

    @property
    def gpus(self) -> list[Device]:
        """One entry for each physical GPU, the CUDA one where there is one."""
        entries = [device for device in self.devices if device.kind is DeviceKind.GPU]
        first = {device.physical_id: device for device in reversed(entries)}
        return [device for device in entries if first[device.physical_id] is device]

    @property
    def nvidia_gpus(self) -> list[Device]:
        return [gpu for gpu in self.gpus if gpu.is_nvidia]

    @property
    def cuda(self) -> Listing:
        return self.listings.get(Backend.CUDA, Listing())

    @property
    def loads(self) -> tuple[Load, ...]:
        return self.listings.get(NVML, Listing()).loads

    def needs(self, backend: Backend) -> bool:
        """Whether a problem with this API fails the run, rather than only warning."""
        if self.asked_for:
            return backend in self.asked_for
        return backend is Backend.CUDA and self.gpu_required and self.gpus == self.nvidia_gpus
