"""pyopencl's cache of binaries, used for drivers that have no cache of their own."""

import contextlib
import pickletools
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpudiag.host.caches.formats import BITCODE_MAGIC, ELF_MAGIC, bitcode_problem, elf_problem
from gpudiag.host.caches.layout import DamagedFile, Layout, in_cache_home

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
    """Check the opcodes only, because loading a pickle can run arbitrary code."""
    with contextlib.suppress(ValueError):
        return bool(list(pickletools.genops(data)))
    return False


def _inspect(entry: Path) -> Iterator[DamagedFile]:
    if entry.name == "lock":
        if time.time() - entry.stat().st_mtime > _STALE_LOCK_S:
            stale = "is a stale lock, for which every build waits a minute"
            yield DamagedFile(entry, stale, heals=False)
        return
    info, binary = entry / "info", entry / "binary"
    if not (info.is_file() and info.stat().st_size):
        yield DamagedFile(info, "is missing or empty", heals=True)
        return
    with info.open("rb") as file:
        if not _is_whole_pickle(file.read(_LARGEST_INFO)):
            yield DamagedFile(info, "is cut off or damaged", heals=False)
    if not binary.is_file():
        yield DamagedFile(binary, "is missing", heals=False)
        return
    with binary.open("rb") as file:
        magic = file.read(4)
    # The format is the driver's own, so only the two common ones can be looked into.
    inspect = {b"": elf_problem, ELF_MAGIC: elf_problem, BITCODE_MAGIC: bitcode_problem}.get(magic)
    if inspect and (problem := inspect(binary)):
        yield DamagedFile(binary, problem, heals=False)


LAYOUT = Layout("pyopencl", _places, _is_entry, _inspect)
