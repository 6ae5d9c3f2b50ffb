"""Other users of the GPU. Sharing is normal, so only what locks a program out is a warning."""

from collections.abc import Iterator

from gpudiag.backends.listing import Load
from gpudiag.checks.setup.declaring import host_check
from gpudiag.model.device import Device
from gpudiag.model.result import Blame, Finding, Status
from gpudiag.model.wording import first_of, size
from gpudiag.probe.bench import Bench
from gpudiag.probe.inventory import Inventory
from gpudiag.probe.outcome import Outcome, failed, not_applicable, noted, passed, warned

NEARLY_FULL = 1 << 30  # too little for a context and any work
_NAMED = 3


def probe(bench: Bench) -> Inventory:
    return bench.inventory


def _holders(load: Load | None) -> str:
    processes = sorted(load.processes if load else (), key=lambda p: -(p.nbytes or 0))
    named = [
        f"{p.name or 'a process'} (pid {p.pid}{f', {size(p.nbytes)}' if p.nbytes else ''})"
        for p in processes
    ]
    return first_of(named, _NAMED) or "a process that cannot be seen from here"


def _findings(gpu: Device, load: Load | None) -> Iterator[tuple[Status, Finding]]:
    def finding(code: str, message: str, action: str) -> Finding:
        return Finding(code, Blame.SETUP, f"{gpu.id} {message}.", action)

    reset = "`nvidia-smi -c DEFAULT`, as root, lets processes share it."
    if gpu.compute_mode == "prohibited":
        yield Status.FAIL, finding("compute-prohibited", "is set to allow no compute work", reset)
    elif gpu.exclusive and gpu.busy:
        message = f"is in exclusive compute mode, and is taken by {_holders(load)}"
        yield Status.WARN, finding("exclusive-mode-taken", message, f"Wait for that. {reset}")
    elif gpu.exclusive:
        message = "is in exclusive compute mode: a second process cannot use it"
        yield Status.PASS, finding("exclusive-mode", message, f"Run one process on it. {reset}")
    only_page_cache = load and load.numa_node and not load.processes
    if gpu.free_bytes is not None and gpu.memory_bytes and not only_page_cache:
        full = gpu.free_bytes < min(NEARLY_FULL, gpu.memory_bytes // 4)
        if full or (load and load.processes) or gpu.free_bytes < gpu.memory_bytes // 2:
            message = f"has {size(gpu.free_bytes)} free; memory is held by {_holders(load)}"
            action = "If your program runs out of memory, end that process or use another GPU."
            yield Status.WARN if full else Status.PASS, finding("memory-held", message, action)
    if gpu.watchdog:
        message = "drives a display, so a watchdog ends kernels that run for a few seconds"
        action = "If launches time out, split long kernels, or compute on a GPU with no display."
        yield Status.PASS, finding("display-watchdog", message, action)


def judge(inventory: Inventory) -> Outcome:
    gpus = [gpu for gpu in inventory.nvidia_gpus if gpu.chosen]
    if not gpus:
        return not_applicable("no NVIDIA GPU is being checked")
    loads = {load.uuid: load for load in inventory.loads}
    found = [each for gpu in gpus for each in _findings(gpu, loads.get(gpu.uuid or ""))]
    for worst, outcome in ((Status.FAIL, failed), (Status.WARN, warned), (Status.PASS, noted)):
        if any(status is worst for status, _ in found):
            return outcome(*(f for _, f in sorted(found, key=lambda each: each[0] is not worst)))
    return passed("no other process is seen, and there is no exclusive mode or watchdog")


CHECK = host_check(
    "setup.sharing",
    "Names the processes that hold GPU memory, exclusive compute mode, and a display's watchdog.",
    probe,
    judge,
)
