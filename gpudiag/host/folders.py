"""Where gpudiag may keep files of its own."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import platformdirs

SCRATCH_BYTES = 32 << 20


class NoScratch(Exception):
    """No temporary folder is usable for the workers' files."""


def own_cache(environ: Mapping[str, str]) -> Path | None:
    """Where compiled kernels are kept between runs. A missing HOME is never created."""
    if "GPUDIAG_CACHE_DIR" in environ:
        return Path(chosen).absolute() if (chosen := environ["GPUDIAG_CACHE_DIR"]) else None
    if environ.get("XDG_CACHE_HOME") or os.path.isdir(environ.get("HOME", "")):
        return platformdirs.user_cache_path("gpudiag")
    return None


def make_scratch(environ: Mapping[str, str]) -> Path:
    """A new private folder. PoCL aborts if it cannot write its kernels there, or execute them."""
    places = [environ.get("TMPDIR", ""), "/tmp", "/var/tmp", "/dev/shm", environ.get("HOME", "")]
    usable = []
    for place in filter(os.path.isdir, places):
        disk = os.statvfs(place)
        if disk.f_bavail * disk.f_frsize >= SCRATCH_BYTES or not disk.f_blocks:
            usable.append((bool(disk.f_flag & os.ST_NOEXEC), place))
    for _noexec, place in sorted(usable, key=lambda entry: entry[0]):
        try:
            return Path(tempfile.mkdtemp(prefix="gpudiag-", dir=place)).absolute()
        except OSError:
            continue
    raise NoScratch(
        f"No temporary folder is writable with {SCRATCH_BYTES >> 20} MiB free. Set TMPDIR to one."
    )
