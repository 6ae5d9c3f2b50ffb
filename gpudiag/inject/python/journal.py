"""What the parent asks of the fence, and what a process writes back. run/event_log.py reads it."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections import Counter
from typing import Any, NoReturn

from .start import SETTINGS

CANARY = 0xA5


class EventWriter:
    def __init__(self, folder: str) -> None:
        with open(f"{folder}/{SETTINGS}", encoding="utf-8") as file:
            settings = json.load(file)
        self._folder, self._files = folder, 0
        self.names_kernels: bool = settings["names_kernels"]
        self.snapshots: bool = settings["snapshots"]
        self.at_start: bool = settings["edge"] == "start"
        self.align: int | None = settings["align"]
        self.budget: int | None = settings["budget"]
        self.cupti: list[str] = settings["cupti"]
        self.counts: Counter[str] = Counter()
        self.uses_cuda = False  # through a framework that is fenced
        self._said: set[object] = set()

    def forked(self) -> None:
        self.counts.clear()

    def write(self, event: str, **fields: Any) -> None:
        line = json.dumps({"event": event, "time": time.monotonic(), **fields})
        with contextlib.suppress(OSError), open(self._path("jsonl"), "ab") as file:
            file.write(line.encode() + b"\n")

    def _path(self, suffix: str) -> str:
        return f"{self._folder}/{os.getpid()}.{suffix}"

    def is_new(self, key: object) -> bool:
        return key not in self._said and not self._said.add(key)  # type: ignore[func-returns-value]

    def gap(self, code: str, detail: str = "") -> None:
        """Something goes unwatched."""
        if self.is_new(code):
            self.write("gap", code=code, detail=detail)

    def keep(self, data: bytes | memoryview) -> str | None:
        """The name of a file that holds it; None if there is no room."""
        self._files += 1
        try:
            with open(path := self._path(f"{self._files}.bin"), "wb") as file:
                file.write(data)
        except OSError:
            return None
        return os.path.basename(path)

    def fault(self, **fields: Any) -> None:
        self.write("fault", **fields)
        self.totals()
        with contextlib.suppress(OSError):
            open(f"{self._folder}/fault", "wb").close()

    def totals(self) -> None:
        """Written over the last, which is never longer."""
        if self.counts:
            with contextlib.suppress(OSError):
                file = os.open(self._path("totals"), os.O_WRONLY | os.O_CREAT, 0o600)
                os.write(file, json.dumps(self.counts).encode())
                os.close(file)

    def stop(self, reason: str) -> NoReturn:
        """An exception could be caught, or could not get out of a callback."""
        flush()
        with contextlib.suppress(OSError):
            os.write(2, f"gpudiag stops this process: {reason}.\n".encode())
        os._exit(1)


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, RuntimeError, AttributeError):
            stream.flush()
