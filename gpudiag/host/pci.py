"""GPUs on the PCI bus, whether or not a driver has them."""

import re
from dataclasses import dataclass

from gpudiag.host.tree import Tree

NVIDIA, AMD, INTEL = "NVIDIA", "AMD", "Intel"
_VENDORS = {"0x10de": NVIDIA, "0x1002": AMD, "0x8086": INTEL}
_DISPLAY, _ACCELERATOR, _BRIDGE = "0x03", "0x1200", "0x0680"
_DEVICES = "/sys/bus/pci/devices"
_GIGATRANSFERS = ("2.5", "5", "8", "16", "32", "64", "128")  # GT/s, by PCIe generation
_WIDTHS = ("1", "2", "4", "8", "12", "16", "32")


@dataclass(frozen=True)
class Card:
    address: str
    vendor: str
    device_id: str
    driver: str | None
    answers: bool = True

    @property
    def passed_through(self) -> bool:
        """Whether the card is reserved for a virtual machine."""
        return (self.driver or "").endswith(("vfio-pci", "vfio_pci", "pci-stub"))


def cards(tree: Tree) -> tuple[Card, ...]:
    found = []
    for folder in tree.glob(f"{_DEVICES}/*"):
        if not (vendor := _VENDORS.get(tree.text(f"{folder}/vendor"))):
            continue
        kind = tree.text(f"{folder}/class")
        if not (kind.startswith(_DISPLAY) or (vendor == AMD and kind.startswith(_ACCELERATOR))):
            continue
        # Reading the configuration space would wake a card that was put to sleep.
        asleep = tree.text(f"{folder}/power/runtime_status") == "suspended"
        answers = asleep or tree.data(f"{folder}/config", 12) != b"\xff" * 12
        address, device_id = folder.rpartition("/")[2], tree.text(f"{folder}/device")
        found.append(Card(address, vendor, device_id, tree.link(f"{folder}/driver"), answers))
    return tuple(found)


def has_nvswitch(tree: Tree) -> bool:
    return any(
        _VENDORS.get(tree.text(f"{folder}/vendor")) == NVIDIA
        and tree.text(f"{folder}/class").startswith(_BRIDGE)
        for folder in tree.glob(f"{_DEVICES}/*")
    )


def _edge(tree: Tree, address: str) -> str:
    """Return the sysfs folder that faces the slot: recent AMD cards have a switch on board."""
    folder = f"{_DEVICES}/{address}"
    while _VENDORS.get(tree.text(f"{folder}/../vendor")) == AMD:
        folder += "/.."
    return folder


def link(tree: Tree, address: str) -> tuple[int, int] | None:
    """Return the current PCIe generation and width; None for Intel, whose values are fake."""
    if _VENDORS.get(tree.text(f"{_DEVICES}/{address}/vendor")) == INTEL:
        return None
    return _link(tree, _edge(tree, address), "current")


def best_link(tree: Tree, address: str) -> tuple[int, int] | None:
    """Return the best generation and width that both the card and its port advertise."""
    card, port = (_link(tree, _edge(tree, address) + up, "max") for up in ("", "/.."))
    return (min(card[0], port[0]), min(card[1], port[1])) if card and port else None


def _link(tree: Tree, folder: str, which: str) -> tuple[int, int] | None:
    speed = tree.text(f"{folder}/{which}_link_speed").partition(" ")[0].removesuffix(".0")
    width = tree.text(f"{folder}/{which}_link_width")
    if speed in _GIGATRANSFERS and width in _WIDTHS:
        return _GIGATRANSFERS.index(speed) + 1, int(width)
    return None


def link_bytes_per_s(generation: int, width: int) -> float:
    """Return the link's one-way rate, after line coding but before packet overhead."""
    coding = 0.8 if generation < 3 else 128 / 130
    gigatransfers = float(_GIGATRANSFERS[min(generation, len(_GIGATRANSFERS)) - 1])
    return gigatransfers * 1e9 * coding * width / 8


def near_cpus(tree: Tree, address: str) -> set[int]:
    """The processors on the card's NUMA node."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", tree.text(f"{_DEVICES}/{address}/local_cpulist"))
    return {cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)}
