"""Diagnose the fault in a CUDA core dump."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpudiag.explain.diagnosis import Diagnosis, of_advice
from gpudiag.host.caches.formats import ELF_MAGIC
from gpudiag.host.symbols import demangled

if TYPE_CHECKING:
    from gpudiag.coredump.reader import KernelFault


def is_an_elf_file(path: Path) -> bool:
    """A pipe is left unread, for the reader of logs."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(ELF_MAGIC)) == ELF_MAGIC


def of_a_fault(fault: "KernelFault") -> Diagnosis:
    from gpudiag.coredump import wording

    diagnosis = of_advice(wording.advice(fault), wording.error_name(fault))
    kernel = demangled(fault.kernel) if fault.kernel else None
    return replace(diagnosis, kernel=kernel, source=wording.source(fault))


def of_a_file(name: str) -> Diagnosis | None:
    """Return None if the GPU had not faulted. Raises BadDump and OSError."""
    from gpudiag.coredump import reader  # pyelftools would slow the start for every log

    fault = reader.read(Path(name))
    return replace(of_a_fault(fault), file=name) if fault else None
