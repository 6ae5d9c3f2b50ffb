"""NVIDIA's kernel module, and its device nodes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpudiag.host.tree import Tree

CONTROL, UVM = "/dev/nvidiactl", "/dev/nvidia-uvm"
# Where distributions and NVIDIA's installer put it. A search of the whole tree would be slow.
_PLACES = ("*", "*/*", "kernel/drivers/video", "kernel/drivers/video/*", "kernel/nvidia*/bits")


@dataclass(frozen=True)
class KernelModule:
    version: str | None  # None if it is not loaded
    uvm_loaded: bool
    built_for: tuple[str, ...]  # kernel releases; searched only if the module is not loaded
    closed: Mapping[str, str]  # device node: errno
    gpu_nodes: int


def version(tree: Tree) -> str | None:
    text = tree.text("/proc/driver/nvidia/version") or tree.text("/sys/module/nvidia/version")
    match = re.search(r"\b\d{3,}\.\d+(\.\d+)?\b", text.partition("\n")[0])
    return match[0] if match else None


def gpu_nodes(tree: Tree) -> int:
    return len(tree.glob("/dev/nvidia[0-9]*"))


def describe(tree: Tree) -> KernelModule:
    loaded = version(tree)
    files = [
        file
        for place in (() if loaded else _PLACES)
        for name in ("nvidia.ko*", "nvidia-current*.ko*")
        for file in tree.glob(f"/lib/modules/*/{place}/{name}")
    ]
    return KernelModule(
        version=loaded,
        uvm_loaded=tree.exists("/sys/module/nvidia_uvm"),
        built_for=tuple(sorted({file.split("/")[3] for file in files})),
        # Not the GPUs' own nodes: opening one starts up that GPU, which can take seconds.
        closed={node: why for node in (CONTROL, UVM) if (why := tree.why_closed(node))},
        gpu_nodes=gpu_nodes(tree),
    )
