"""The machine's file tree. GPUDIAG_SYSROOT puts another in its place, as tests do."""

import errno
import os
from collections.abc import Mapping
from pathlib import Path


class Tree:
    """Read files by their absolute paths on the machine. Unreadable files count as missing."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._root = Path(environ.get("GPUDIAG_SYSROOT") or "/")

    def path(self, name: str) -> Path:
        return self._root / name.lstrip("/")

    def exists(self, name: str) -> bool:
        return os.path.exists(self.path(name))

    def data(self, name: str, most: int = 1 << 20) -> bytes:
        try:
            with self.path(name).open("rb", buffering=0) as file:
                return file.read(most)
        except OSError:
            return b""

    def text(self, name: str) -> str:
        return self.data(name).decode(errors="replace").strip()

    def link(self, name: str) -> str | None:
        """The last part of what a link points to."""
        try:
            return self.path(name).readlink().name
        except OSError:
            return None

    def glob(self, pattern: str) -> list[str]:
        try:
            found = sorted(self._root.glob(pattern.lstrip("/")))
        except OSError:
            return []
        return [f"/{path.relative_to(self._root)}" for path in found]

    def why_closed(self, name: str) -> str | None:
        """The errno's name if the file cannot be opened for reading and writing."""
        try:
            os.close(os.open(self.path(name), os.O_RDWR | os.O_NONBLOCK))
        except OSError as error:
            return errno.errorcode.get(error.errno or 0, "EIO")
        return None
