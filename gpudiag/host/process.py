"""This process: its memory, its processors, and how processes end."""

import ctypes
import mmap
import os
import re
import signal
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_SIGKILL = 9  # Windows, which imports this file too, has no signal.SIGKILL
_STATM_RESIDENT, _STATM_DATA = 1, 5  # columns of /proc/self/statm


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[_STATM_RESIDENT]) * mmap.PAGESIZE


def available_bytes() -> int:
    match = re.search(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text())
    return int(match[1]) << 10 if match else os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


def limit_growth(nbytes: int) -> None:
    """From now on, allocations fail once the process has grown by this much."""
    import resource  # not on Windows, where `gpudiag list` imports this file too

    data = int(Path("/proc/self/statm").read_text().split()[_STATM_DATA]) * mmap.PAGESIZE
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > data + nbytes:
        resource.setrlimit(resource.RLIMIT_DATA, (data + nbytes, hard))


def die_with_parent(by: int = _SIGKILL) -> None:
    """Have the kernel send this process the signal `by` when its parent dies."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(by))


def forbid_core_dumps() -> None:
    """A limit of 0 is ignored where dumps are piped to a program; a limit of 1 stops those too."""
    import resource

    limit = 0 if resource.getrlimit(resource.RLIMIT_CORE)[1] == 0 else 1
    resource.setrlimit(resource.RLIMIT_CORE, (limit, limit))


def spell_exit(returncode: int) -> str:
    """Describe a subprocess return code, such as "exit code 1" or "SIGSEGV"."""
    if returncode >= 0:
        return f"exit code {returncode}"
    names = {member.value: member.name for member in signal.Signals}
    return names.get(-returncode, f"signal {-returncode}")
