"""A guarded copy of a buffer, for the length of one launch.

Whoever made the buffer, and however, the program's own goes on behaving as it did.
"""

from __future__ import annotations

import ctypes
import hashlib
import mmap
from typing import Any

from ..journal import CANARY

GUARD = 1 << 32
MARGIN = 4096
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_size_t,) * 2 + (ctypes.c_int,) * 3 + (ctypes.c_long,)
_libc.munmap.argtypes = (ctypes.c_size_t,) * 2
_libc.mprotect.argtypes = (ctypes.c_size_t,) * 2 + (ctypes.c_int,)


def _over(cl: Any, context: Any, address: int, size: int) -> Any:
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
    return cl.Buffer(context, flags, hostbuf=(ctypes.c_char * size).from_address(address))


def can_guard(cl: Any, queue: Any) -> bool:
    """A driver may work on a copy of unaligned host memory, and guard pages then guard nothing."""
    if not queue.device.type & cl.device_type.CPU:
        return False
    host = ctypes.create_string_buffer(12)
    cl.enqueue_copy(queue, _over(cl, queue.context, ctypes.addressof(host) + 4, 4), b"mark")
    return host.raw[4:8] == b"mark"


def _damage(before: bytes, after: bytes, size: int) -> int | None:
    """The offset of the written byte that is nearest to the buffer."""
    sound = bytes([CANARY])
    if rest := after.lstrip(sound):
        return size + len(after) - len(rest)
    rest = before.rstrip(sound)
    return len(rest) - 1 - len(before) if rest else None


class AgainstGuardPages:
    def __init__(self, cl: Any, queue: Any, size: int, align: int, *, at_start: bool) -> None:
        nbytes = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE + mmap.PAGESIZE
        for reach in (GUARD, 16 * mmap.PAGESIZE):  # address space may be limited, as by ulimit -v
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            if (base := _libc.mmap(0, nbytes + 2 * reach, 0, flags, -1, 0)) != -1:
                break
        start, self.span = base + reach, (base, base + nbytes + 2 * reach)
        if base == -1 or _libc.mprotect(start, nbytes, mmap.PROT_READ | mmap.PROT_WRITE):
            raise MemoryError
        self.guard = "start" if at_start else "end"
        self.address = start if at_start else start + (nbytes - size) // align * align
        end, self._size = self.address + size, size
        self._beside = (start, self.address - start), (end, start + nbytes - end)
        for address, length in self._beside:
            ctypes.memset(address, CANARY, length)
        self.buffer = _over(cl, queue.context, self.address, size)

    def digest(self) -> bytes | None:
        return hashlib.sha256((ctypes.c_char * self._size).from_address(self.address)).digest()

    def damage(self) -> int | None:
        before, after = (ctypes.string_at(address, length) for address, length in self._beside)
        return _damage(before, after, self._size)

    def free(self) -> None:
        self.buffer = None
        _libc.munmap(self.span[0], self.span[1] - self.span[0])


class BetweenCanaries:
    guard, address, span = "canary", 0, (0, 0)

    def __init__(self, cl: Any, queue: Any, size: int) -> None:
        self._cl, self._queue, self._size = cl, queue, size
        self._whole = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size + 2 * MARGIN)
        for offset in (0, MARGIN + size):
            cl.enqueue_copy(queue, self._whole, bytes([CANARY]) * MARGIN, dst_offset=offset)
        self.buffer = self._whole.get_sub_region(MARGIN, size)

    def digest(self) -> bytes | None:
        return None

    def damage(self) -> int | None:
        before, after = bytearray(MARGIN), bytearray(MARGIN)
        self._cl.enqueue_copy(self._queue, before, self._whole)
        self._cl.enqueue_copy(self._queue, after, self._whole, src_offset=MARGIN + self._size)
        return _damage(bytes(before), bytes(after), self._size)

    def free(self) -> None:
        self.buffer = self._whole = None
