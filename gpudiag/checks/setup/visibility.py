"""GPUs that the driver has, and that this process does not get to see."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpudiag.checks.setup.declaring import host_check
from gpudiag.host import nvidia_module, pci, system
from gpudiag.host.tree import Tree
from gpudiag.model.device import Backend
from gpudiag.model.result import Blame, Finding
from gpudiag.model.wording import counted
from gpudiag.probe.bench import Bench
from gpudiag.probe.inventory import Inventory
from gpudiag.probe.outcome import Outcome, failed, not_applicable, passed, warned

VARIABLE = "CUDA_VISIBLE_DEVICES"
_HIDES_ALL = ("", "-1", "NoDevFiles")  # the last is Slurm's, for a job with no GPU
_FIX = f"Unset {VARIABLE}, or list numbers from 0, or UUIDs from `nvidia-smi -L`, with commas."


@dataclass(frozen=True)
class Visibility:
    inventory: Inventory
    variable: str | None
    on_the_bus: tuple[str, ...]  # PCI addresses of the cards bound to NVIDIA's driver
    device_nodes: int
    confined: bool  # by a container or a scheduler


def probe(bench: Bench) -> Visibility:
    tree, environ = Tree(bench.environ), bench.environ
    bound = tuple(card.address for card in pci.cards(tree) if card.driver == "nvidia")
    confined = bool(system.container(tree, environ)) or system.in_a_job(environ)
    nodes = nvidia_module.gpu_nodes(tree)
    return Visibility(bench.inventory, environ.get(VARIABLE), bound, nodes, confined)


def mistakes(value: str, gpus: int, uuids: list[str]) -> Iterator[tuple[str, str]]:
    """Yield (code, reason) for each bad entry of the variable. `gpus` is 0 if unknown."""
    entries = [entry.strip() for entry in value.removesuffix(",").split(",")]
    for place, entry in enumerate(entries):
        if entry == "-1":  # the documented way to end the list
            return
        if entry in entries[:place]:
            yield "malformed", f"{entry} is there twice"
        elif re.fullmatch("[0-9]{1,9}", entry):
            if int(entry) >= gpus > 0:
                yield "out-of-range", f"there is no GPU {entry} among the {gpus} here"
        elif match := re.fullmatch("GPU-([0-9a-fA-F-]+)", entry):
            if uuids and not any(uuid.startswith(match[1].lower()) for uuid in uuids):
                yield "out-of-range", f"no GPU here has the UUID {entry}"
        elif not re.fullmatch("MIG-[0-9a-zA-Z/-]+", entry):
            yield "malformed", f"{entry!r} is neither a number nor a UUID"


def judge(seen: Visibility) -> Outcome:
    inventory, value = seen.inventory, seen.variable
    visible = inventory.nvidia_gpus
    present = len(inventory.loads) or seen.device_nodes or len(seen.on_the_bus)
    has_driver = present or inventory.cuda.error == "no-device"
    if value is not None and value.strip() in _HIDES_ALL:
        if not (has_driver and inventory.gpu_required):
            return not_applicable(f"{VARIABLE} hides any NVIDIA GPU")
        message = f"{VARIABLE} is {repr(value) if value else 'empty'}, which hides every GPU."
        action = f"Unset {VARIABLE}; in a scheduler's job, ask for a GPU."
        return warned(Finding("visible-devices-empty", Blame.SETUP, message, action))
    if value is not None:
        # With MIG, NVML's list is of slices, and the variable may name a whole GPU.
        uuids = [] if any("MIG" in load.name for load in inventory.loads) else inventory.loads
        for code, reason in mistakes(value, present, [load.uuid for load in uuids]):
            message = f"{VARIABLE} is {value!r}, but {reason}. CUDA stops reading there."
            finding = Finding(f"visible-devices-{code}", Blame.SETUP, message, _FIX)
            serious = has_driver and not visible and inventory.needs(Backend.CUDA)
            return failed(finding) if serious else warned(finding)
        finds_none = not visible and inventory.cuda.error == "no-device"
        if finds_none and (present or value.strip() != "0"):
            message = f"{VARIABLE} is {value!r}, and with that CUDA finds no GPU."
            return warned(Finding("visible-devices-no-match", Blame.SETUP, message, _FIX))
    if not visible:
        return not_applicable("no NVIDIA GPU is visible")
    shown = len({gpu.pci or gpu.physical_id for gpu in visible})
    # CUDA shows only one GPU's slices, where any GPU is in MIG mode.
    meant = value is not None or seen.confined or any("MIG" in gpu.name for gpu in visible)
    if shown < len(seen.on_the_bus) and not meant:
        missing = ", ".join(sorted(set(seen.on_the_bus) - {gpu.pci for gpu in visible}))
        message = f"The driver has {len(seen.on_the_bus)} GPUs, and shows {shown}: not {missing}."
        action = "Look for RmInitAdapter or an Xid in the kernel log (dmesg), and at /dev/nvidiaN."
        return warned(Finding("fewer-than-the-bus", Blame.UNKNOWN, message, action))
    of = f" of {len(seen.on_the_bus)} on the bus" if seen.on_the_bus else ""
    return passed(f"{counted(len(visible), 'NVIDIA GPU')} visible{of}", visible=len(visible))


CHECK = host_check(
    "setup.visibility",
    f"{VARIABLE} makes sense, and no GPU on the bus is missing without a reason.",
    probe,
    judge,
)
