"""The shapes of numbers.toml, spelled out for each API."""

import functools
from dataclasses import dataclass

from gpudiag.knowledge import table
from gpudiag.knowledge.signatures import Numbering
from gpudiag.model.codec import decode

_table = functools.cache(table)


@dataclass(frozen=True)
class Api:
    vendors: tuple[str, ...]
    call: str  # matches the name of any of its calls, with regard to case
    success: str  # the name of its zero
    texts: tuple[str, ...]  # how the names of its calls start
    number: str = r"[1-9]\d{0,3}"

    def numbering(self) -> Numbering:
        parts = {"<call>": rf"\b(?-i:{self.call})", "<success>": self.success}
        parts["<number>"] = rf"(?<![\w.-])({self.number})\b"
        patterns = _table("numbers.toml")["shapes"]
        for name, part in parts.items():
            patterns = [pattern.replace(name, part) for pattern in patterns]
        return Numbering(self.vendors, (), (*self.texts, self.success), tuple(patterns))


@functools.cache
def apis() -> tuple[Api, ...]:
    return decode(tuple[Api, ...], _table("numbers.toml")["api"])
