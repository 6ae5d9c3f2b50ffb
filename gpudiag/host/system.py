"""What kind of machine this is."""

import re
import time
from collections.abc import Mapping

from gpudiag.host.tree import Tree

_SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")


def kernel(tree: Tree) -> str:
    return tree.text("/proc/sys/kernel/osrelease")


def wsl(tree: Tree) -> int | None:
    """Return the WSL version. WSL 1 kernels end in "-Microsoft"; WSL 2 ones say "microsoft"."""
    release = kernel(tree)
    return 1 if release.endswith("Microsoft") else 2 if "microsoft" in release else None


def container(tree: Tree, environ: Mapping[str, str]) -> str | None:
    if "KUBERNETES_SERVICE_HOST" in environ:
        return "Kubernetes"
    marks = {
        "/.dockerenv": "Docker",
        "/run/.containerenv": "Podman",
        "/.singularity.d": "Apptainer",
    }
    named = (name for mark, name in marks.items() if tree.exists(mark))
    return next(named, None) or tree.text("/run/systemd/container") or environ.get("container")


def in_a_job(environ: Mapping[str, str]) -> bool:
    """Whether this is a batch scheduler's job, which may be given only some of the GPUs."""
    return any(name in environ for name in _JOB_VARIABLES)


def secure_boot(tree: Tree) -> bool:
    return tree.data(_SECURE_BOOT)[4:] == b"\1"  # four bytes of attributes come first


def distribution(tree: Tree) -> str | None:
    match = re.search(r'^PRETTY_NAME="?([^"\n]*)', tree.text("/etc/os-release"), re.MULTILINE)
    return match[1] if match else None


def processor(tree: Tree) -> str | None:
    match = re.search(r"^model name\s*: (.*)", tree.text("/proc/cpuinfo"), re.MULTILINE)
    return match[1] if match else None


def is_running(tree: Tree, program: str) -> bool:
    kept = program[:15]  # all that the kernel keeps of a name
    return any(tree.text(name) == kept for name in tree.glob("/proc/[0-9]*/comm"))


def is_virtual(tree: Tree) -> bool:
    return bool(re.search(r"^flags\s*:.*\bhypervisor\b", tree.text("/proc/cpuinfo"), re.MULTILINE))


def uptime_s(tree: Tree) -> float | None:
    """Return the uptime by the kernel log's clock, which stops during suspend."""
    suspended = time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()
    match = re.match(r"\d+(\.\d+)?", tree.text("/proc/uptime"))
    return float(match[0]) - suspended if match else None
