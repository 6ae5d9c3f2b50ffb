"""Find the first broken layer of the driver stack, from the PCI bus up to libcuda."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpudiag.backends import breadcrumbs
from gpudiag.checks.setup import nvidia_causes
from gpudiag.checks.setup.declaring import host_check
from gpudiag.checks.setup.nvidia_causes import NvidiaStack
from gpudiag.host import loader, nvidia_module, pci, system
from gpudiag.host.tree import Tree
from gpudiag.model.device import Backend
from gpudiag.model.result import Blame, Finding
from gpudiag.probe.bench import Bench
from gpudiag.probe.inventory import Inventory
from gpudiag.probe.outcome import Outcome, failed, not_applicable, passed, warned

KFD, RENDER = "/dev/kfd", "/dev/dri/renderD*"
_KERNEL_DRIVERS = {pci.AMD: "amdgpu", pci.INTEL: "i915 or xe"}


@dataclass(frozen=True)
class DriverSetup:
    inventory: Inventory
    cards: tuple[pci.Card, ...]
    nvidia: NvidiaStack
    closed: Mapping[str, str]  # AMD's and Intel's device nodes that cannot be opened: errno


def probe(bench: Bench) -> DriverSetup:
    tree, inventory = Tree(bench.environ), bench.inventory
    cards = pci.cards(tree)
    found = loader.resolve(sys.executable, ["libcuda.so.1", "libnvidia-ml.so.1"], bench.environ)
    libcuda, nvml = found.get("libcuda.so.1"), found.get("libnvidia-ml.so.1")
    breadcrumbs.calling("open of the driver's device nodes")
    module = nvidia_module.describe(tree)
    closed = {}
    if not inventory.gpus and any(card.vendor != pci.NVIDIA for card in cards):
        # One node that opens is enough: the others may be another job's.
        render = [tree.why_closed(node) for node in tree.glob(RENDER)] or ["ENOENT"]
        states = {KFD: tree.why_closed(KFD), RENDER: render[0] if all(render) else None}
        closed = {node: why for node, why in states.items() if why}
    breadcrumbs.calling("")
    not_ready = inventory.cuda.error == "CUDA_ERROR_SYSTEM_NOT_READY"
    stack = NvidiaStack(
        cards=tuple(c for c in cards if c.vendor == pci.NVIDIA and not c.passed_through),
        module=module,
        kernel=system.kernel(tree),
        secure_boot=system.secure_boot(tree),
        container=system.container(tree, bench.environ),
        wsl=system.wsl(tree),
        wsl_driver=tree.exists("/dev/dxg") and tree.exists("/usr/lib/wsl/lib/libcuda.so.1"),
        libcuda=libcuda,
        libcuda_file=libcuda and os.path.realpath(libcuda),
        libcuda_version=libcuda and loader.version_of(libcuda),
        nvml_version=nvml and loader.version_of(nvml),
        nvswitch=not_ready and pci.has_nvswitch(tree),
        fabric_manager=not_ready and system.is_running(tree, "nv-fabricmanager"),
        cuda=inventory.cuda,
    )
    return DriverSetup(inventory, cards, stack, closed)


def _other_vendor(card: pci.Card, seen: DriverSetup) -> Finding | None:
    gpu = f"The {card.vendor} GPU at {card.address}"
    if not card.driver:
        module = _KERNEL_DRIVERS[card.vendor]
        action = f"Load {module}, and read the kernel log (dmesg) if it fails."
        return Finding("no-driver", Blame.SETUP, f"{gpu} has no kernel driver.", action)
    for node in (KFD, RENDER) if card.driver == "amdgpu" else (RENDER,):
        if seen.closed.get(node) == "ENOENT":
            message = f"{gpu} needs {node}, which is missing."
            action = "Start the container with --device /dev/kfd --device /dev/dri, if they exist."
            return Finding("no-device-node", Blame.SETUP, message, action)
        if why := seen.closed.get(node):
            message = f"{gpu} needs {node}, which cannot be opened ({why})."
            action = "Join the group that owns it (render or video), and log in again."
            return Finding("device-node-denied", Blame.SETUP, message, action)
    return None


def judge(seen: DriverSetup) -> Outcome:
    stack, inventory = seen.nvidia, seen.inventory
    cards = [f"{c.address} {c.vendor} {c.device_id}, {c.driver or 'no driver'}" for c in seen.cards]
    driver = {"libcuda": stack.libcuda_file, "cards": cards, "secure_boot": stack.secure_boot}
    return replace(_judge(seen, stack, inventory), facts={"driver": driver})


def _judge(seen: DriverSetup, stack: NvidiaStack, inventory: Inventory) -> Outcome:
    if stack.cuda.devices or (inventory.nvidia_gpus and Backend.CUDA not in inventory.listings):
        if lost := [*nvidia_causes.lost_cards(stack)]:
            return failed(*lost)
        if warnings := [*nvidia_causes.warnings(stack)]:
            return warned(*warnings)
        return passed(f"NVIDIA driver {stack.module.version or stack.libcuda_version or 'found'}")
    lacks_gpu = inventory.gpu_required and not inventory.gpus

    cause = nvidia_causes.first_cause(stack)
    if cause and cause.code in nvidia_causes.MAY_BE_MEANT:
        return warned(cause) if inventory.gpu_required else not_applicable(cause.message)
    if cause:
        opencl_only = inventory.needs(Backend.OPENCL) and lacks_gpu
        serious = inventory.needs(Backend.CUDA) or (opencl_only and cause.code != "stub-libcuda")
        has_gpu = stack.cards or stack.module.version or stack.wsl_driver or inventory.asked_for
        return failed(cause) if serious and has_gpu else warned(cause)

    others = [card for card in seen.cards if card.vendor != pci.NVIDIA and not card.passed_through]
    if lacks_gpu:
        for finding in filter(None, (_other_vendor(card, seen) for card in others)):
            return warned(finding)
    if stack.cards or stack.module.version or others:
        return passed("no fault in the kernel driver or its device nodes")
    if lacks_gpu and seen.cards:
        card = seen.cards[0]
        message = f"The {card.vendor} GPU at {card.address} is reserved for a VM ({card.driver})."
        action = "Run the check in that VM, or give the GPU back to its own driver."
        return warned(Finding("passed-through", Blame.SETUP, message, action))
    return not_applicable("this machine has no GPU of its own on the PCI bus")


CHECK = host_check(
    "setup.driver",
    "Each GPU on the bus has its kernel module, device nodes and a libcuda of the same version, "
    "in a container and under WSL too.",
    probe,
    judge,
)
