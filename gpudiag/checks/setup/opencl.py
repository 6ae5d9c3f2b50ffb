"""Every OpenCL driver that is installed is registered, and every one registered is there."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gpudiag.checks.setup.declaring import host_check
from gpudiag.host import icds, loader, pci
from gpudiag.host.icds import Icd
from gpudiag.host.tree import Tree
from gpudiag.model.device import Backend, DeviceKind
from gpudiag.model.result import Blame, Finding
from gpudiag.model.wording import counted
from gpudiag.probe.bench import Bench
from gpudiag.probe.inventory import Inventory
from gpudiag.probe.outcome import Outcome, failed, not_applicable, noted, passed, warned

# vendor: its library's name, and where it is installed if that is off the library path
_LIBRARIES = {
    pci.NVIDIA: ("libnvidia-opencl.so.1", ()),
    pci.AMD: ("libamdocl64.so", ("/opt/rocm/lib/libamdocl64.so",)),
    pci.INTEL: ("libigdrcl.so", ("/usr/lib/*/intel-opencl/libigdrcl.so",)),
}


@dataclass(frozen=True)
class IcdSetup:
    inventory: Inventory
    registered: tuple[Icd, ...]
    dangling: tuple[Icd, ...]
    unregistered: Mapping[str, str]  # vendor: library
    without_driver: tuple[str, ...]  # vendors with a GPU on the bus and no OpenCL library


def probe(bench: Bench) -> IcdSetup:
    tree, registered = Tree(bench.environ), icds.registered(bench.environ)
    names = [icd.library for icd in registered if icd.library and "/" not in icd.library]
    names += [name for name, _ in _LIBRARIES.values()]
    # Resolve one at a time: given two names for one file, the loader reports only the first.
    traces = {name: loader.resolve(sys.executable, [name], bench.environ) for name in set(names)}
    found = {name: trace[name] for name, trace in traces.items() if name in trace}
    dangling = [i for i in registered if not os.path.isfile(found.get(i.library, i.library))]
    working = " ".join(icd.library for icd in registered if icd not in dangling)
    vendors = {card.vendor for card in pci.cards(tree) if card.driver and not card.passed_through}
    vendors |= {pci.NVIDIA} if bench.inventory.nvidia_gpus or bench.inventory.loads else set()
    unregistered, without_driver = {}, []
    for vendor in sorted(vendors):
        name, places = _LIBRARIES[vendor]
        if name.partition(".")[0] not in working:
            elsewhere = [path for place in places for path in tree.glob(place)]
            if name in found or elsewhere:
                unregistered[vendor] = name if name in found else elsewhere[0]
            else:
                without_driver.append(vendor)
    return IcdSetup(bench.inventory, (*registered,), (*dangling,), unregistered, (*without_driver,))


def _findings(seen: IcdSetup) -> Iterator[Finding]:
    for vendor, library in seen.unregistered.items():
        file = f"{vendor.lower()}.icd"
        message = f"There is no {file}, so OpenCL cannot see the {vendor} GPU."
        message += f" {library} is installed."
        action = (
            f"Put the line {library} in /etc/OpenCL/vendors/{file}; without root, put that file "
            "in a folder of yours, and name the folder in OCL_ICD_VENDORS."
        )
        yield Finding("icd-missing", Blame.SETUP, message, action, vendor)
    for icd in seen.dangling:
        if icd.library:
            message = f"{icd.named_by} names {icd.library!r}, which is not there."
        else:
            message = f"{icd.named_by} is empty or unreadable."
        action = "Reinstall that OpenCL driver, or remove the entry."
        yield Finding("icd-dangling", Blame.SETUP, message, action, path=icd.named_by)
    listing = seen.inventory.listings.get(Backend.OPENCL)
    for file, error in (listing.unloadable if listing else {}).items():
        if file not in [each.named_by for each in seen.dangling]:
            message = f"{file} names a driver that cannot be loaded: {error}."
            action = "Reinstall that OpenCL driver, with the libraries that it needs."
            yield Finding("icd-unloadable", Blame.SETUP, message, action, path=file)
    if listing and seen.inventory.gpu_required and not seen.inventory.gpus:
        for vendor in seen.without_driver:
            message = f"There is an {vendor} GPU, but no OpenCL driver of {vendor}'s is installed."
            action = "Install it from your distribution or the vendor."
            yield Finding("no-opencl-driver", Blame.SETUP, message, action, vendor)


def judge(seen: IcdSetup) -> Outcome:
    inventory, findings = seen.inventory, list(_findings(seen))
    listed = inventory.listings.get(Backend.OPENCL)
    sees_gpu = listed and any(device.kind is DeviceKind.GPU for device in listed.devices)
    # NVIDIA's containers have the OpenCL library and no ICD file. With a GPU to check, and nobody
    # asking for OpenCL, that is worth a note at most.
    unused = all(finding.code == "icd-missing" for finding in findings) and inventory.gpus
    matters = listed and (inventory.needs(Backend.OPENCL) or not unused)  # not with --backend cuda
    if findings and inventory.needs(Backend.OPENCL) and inventory.gpu_required and not sees_gpu:
        outcome = failed(*findings)
    elif findings:
        outcome = (warned if matters else noted)(*findings)
    elif seen.registered:
        outcome = passed(f"{counted(len(seen.registered), 'driver')} registered, and in place")
    else:
        outcome = not_applicable("no OpenCL driver is installed")
    drivers = [f"{icd.library} ({icd.named_by})" for icd in seen.registered]
    return replace(outcome, facts={"icds": drivers})


CHECK = host_check(
    "setup.opencl",
    "Each ICD file leads to a driver that loads, and each vendor's OpenCL library has its file.",
    probe,
    judge,
)
