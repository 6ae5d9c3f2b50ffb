"""--expect-gpus: check that at least the expected number of GPUs is usable."""

from collections.abc import Sequence

from gpudiag.host import pci
from gpudiag.model.device import Device, DeviceKind
from gpudiag.model.result import Blame, Finding
from gpudiag.model.wording import counted
from gpudiag.probe.outcome import Outcome, failed, passed

_INTEGRATED_INTEL = "0000:00:02.0"  # where every Intel processor has its GPU


def _is_made_by(vendor: str, gpu: Device, cards: Sequence[pci.Card]) -> bool:
    on_the_bus = [card.vendor for card in cards if card.address == gpu.pci]
    if gpu.is_nvidia:
        return vendor == pci.NVIDIA
    if on_the_bus:
        return vendor in on_the_bus
    return vendor.lower() in f"{gpu.platform} {gpu.name}".lower()


def _substitutes(gpus: Sequence[Device], cards: Sequence[pci.Card]) -> tuple[str, list[Device]]:
    """Return a vendor that has an unlisted card, and the GPUs that must not count in its place.

    A container or a job sees the whole bus, so an unseen card is no fault by itself. An unseen AMD
    GPU is often integrated itself, so it excludes only Intel's integrated GPU from the count.
    """
    for vendor in (pci.NVIDIA, pci.AMD):
        own = [gpu for gpu in gpus if _is_made_by(vendor, gpu, cards)]
        if sum(card.vendor == vendor and not card.passed_through for card in cards) > len(own):
            others = [gpu for gpu in gpus if gpu not in own]
            if vendor == pci.NVIDIA:
                return vendor, others
            intel = [gpu for gpu in others if _is_made_by(pci.INTEL, gpu, cards)]
            return vendor, [gpu for gpu in intel if gpu.pci in (None, _INTEGRATED_INTEL)]
    return "", []


def judge_count(devices: Sequence[Device], cards: Sequence[pci.Card], expected: int) -> Outcome:
    gpus = list({d.physical_id: d for d in reversed(devices) if d.kind is DeviceKind.GPU}.values())
    vendor, substitutes = _substitutes(gpus, cards)
    found = len(gpus) - len(substitutes)
    if found >= expected:
        return passed(f"{counted(found, 'GPU')} visible, {expected} expected", gpus=found)
    message = f"{counted(found, 'GPU')} visible, where {expected} should be."
    action = (
        "`gpudiag devices` says what each API sees. Look at CUDA_VISIBLE_DEVICES, at the GPUs "
        "given to the container or job, and at the kernel log (dmesg)."
    )
    if substitutes:
        message += (
            f" An {vendor} card is on the PCI bus and cannot be used, and the "
            f"{substitutes[0].name} does not count in its place."
        )
        action = "`gpudiag check setup` says why that card cannot be used."
    return failed(Finding("missing-gpu", Blame.UNKNOWN, message, action), gpus=found)
