"""The versions of the compilers that build kernels and extensions."""

import re
import shutil
import subprocess
from collections.abc import Mapping

_PROGRAMS = {"nvcc": r"\bV(\d[\d.]+)", "hipconfig": r"(\d[\d.]+)", "gcc": r"\) (\d[\d.]+)"}
_PROGRAMS |= {"clang": r"version (\d[\d.]+)"}
TIMEOUT_S = 3


def find(name: str, environ: Mapping[str, str]) -> str | None:
    """Look for a program on PATH, and then in the CUDA toolkit."""
    toolkit = environ.get("CUDA_HOME") or environ.get("CUDA_PATH") or "/usr/local/cuda"
    return shutil.which(name, path=f"{environ.get('PATH', '')}:{toolkit}/bin".strip(":"))


def versions(environ: Mapping[str, str]) -> dict[str, str]:
    found = {}
    for name, pattern in _PROGRAMS.items():
        if program := find(name, environ):
            command = [program, "--version"]
            try:
                done = subprocess.run(command, env=environ, capture_output=True, timeout=TIMEOUT_S)
            except (OSError, subprocess.TimeoutExpired):
                continue
            if match := re.search(pattern, done.stdout.decode(errors="replace")):
                found[name] = match[1]
    return found
