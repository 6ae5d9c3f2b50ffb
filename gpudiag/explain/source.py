"""Read a log, in any compression and encoding, as blocks of whole UTF-8 lines."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from gpudiag.host.caches.formats import ELF_MAGIC
from gpudiag.report import colours

BLOCK = 1 << 18
MAX_LINE = 2000  # the prefilter splits a longer line at soft breaks
SOFT_BREAK = b"\r"  # ends a line without counting as one, as a progress bar's return does
_COMPRESSED: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.open,
}
_REFUSED = {
    b"PK\x03\x04": "a zip archive",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ESCAPES = re.compile(colours.ESCAPES.encode())
_MAX_COLOURS, _COLOUR_SAMPLE = 6, 2000  # escapes in a block's first bytes get a fast path
_ENCODING_SAMPLE, _UTF16_ZEROS = 400, 0.7  # in UTF-16, this share of every other byte is zero


class NotALog(Exception):
    """The input is no log. The message reads as a sentence after the file's name."""


class _Rewound(io.RawIOBase):
    """A pipe cannot seek, so what was read to tell its format is put back in front."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def read(self, size: int = -1) -> bytes:
        return self._head.read(size) or self._rest.read(size)


class LogReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.cut_short = False  # its compressed data is damaged, or ends too soon

    def _unpacked(self) -> Iterator[bytes]:
        file, head = self._file, self._file.read(BLOCK)
        for magic, what in _REFUSED.items():
            if head.startswith(magic):
                raise NotALog(f"is {what}, not a log; give its text")
        unpack = next((how for magic, how in _COMPRESSED.items() if head.startswith(magic)), None)
        if not unpack:
            yield head
            yield from iter(lambda: file.read(BLOCK), b"")
            return
        unpacked, anything = unpack(_Rewound(head, file)), False
        try:
            while data := unpacked.read1(BLOCK):
                anything = True
                yield data
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if not anything:
                raise NotALog(f"cannot be unpacked: {error}") from error
            self.cut_short = True

    def blocks(self) -> Iterator[bytes]:
        """Yield blocks without colour codes. A line longer than a block gets a soft break."""
        pending = b""
        for data in _as_utf8(self._unpacked()):
            pending += data
            if len(pending) < BLOCK:
                continue
            end = pending.rfind(b"\n") + 1 or pending.rfind(b"\r", 0, -1) + 1 or len(pending) - 1
            block, pending = _plain(pending[:end]), pending[end:]
            yield block if block.endswith((b"\n", SOFT_BREAK)) else block + SOFT_BREAK
        if pending:
            yield _plain(pending.removesuffix(b"\n") + b"\n")


def _encoding(head: bytes) -> str | None:
    """Detect UTF-16 and UTF-32. None for any ASCII-compatible encoding."""
    for mark, name in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return name
    halves = head[0:_ENCODING_SAMPLE:2], head[1:_ENCODING_SAMPLE:2]
    even, odd = (half.count(0) / max(1, len(half)) for half in halves)
    if odd > _UTF16_ZEROS > even:
        return "utf-16-le"
    return "utf-16-be" if even > _UTF16_ZEROS > odd else None


def _as_utf8(pieces: Iterable[bytes]) -> Iterator[bytes]:
    decoder = None
    for number, data in enumerate(pieces):
        if number == 0:
            if data.startswith(ELF_MAGIC):
                raise NotALog("is an ELF file; a core dump must be given unpacked, by its name")
            encoding = _encoding(data)
            decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
            data = data.removeprefix(codecs.BOM_UTF8)
        yield decoder.decode(data).encode() if decoder else data


def _plain(block: bytes) -> bytes:
    """Remove NULs, escapes and CRLFs. Testing for each first is far quicker than replacing."""
    if b"\0" in block:  # UTF-16 that a shell appended to a log in UTF-8
        block = block.replace(b"\0", b"")
    if b"\x1b" in block:
        for usual in list(dict.fromkeys(_ESCAPES.findall(block, 0, _COLOUR_SAMPLE)))[:_MAX_COLOURS]:
            block = block.replace(usual, b"")  # several times quicker than the expression
        block = _ESCAPES.sub(b"", block) if b"\x1b" in block else block
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n")
    return block
