"""Ask the driver for a lightweight core dump, and find the files that it wrote."""

import glob
import os
import re
from pathlib import Path

FILE_VARIABLE = "CUDA_COREDUMP_FILE"
_SWITCH = "CUDA_ENABLE_COREDUMP_ON_EXCEPTION"
# Never add skip_abort: with it, a kernel that faults can be reported as a success.
_WITHOUT_MEMORY = (
    "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,skip_local_memory,"
    "skip_constbank_memory"
)


def pattern_in(folder: Path) -> str:
    return f"{folder}/%p.cudacore"


def variables(pattern: str) -> dict[str, str]:
    """The driver replaces %p, %h and %t in `pattern` by the process, the host and the time."""
    return {
        _SWITCH: "1",
        "CUDA_COREDUMP_GENERATION_FLAGS": _WITHOUT_MEMORY,
        FILE_VARIABLE: pattern,
    }


def is_made() -> bool:
    """Tell whether this process has asked for a dump."""
    return _SWITCH in os.environ


def written(pattern: str, since: float) -> list[Path]:
    """Return the dumps that were written at or after a time, the oldest first."""
    paths = map(Path, glob.glob(re.sub("%[pht]", "*", glob.escape(pattern))))
    new = [path for path in paths if path.is_file() and path.stat().st_mtime >= since]
    return sorted(new, key=os.path.getmtime)
