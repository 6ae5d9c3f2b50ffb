"""pyopencl's cache of binaries, used for drivers that have no cache of their own."""

import contextlib
import pickletools
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpudiag.host.caches.formats import BITCODE_MAGIC, bitcode_problem, elf_problem
from gpudiag.host.caches.layout import Flaw, Layout, in_cache_home

_FOLDER = "pyopencl-compiler-cache-"
_KEY = re.compile("[0-9a-f]{32,64}")
_STALE_LOCK_S = 600
_LARGEST_INFO = 16 << 20


def _places(environ: Mapping[str, str]) -> Iterator[Path]:
    return in_cache_home(environ, "pyopencl")


def _is_entry(path: Path) -> bool:
    if not path.parent.name.startswith(_FOLDER):
        return False
    if path.name == "lock":
        return path.is_file()
    return bool(_KEY.fullmatch(path.name)) and path.is_dir()


def _is_whole_pickle(data: bytes) -> bool:
    """Reads the opcodes only: loading a pickle would run whatever it says."""
    with contextlib.suppress(ValueError):
        return bool(list(pickletools.genops(data)))
    return False


def _inspect(entry: Path) -> Iterator[Flaw]:
    if entry.name == "lock":
        if time.time() - entry.stat().st_mtime > _STALE_LOCK_S:
            yield Flaw(entry, "is a stale lock, for which every build waits a minute", heals=False)
        return
    info, binary = entry / "info", entry / "binary"
    if not (info.is_file() and info.stat().st_size):
        yield Flaw(info, "is missing or empty", heals=True)
        return
    with info.open("rb") as file:
        if not _is_whole_pickle(file.read(_LARGEST_INFO)):
            yield Flaw(info, "is cut off or damaged", heals=False)
    if not binary.is_file():
        yield Flaw(binary, "is missing", heals=False)
        return
    with binary.open("rb") as file:
        magic = file.read(4)
    # The format is the driver's own, so only the two common ones can be looked into.
    inspect = {b"": elf_problem, b"\x7fELF": elf_problem, BITCODE_MAGIC: bitcode_problem}.get(magic)
    if inspect and (problem := inspect(binary)):
        yield Flaw(binary, problem, heals=False)


LAYOUT = Layout("pyopencl", "XDG_CACHE_HOME", _places, _is_entry, _inspect)
