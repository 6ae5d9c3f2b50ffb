"""Expand the pattern templates (`shapes`) of numbers.toml for each API."""

import functools
from dataclasses import dataclass

from gpudiag.knowledge import table
from gpudiag.knowledge.signatures import Numbering
from gpudiag.model.codec import decode

_table = functools.cache(table)


@dataclass(frozen=True)
class ApiNaming:
    vendors: tuple[str, ...]
    call: str  # a case-sensitive regex for the names of the API's functions
    success: str  # the name of status 0, such as cudaSuccess
    texts: tuple[str, ...]  # prefixes of the function names, for the prefilter
    number: str = r"[1-9]\d{0,3}"

    def numbering(self) -> Numbering:
        parts = {"<call>": rf"\b(?-i:{self.call})", "<success>": self.success}
        parts["<number>"] = rf"(?<![\w.-])({self.number})\b"
        patterns = _table("numbers.toml")["shapes"]
        for name, part in parts.items():
            patterns = [pattern.replace(name, part) for pattern in patterns]
        return Numbering(self.vendors, (), (*self.texts, self.success), tuple(patterns))


@functools.cache
def apis() -> tuple[ApiNaming, ...]:
    return decode(tuple[ApiNaming, ...], _table("numbers.toml")["api"])
