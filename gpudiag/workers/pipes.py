"""Reading a worker's pipes in bounded memory, whatever it writes."""

import json
import re
from collections.abc import Iterator

from gpudiag.model.codec import decode
from gpudiag.model.wording import size
from gpudiag.report import excerpt
from gpudiag.workers.protocol import Answer, Breadcrumb, ErrorKind, Raised

HEAD, TAIL = 2_000, 6_000
_KEPT_HEAD, _KEPT_TAIL = HEAD + excerpt.CONTEXT, TAIL + excerpt.CONTEXT
LONGEST_LINE = 256 << 20  # a scan that names 50,000 damaged files takes about 25 MiB
# Programs probe the CUDA driver for every function, and it logs each one that it lacks.
PROBING = re.compile(rb"(?m)^.{0,200}(?:cuGetProcAddress|cudaVersion argument).*\n")


class Transcript:
    """The start and the end of stdout and stderr."""

    def __init__(self) -> None:
        self._kept = b""
        self._cut = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        if b"cuGetProcAddress" in self._kept or b"cudaVersion" in self._kept:
            self._kept = PROBING.sub(b"", self._kept)
        if (excess := len(self._kept) - _KEPT_HEAD - _KEPT_TAIL) > 0:
            self._cut += excess
            self._kept = self._kept[:_KEPT_HEAD] + self._kept[-_KEPT_TAIL:]

    def __str__(self) -> str:
        text = self._kept.decode(errors="replace")
        if len(text) > HEAD + TAIL:
            head = excerpt.head(text[:_KEPT_HEAD], HEAD)
            tail = excerpt.tail(text[-_KEPT_TAIL:], TAIL)
            left_out = self._cut + len(self._kept) - len(head.encode()) - len(tail.encode())
            text = f"{head}\n[{left_out:,} bytes left out]\n{tail}"
        return "\n".join(text.splitlines()).strip()


class Messages:
    """Parse a worker's messages. Other lines are dropped; an oversized answer is an error."""

    def __init__(self, longest: int = LONGEST_LINE) -> None:
        self._longest = longest
        self._line = bytearray()

    def add(self, data: bytes) -> Iterator[Breadcrumb | Answer]:
        *ended, rest = data.split(b"\n")
        for part in ended:
            self._keep(part)
            text, self._line = self._line, bytearray()
            if message := self._parse(text):
                yield message
        self._keep(rest)

    def _keep(self, part: bytes) -> None:
        self._line += part[: self._longest + 1 - len(self._line)]

    def _parse(self, text: bytearray) -> Breadcrumb | Answer | None:
        if len(text) > self._longest and text.startswith(b'{"value":'):
            message = f"its answer is larger than the limit of {size(self._longest)}"
            return Answer(None, Raised(ErrorKind.BUG, "", message))
        if not text.startswith(b"{"):
            return None
        try:
            fields = json.loads(text)
            return decode(Breadcrumb, fields) if "call" in fields else decode(Answer, fields)
        except (ValueError, RecursionError):
            return None
