"""Kernel sources, kept as package data.

A `.cl` file serves both backends: `opencl_on_cuda.cu` lets NVRTC compile it.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Source:
    name: str
    text: str

    @property
    def is_ptx(self) -> bool:
        return self.name.endswith(".ptx")

    def edited(self, old: str, new: str) -> "Source":
        if self.text.count(old) != 1:
            raise ValueError(f"{self.name} must hold {old!r} exactly once")
        return replace(self, text=self.text.replace(old, new))


def read(name: str) -> Source:
    """Read a kernel and inline its `#include "FILE"` lines, as compilers get no include path."""
    text = (FOLDER / name).read_text(encoding="utf-8")
    return Source(name, re.sub(r'(?m)^#include "(.*)"$', lambda line: read(line[1]).text, text))
