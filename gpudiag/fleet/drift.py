"""Nodes that differ from the others of their GPU model: in driver, VBIOS, link width or count."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpudiag.fleet.digest import GENERATION, WIDTH, Digest, fleet_result
from gpudiag.model.device import Device, DeviceKind
from gpudiag.model.result import Blame, Finding, Result, Status

# A value that this many nodes have, and this share of them, counts as a second hardware build.
_BY_DESIGN, _BY_DESIGN_SHARE = 4, 0.2
_BY_DESIGN_GPU_COUNT = 3  # fewer nodes suffice where their GPU count is a power of two
Value = str | int


@dataclass(frozen=True)
class _Trait:
    code: str
    template: str
    action: str


_DRIVER = _Trait("driver-drift", "Its driver is {}", "Install the same driver everywhere.")
_VBIOS = _Trait(
    "vbios-drift", "Its VBIOS is {}", "Ask the vendor which VBIOS these cards should have."
)
_COUNT = _Trait(
    "gpu-count-drift",
    "The number of its GPUs is {}",
    "Unless it was built so, look for a missing one with `lspci`, and for Xid 79 in `dmesg`.",
)
_WIDTH = _Trait(
    "link-width-drift",
    "Its PCIe link is x{}",
    "Unless it was built so, reseat the card and its riser.",
)
_GENERATION = _Trait("link-generation-drift", "Its PCIe generation is {}", _WIDTH.action)


def _traits(digest: Digest) -> Iterator[tuple[_Trait, str, str | None, Value | None]]:
    """Yield a node's traits as (trait, peer group, device id, value)."""
    gpus: dict[str, Device] = {}
    for device in digest.devices:
        if device.kind is DeviceKind.GPU:
            gpus.setdefault(device.physical_id, device)
        for trait, key in ((_WIDTH, WIDTH), (_GENERATION, GENERATION)):
            if link := device.measured.get(key):  # a board's slots may differ by design
                yield trait, f"{device.name} {device.id}", device.id, int(link)
    for device in gpus.values():
        yield _VBIOS, device.name, device.id, device.vbios
    for model, count in Counter(device.name for device in gpus.values()).items():
        first = next(device for device in gpus.values() if device.name == model)
        module = digest.node.environment.get("nvidia_module")  # CUDA's own version is much coarser
        yield _DRIVER, f"{model} {bool(module)}", None, module or first.driver
        # fleet.gpus has already reported GPUs that are missing or withheld.
        if not any(result.check == "fleet.gpus" for result in digest.results):
            yield _COUNT, model, None, count


def drift(digests: Sequence[Digest]) -> Iterator[Result]:
    seen: dict[tuple[_Trait, str], dict[Value, list[tuple[str, str | None]]]] = {}
    for digest in digests:
        for trait, peers, device, value in _traits(digest):
            if value:
                places = seen.setdefault((trait, peers), {}).setdefault(value, [])
                places.append((digest.node.id, device))
    for (trait, _), by_value in seen.items():
        usual = max(by_value, key=lambda value: (len(by_value[value]), value))
        total = sum(map(len, by_value.values()))
        for value, places in by_value.items():
            if value == usual:
                continue
            by_design = len(places) >= max(_BY_DESIGN, _BY_DESIGN_SHARE * total)
            if trait is _COUNT:  # machines are built with 1, 2, 4 or 8, and lose them one by one
                is_common = len(places) >= min(_BY_DESIGN_GPU_COUNT, total / 2)
                by_design = is_common and int(value).bit_count() == 1
            lacking = isinstance(value, int) and isinstance(usual, int) and value < usual
            blame = Blame.HARDWARE if lacking and not by_design else Blame.SETUP
            majority = f"{len(by_value[usual]):,} of {total:,} have {usual}"
            message = f"{trait.template.format(value)}, where {majority}."
            finding = Finding(trait.code, blame, message, trait.action, f"{value} {usual}")
            for node, device in places:
                yield fleet_result("fleet.drift", Status.WARN, node, device, finding)
