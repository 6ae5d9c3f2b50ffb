"""Writing a file whole or not at all."""

import contextlib
import os
import re
import shutil
from pathlib import Path


def _draft_for(path: Path) -> Path:
    return path.with_name(f".gpudiag-{os.urandom(6).hex()}.tmp")


def _is_special(path: Path) -> bool:
    """Whether the path is a device or pipe, like /dev/stdout, which must never be replaced."""
    if re.fullmatch(r"/dev/(std(out|err)|fd/\d+)|/proc/\w+/fd/\d+", os.path.abspath(path)):
        return True  # even if it leads to a file, that is some job's log
    return path.exists() and not path.is_file() and not path.is_dir()


def write_atomically(path: Path, data: bytes) -> None:
    if _is_special(path):
        with path.open("ab") as file:
            file.write(data)
        return
    path = Path(os.path.realpath(path))  # through a link, not over it
    draft = _draft_for(path)
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def why_unwritable(path: Path) -> str | None:
    """Return why `write_atomically` would fail, or None, without changing `path`."""
    try:
        if path.is_dir():
            return "it is a folder"
        if path.exists() and not os.access(path, os.W_OK):
            return "Permission denied"
        if not _is_special(path):
            draft = _draft_for(Path(os.path.realpath(path)))
            draft.touch(exist_ok=False)
            draft.unlink()
    except FileNotFoundError:
        return "its folder does not exist"
    except OSError as error:
        return error.strerror or str(error)
    return None
