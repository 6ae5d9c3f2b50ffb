"""Layout: how the scanner finds and inspects the entries of one kind of cache."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class DamagedFile:
    path: Path
    problem: str  # words that can follow the file's name
    heals: bool  # the cache's owner notices, and builds the entry again


@dataclass(frozen=True)
class Layout:
    """An entry is the file or folder that is built, and can be removed, as a whole."""

    name: str
    places: Callable[[Mapping[str, str]], Iterator[Path]]
    is_entry: Callable[[Path], bool]
    inspect: Callable[[Path], Iterator[DamagedFile]]  # may raise OSError


def at_home(environ: Mapping[str, str], *parts: str) -> Iterator[Path]:
    if home := environ.get("HOME"):
        yield Path(home, *parts)


def in_cache_home(environ: Mapping[str, str], *parts: str) -> Iterator[Path]:
    if folder := environ.get("XDG_CACHE_HOME"):
        yield Path(folder, *parts)
    else:
        yield from at_home(environ, ".cache", *parts)
