"""Format counts, sizes and suggestions for messages."""

import difflib
from collections.abc import Iterable, Sequence


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(nbytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(nbytes) < 1024 or unit == "GiB":
            break
        nbytes /= 1024
    return f"{nbytes:,.1f}".removesuffix(".0") + f" {unit}"


def did_you_mean(typed: str, names: Iterable[str]) -> str:
    """Return " Did you mean NAME?" for the nearest name, or "" if none is near."""
    by_lower = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(typed.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean {by_lower[nearest[0]]}?" if nearest else ""


def first_of(names: Sequence[str], most: int) -> str:
    """Return "a, b and 3 more"."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def in_brackets(numbers: Iterable[int]) -> str:
    """Return "(8, 1, 1)", and "(64)" for a single number."""
    return f"({', '.join(map(str, numbers))})"
