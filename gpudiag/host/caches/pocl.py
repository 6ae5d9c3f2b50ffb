"""PoCL's kernel cache: XX/HASH/program.bc, with KERNEL/SIZE/KERNEL.so beside it. It never heals."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpudiag.host.caches.formats import bitcode_problem, elf_problem
from gpudiag.host.caches.layout import DamagedFile, Layout, in_cache_home

PROGRAM = "program.bc"
_TRIPLE = re.compile(rb"(?:x86_64|aarch64|nvptx64|spirv?64|amdgcn)-[a-z]+-[a-z]+")
_VERSION = re.compile(rb"\d\d\.\d+\.\d+\w{0,40}?(?:x86_64|aarch64)-")
_IDENTIFICATION = 32  # bytes: the block that names the LLVM which wrote the file


def _places(environ: Mapping[str, str]) -> Iterator[Path]:
    if folder := environ.get("POCL_CACHE_DIR"):
        yield Path(folder)
    elif environ.get("HOME") or environ.get("XDG_CACHE_HOME"):
        yield from in_cache_home(environ, "pocl", "kcache")
    else:
        yield Path("/tmp/pocl/kcache")


def _is_entry(path: Path) -> bool:
    return bool(re.fullmatch("[A-P]{37,38}", path.name)) and path.is_dir()


def _inspect(entry: Path) -> Iterator[DamagedFile]:
    program = entry / PROGRAM
    if program.is_file() and (problem := bitcode_problem(program)):
        yield DamagedFile(program, problem, heals=False)
    for library in entry.glob("*/*/*.so"):
        if library.is_file() and (problem := elf_problem(library)):
            yield DamagedFile(library, problem, heals=False)


def has_run_kernels(entry: Path) -> bool:
    return any(entry.glob("*/*/*.so"))


def same_compiler(bitcode: bytes, ours: bytes) -> bool:
    """Whether both have one LLVM version and target. If not, a failed load proves no damage."""
    triples, own = set(_TRIPLE.findall(bitcode)), set(_TRIPLE.findall(ours))
    same_target = not triples or bool(triples & own)
    # The version stands at the start and again at the end, and damage seldom hits both.
    same_start = bitcode[:_IDENTIFICATION] == ours[:_IDENTIFICATION]
    version = _VERSION.search(ours)
    return same_target and (same_start or bool(version and version[0] in bitcode))


LAYOUT = Layout("PoCL", _places, _is_entry, _inspect)
