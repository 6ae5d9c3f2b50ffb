"""The OpenCL drivers (ICDs) that pyopencl's loader would try."""

import importlib.util
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpudiag.host.tree import Tree


@dataclass(frozen=True)
class Icd:
    named_by: str  # a file, or a variable
    library: str  # a path, or a name for the dynamic loader


def _embedded() -> Path | None:
    spec = importlib.util.find_spec("pyopencl")  # finds it without importing it
    return Path(spec.origin).parent / ".libs" if spec and spec.origin else None


def _library(name: str) -> str:
    beside = folder / name if (folder := _embedded()) and name else None
    return str(beside) if beside and os.path.isfile(beside) else name


def _read(file: Path) -> Icd:
    try:
        with file.open("rb") as opened:
            # The loader drops a final newline, and nothing else.
            name = os.fsdecode(opened.read(4096)).removesuffix("\n").replace("\0", "")
    except OSError:
        name = ""
    return Icd(str(file), _library(name))


def _in_folder(folder: Path | None) -> Iterator[Icd]:
    if folder and os.access(folder, os.R_OK):
        yield from (_read(file) for file in sorted(folder.glob("*.icd")) if not file.is_fifo())


def registered(environ: Mapping[str, str]) -> list[Icd]:
    names = filter(None, environ.get("OCL_ICD_FILENAMES", "").split(":"))
    icds = [Icd("OCL_ICD_FILENAMES", _library(name)) for name in names]
    vendors = environ.get("OPENCL_VENDOR_PATH") or Tree(environ).path("/etc/OpenCL/vendors")
    chosen = environ.get("OCL_ICD_VENDORS") or str(vendors)
    if os.path.isdir(chosen) or chosen == str(vendors):
        return [*icds, *_in_folder(Path(chosen)), *_in_folder(_embedded())]
    if chosen.endswith(".icd"):
        in_vendors = Path(vendors, chosen)
        return [*icds, _read(in_vendors if os.path.exists(in_vendors) else Path(chosen))]
    return [*icds, Icd("OCL_ICD_VENDORS", _library(chosen))]


def load_only(library: str) -> None:
    """Make the loader use only this driver. Call it before the process first uses OpenCL."""
    os.environ.pop("OCL_ICD_FILENAMES", None)
    os.environ["OCL_ICD_VENDORS"] = library
