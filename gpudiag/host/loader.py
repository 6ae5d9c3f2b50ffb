"""Ask the dynamic loader which file a library name resolves to, without running any code."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping

_LINE = re.compile(r"\t(?:(\S+) => )?(.*/.*) \(0x[0-9a-f]+\)")
TIMEOUT_S = 10


def resolve(program: str, libraries: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """Map name to path for `libraries` and their dependencies, as `program` would load them.

    This is how `ldd` works, so LD_LIBRARY_PATH, LD_PRELOAD, ld.so.cache and every RPATH, the
    program's own included, count as they really would. Libraries that are not found are left out.
    """
    wanted = [name for name in libraries if not re.search("[ :]", name)]  # LD_PRELOAD's separators
    preload = " ".join([environ.get("LD_PRELOAD", ""), *wanted])
    try:
        traced = subprocess.run(
            [program, "-V"],
            env={**environ, "LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": preload},
            capture_output=True,
            timeout=TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return {}
    found: dict[str, str] = {}
    for match in filter(None, map(_LINE.fullmatch, os.fsdecode(traced.stdout).splitlines())):
        found.setdefault(match[1] or soname_of(match[2]), os.path.abspath(match[2]))
    return found


def soname_of(path: str) -> str:
    """Return the soname: libcublas.so.12 for /usr/lib/libcublas.so.12.4.5.8."""
    name = os.path.basename(path)
    match = re.match(r".*\.so\.\d+", name)
    return match[0] if match else name


def version_of(path: str) -> str | None:
    """Return the version in the real file's name, if it has more parts than the soname's."""
    match = re.search(r"\.so\.(\d+(?:\.\d+)+)$", os.path.realpath(path))
    return match[1] if match else None


def search_path(environ: Mapping[str, str]) -> list[str]:
    return [folder for folder in re.split("[:;]", environ.get("LD_LIBRARY_PATH", "")) if folder]
