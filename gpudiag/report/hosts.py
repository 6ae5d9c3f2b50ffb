"""The names of other machines that a program's output or command line gives away."""

import re
from collections.abc import Iterable, Iterator

_NAME = r"([A-Za-z][\w-]*)"
# Where NCCL, torchrun, Slurm and Open MPI print a host's name, and options that take one.
_PLACES = (
    ("NCCL", rf"{_NAME}(?:\.[\w.-]+)?:\d+:\d+ \[\d+\] (?:\S+ )?NCCL"),
    ("host", rf"(?i)\bhost(?:name)? +: {_NAME}"),
    ("srun", rf"srun: error: {_NAME}: task"),
    ("CANCELLED", rf" ON {_NAME} CANCELLED"),
    ("] ", rf"\[{_NAME}(?:\.[\w.-]+)?:\d{{3,}}\] "),
    ("://", rf"\b(?:tcp|c10d|etcd|ray|grpc)://{_NAME}"),
    (
        "",
        r"(?i)(?:master[-_]addr|rdzv[-_]endpoint|main_process_ip|nodelist|submit_host)"
        rf"""[=:"', ]{{1,4}}{_NAME}(?![\w\[-])""",
    ),
)


def named_in(text: str) -> Iterator[str]:
    for hint, pattern in _PLACES:
        if hint in text:
            yield from (name for name in re.findall(pattern, text) if name.lower() != "none")


def siblings(names: Iterable[str]) -> str:
    """A pattern for the names of a series: for gpu-a017, gpu-a018 and Slurm's gpu-a[001-064]."""
    patterns = set()
    for name in names:
        # h100 and gpu0 are too like the names of models and devices to stand for a series.
        if len(name) >= 5 and (numbered := re.fullmatch(r"([a-z].*?)(\d+)", name.lower())):
            stem = re.sub(r"\d", r"\\d", re.escape(numbered[1]))
            patterns.add(rf"{stem}(?:\d{{{min(len(numbered[2]), 2)},}}|\d*\[[\d,-]+\])")
    return "|".join(sorted(patterns)) or "(?!)"
