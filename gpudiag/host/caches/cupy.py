"""CuPy's kernel cache: each file starts with the checksum of the rest, which CuPy verifies."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpudiag.host.caches.formats import ELF_MAGIC
from gpudiag.host.caches.layout import DamagedFile, Layout, at_home

_NAME = re.compile(r"([0-9a-f]{40}|[0-9a-f]{32})(_2)?\.(cubin|ltoir|hsaco)")
_MD5_DIGITS, _SHA1_DIGITS = 32, 40


def _places(environ: Mapping[str, str]) -> Iterator[Path]:
    if folder := environ.get("CUPY_CACHE_DIR"):
        yield Path(folder)
    else:
        yield from at_home(environ, ".cupy", "kernel_cache")


def _is_entry(path: Path) -> bool:
    if not (_NAME.fullmatch(path.name) and path.is_file()):
        return False
    with path.open("rb") as file:
        start = file.read(_MD5_DIGITS)
    # Other programs name files by their hashes too. CuPy's begin with a checksum, or with the
    # zeros of a lost write; in CuPy's own folder, anything but a plain cubin counts as an entry.
    if path.parent.name == "kernel_cache":
        return not start.startswith(ELF_MAGIC)
    return bool(re.fullmatch(rb"[0-9a-f\0]*", start))


def _inspect(entry: Path) -> Iterator[DamagedFile]:
    digits = len(re.split("[_.]", entry.name)[0])  # the name is a hash of the same kind
    with entry.open("rb") as file:
        recorded = file.read(digits)
        algorithm = "sha1" if digits == _SHA1_DIGITS else "md5"
        digest = hashlib.new(algorithm, file.read(), usedforsecurity=False)
    if recorded != digest.hexdigest().encode():
        problem = "does not match its checksum" if recorded else "is empty"
        yield DamagedFile(entry, problem, heals=True)


LAYOUT = Layout("CuPy", _places, _is_entry, _inspect)
