"""/dev/shm, through which data loaders and NCCL pass their buffers."""

import os
from dataclasses import dataclass

from gpudiag.backends.errors import Absent
from gpudiag.host.tree import Tree
from gpudiag.model.result import Blame, Finding
from gpudiag.model.wording import size
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Scope, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import Outcome, noted, passed, warned

SMALL = 256 << 20


@dataclass(frozen=True)
class Observed:
    nbytes: int
    gpus: int


def probe(bench: Bench) -> Observed:
    try:
        disk = os.statvfs(Tree(bench.environ).path("/dev/shm"))
    except OSError as error:
        raise Absent("there is no /dev/shm") from error
    return Observed(disk.f_blocks * disk.f_frsize, len(bench.inventory.gpus))


def judge(seen: Observed) -> Outcome:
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


CHECK = Check(
    "setup.shm",
    f"/dev/shm holds at least {size(SMALL)}: a warning with several GPUs, and a note with one.",
    (Step(probe),),
    judge,
    level=Level.GATE,
    scope=Scope.HOST,
    isolation=Isolation.SHARED,
)
