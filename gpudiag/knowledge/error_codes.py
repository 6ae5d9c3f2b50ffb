"""The vendors' errors, by name and number. A file in errors/ holds each vendor's table."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from gpudiag.knowledge import FOLDER, table
from gpudiag.knowledge.advice import Advice, Role, advice_of


@dataclass(frozen=True)
class Error:
    vendor: str  # the stem of its file in errors/
    name: str
    number: int | None
    advice: Advice
    texts: tuple[str, ...]  # messages that identify it by themselves
    short_texts: tuple[str, ...]  # messages that identify it only where the API is named too
    old_numbers: tuple[int, ...]  # before CUDA 10.1 or cuDNN 9
    same_as: str | None  # the equivalent error of another API


@functools.cache
def _read(*vendors: str) -> dict[str, Error]:
    tables = {vendor: table(f"errors/{vendor}.toml") for vendor in vendors}
    entries = {entry["name"]: entry for each in tables.values() for entry in each["error"]}
    return {
        entry["name"]: Error(
            vendor,
            entry["name"],
            entry.get("number"),
            advice_of(entries[entry.get("same_as", entry["name"])]),
            tuple(entry.get("texts", ())),
            tuple(entry.get("short_texts", ())),
            tuple(entry.get("old_numbers", ())),
            entry.get("same_as"),
        )
        for vendor, each in tables.items()
        for entry in each["error"]
    }


@functools.cache
def errors() -> dict[str, Error]:
    """Return every vendor's errors, by name."""
    return _read(*sorted(path.stem for path in (FOLDER / "errors").glob("*.toml")))


def by_number(vendors: Sequence[str], number: int) -> list[Error]:
    found = [error for error in errors().values() if error.number == number]
    return [error for vendor in dict.fromkeys(vendors) for error in found if error.vendor == vendor]


def by_old_number(vendors: Sequence[str], number: int) -> list[Error]:
    return [e for e in errors().values() if number in e.old_numbers and e.vendor in vendors]


def xid(number: int) -> Advice:
    if known := _read("xid").get(f"Xid {number}"):
        return known.advice
    action = "Look it up in NVIDIA's Xid catalog, and run `gpudiag check health`."
    means = "gpudiag does not know this Xid."
    return advice_of({"class": "other", "means": means, "action": action, "role": Role.VAGUE})
