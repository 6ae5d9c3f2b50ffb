"""Add detail from a log's numbers. Each reader gets the text in lower case, without white space."""

import re
from collections.abc import Callable, Sequence

from gpudiag.explain.figures import launch, memory, versions
from gpudiag.explain.figures.blas import parameter
from gpudiag.explain.figures.detail import Detail

_READERS: dict[str, tuple[Callable[[str], Detail | None], ...]] = {
    "launch-config": (launch.shared_memory, launch.sizes),
    "out-of-memory": (memory.pytorch, memory.request),
    "arch-mismatch": (versions.architecture, versions.amd_architecture),
    "build-failure": (versions.unknown_target,),
    "driver-too-old": (versions.old_driver,),
    "blas-argument": (parameter,),
}


def analyse(failure_class: str, contexts: Sequence[str]) -> Detail | None:
    # Two numbers must not run together.
    separated = (re.sub(r"(?<=\d)\s+(?=\d)", ";", each.lower()) for each in contexts)
    texts = [re.sub(r"\s+", "", each) for each in separated]
    attempts = (reader(text) for reader in _READERS.get(failure_class, ()) for text in texts)
    return next(filter(None, attempts), None)
