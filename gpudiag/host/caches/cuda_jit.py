"""The CUDA driver's JIT cache: an `index`, and files X/Y/HASH. The driver heals it."""

import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpudiag.host.caches.layout import DamagedFile, Layout, at_home

# As driver 580 writes it: a version, the lengths of the key and the value that follow, a checksum.
_HEADER, _VERSION = struct.Struct("<IQQ8x"), 0x41


def _places(environ: Mapping[str, str]) -> Iterator[Path]:
    if folder := environ.get("CUDA_CACHE_PATH"):
        yield Path(folder)
    else:
        yield from at_home(environ, ".nv", "ComputeCache")


def _is_entry(path: Path) -> bool:
    named = re.fullmatch("[0-9a-f]/[0-9a-f]/[0-9a-f]{8,16}", "/".join(path.parts[-3:]))
    return bool(named) and path.is_file() and (path.parents[2] / "index").exists()


def _inspect(entry: Path) -> Iterator[DamagedFile]:
    with entry.open("rb") as file:
        length, start = entry.stat().st_size, file.read(_HEADER.size)
    if len(start) < _HEADER.size:
        problem = f"is cut off after {length} bytes" if length else "is empty"
        yield DamagedFile(entry, problem, heals=True)
        return
    version, key, value = _HEADER.unpack(start)
    if version == _VERSION and length < (needed := _HEADER.size + key + value):
        yield DamagedFile(entry, f"is cut off: it has {length:,} of {needed:,} bytes", heals=True)


LAYOUT = Layout("CUDA JIT", _places, _is_entry, _inspect)
