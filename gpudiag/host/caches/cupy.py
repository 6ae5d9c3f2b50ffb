"""CuPy's kernel cache: each file starts with the checksum of the rest, which CuPy verifies."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpudiag.host.caches.layout import Flaw, Layout, at_home

_NAME = re.compile(r"([0-9a-f]{40}|[0-9a-f]{32})(_2)?\.(cubin|ltoir|hsaco)")
_SHORTEST_CHECKSUM = 32


def _places(environ: Mapping[str, str]) -> Iterator[Path]:
    if folder := environ.get("CUPY_CACHE_DIR"):
        yield Path(folder)
    else:
        yield from at_home(environ, ".cupy", "kernel_cache")


def _is_entry(path: Path) -> bool:
    if not (_NAME.fullmatch(path.name) and path.is_file()):
        return False
    with path.open("rb") as file:
        start = file.read(_SHORTEST_CHECKSUM)
    # Other programs name files by their hashes too. CuPy's begin with a checksum, or with the
    # zeros of a lost write; only in its own folder is anything but a plain cubin taken for one.
    if path.parent.name == "kernel_cache":
        return not start.startswith(b"\x7fELF")
    return bool(re.fullmatch(rb"[0-9a-f\0]*", start))


def _inspect(entry: Path) -> Iterator[Flaw]:
    digits = len(re.split("[_.]", entry.name)[0])  # the name is a hash of the same kind
    with entry.open("rb") as file:
        recorded = file.read(digits)
        digest = hashlib.new("sha1" if digits == 40 else "md5", file.read(), usedforsecurity=False)
    if recorded != digest.hexdigest().encode():
        yield Flaw(entry, "does not match its checksum" if recorded else "is empty", heals=True)


LAYOUT = Layout("CuPy", "CUPY_CACHE_DIR", _places, _is_entry, _inspect)
