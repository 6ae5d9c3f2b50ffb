"""/dev/shm, through which data loaders and NCCL pass their buffers."""

import os
from dataclasses import dataclass

from gpudiag.backends.errors import Absent
from gpudiag.checks.setup.declaring import host_check
from gpudiag.host.tree import Tree
from gpudiag.model.result import Blame, Finding
from gpudiag.model.wording import size
from gpudiag.probe.bench import Bench
from gpudiag.probe.outcome import Outcome, noted, passed, warned

SMALL = 256 << 20


@dataclass(frozen=True)
class ShmSize:
    nbytes: int
    gpus: int


def probe(bench: Bench) -> ShmSize:
    try:
        disk = os.statvfs(Tree(bench.environ).path("/dev/shm"))
    except OSError as error:
        raise Absent("there is no /dev/shm") from error
    return ShmSize(disk.f_blocks * disk.f_frsize, len(bench.inventory.gpus))


def judge(seen: ShmSize) -> Outcome:
    if not (0 < seen.nbytes < SMALL and seen.gpus):  # 0 is a tmpfs with no limit
        return passed(f"/dev/shm holds {size(seen.nbytes)}", shm_bytes=seen.nbytes)
    message = (
        f"/dev/shm holds only {size(seen.nbytes)}. When it fills, PyTorch's data loaders die of a "
        "bus error, and NCCL fails to start."
    )
    action = "Use --shm-size=8g (Docker), or mount an emptyDir of medium Memory there (Kubernetes)."
    finding = Finding("small-shm", Blame.SETUP, message, action)
    # It is every container's default, and does no harm to most programs on one GPU.
    return (warned if seen.gpus > 1 else noted)(finding, shm_bytes=seen.nbytes)


CHECK = host_check(
    "setup.shm",
    f"/dev/shm holds at least {size(SMALL)}: a warning with several GPUs, and a note with one.",
    probe,
    judge,
)
