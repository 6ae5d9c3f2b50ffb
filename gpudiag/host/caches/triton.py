"""Triton's cache: a folder for each kernel, with a `__grp__` file that lists the others.

Triton 3.8 builds an entry again if that list is broken, but 3.6 raises an exception, and an entry
does not say who will read it. So only what every version survives counts as healing.
"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpudiag.host.caches.formats import elf_problem
from gpudiag.host.caches.layout import DamagedFile, Layout, at_home

_HASH = re.compile(r"[0-9a-f]{32}|[0-9a-f]{64}|[A-Z2-7]{52}|[A-Za-z0-9_-]{43}")  # hex, base32, 64
_GROUP = re.compile(r"__grp__.+\.json")
_HELPER = re.compile(r"(__triton_launcher|cuda_utils|hip_utils)(\.[\w-]+)?\.so")
_UNFINISHED = re.compile(r"lock|(.+\.)?tmp\.pid_.+")
_BINARIES = (".cubin", ".hsaco")
_LARGEST_JSON = 16 << 20


def _places(environ: Mapping[str, str]) -> Iterator[Path]:
    if folder := environ.get("TRITON_CACHE_DIR"):
        yield Path(folder)
    elif home := environ.get("TRITON_HOME"):
        yield Path(home, ".triton", "cache")
    else:
        yield from at_home(environ, ".triton", "cache")


def _is_entry(path: Path) -> bool:
    """An entry is a folder named by a hash, with a `__grp__` file or only compiled helpers."""
    if not (_HASH.fullmatch(path.name) and path.is_dir()):
        return False
    files = [file for file in path.iterdir() if not _UNFINISHED.fullmatch(file.name)]
    if any(file.is_dir() for file in files):
        return False
    if any(_GROUP.fullmatch(file.name) for file in files):
        return True
    return bool(files) and all(_HELPER.fullmatch(file.name) for file in files)


def _read_json(path: Path) -> object:
    with path.open("rb") as file:
        try:
            return json.loads(file.read(_LARGEST_JSON))
        except (ValueError, RecursionError):
            return None


def _inspect(entry: Path) -> Iterator[DamagedFile]:
    files = sorted(path for path in entry.iterdir() if path.is_file())
    names = {path.name for path in files}
    for group in (path for path in files if path.name.startswith("__grp__")):
        listed = _read_json(group)
        children = listed.get("child_paths") if isinstance(listed, dict) else None
        if not isinstance(children, dict | list):
            yield DamagedFile(group, "is not valid JSON", heals=False)
            continue
        # A kernel loads from its metadata and its binary. Without the first it is compiled again.
        missing = sorted(set(map(str, children)) - names)
        if (metadata := group.name.removeprefix("__grp__")) in missing:
            yield DamagedFile(group, f"lists {metadata}, which is missing", heals=True)
        elif binaries := [name for name in missing if name.endswith(_BINARIES)]:
            yield DamagedFile(group, f"lists {binaries[0]}, which is missing", heals=False)
    for path in files:
        if path.suffix in (*_BINARIES, ".so") and (problem := elf_problem(path)):
            yield DamagedFile(path, problem, heals=False)
        is_metadata = path.suffix == ".json" and not path.name.startswith("__grp__")
        if is_metadata and _read_json(path) is None:
            yield DamagedFile(path, "is not valid JSON", heals=False)


LAYOUT = Layout("Triton", _places, _is_entry, _inspect)
