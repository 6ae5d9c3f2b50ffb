"""Memory under test, in pieces, and the kernels of memory.cl that pass over it."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from gpudiag.backends.errors import Unavailable
from gpudiag.backends.protocol import Argument, Buffer, Context, Stream
from gpudiag.checks.memory.allowance import CACHES_IN_A_REGION, MIB
from gpudiag.checks.memory.errors import LOGGED, Errors, WrongWord
from gpudiag.checks.memory.plan import ONES, Pattern, PatternKind
from gpudiag.checks.workloads.blocks import kernel_of

_LANE_BYTES = 16  # one vector, as in memory.cl
# One launch covers a piece: a few milliseconds on a GPU, far from a display watchdog's seconds.
_LARGEST_PIECE = 2048 * MIB


@contextlib.contextmanager
def allocated(
    context: Context, nbytes: int, largest: int = _LARGEST_PIECE, *, spare: int = 0
) -> Iterator[list[Buffer]]:
    """Allocate `nbytes` in pieces of whole MiB. If memory runs out, give `spare` bytes back."""
    pieces: list[Buffer] = []
    largest = min(largest, context.hardware.largest_buffer)
    while size := min(nbytes, largest) // MIB * MIB:
        try:
            pieces.append(context.alloc(size))
            nbytes -= size
        except Unavailable:
            if size == MIB and not pieces:
                raise
            largest = size // 2
    while nbytes >= MIB and spare > 0 and pieces[1:]:
        spare -= pieces[-1].nbytes
        pieces.pop().free()
    try:
        yield pieces
    finally:
        for piece in pieces:
            piece.free()


class ErrorLog:
    """A device buffer in which kernels record wrong words."""

    def __init__(self, context: Context, stream: Stream) -> None:
        self.buffer, self._stream = context.alloc(16 * (1 + LOGGED)), stream
        self._clear()

    def _clear(self) -> None:
        self._stream.write(self.buffer, bytes(self.buffer.nbytes))

    def take(self) -> Errors:
        """Wait for the stream, then return the errors and clear the log."""
        data = self._stream.read(self.buffer)
        header, *records = np.frombuffer(data, np.uint32).reshape(-1, 4).tolist()
        if not (count := header[0]):
            return Errors()
        self._clear()
        words = (WrongWord(4 * (high << 32 | low), *rest) for low, high, *rest in records[:count])
        return Errors(count, tuple(sorted(words, key=lambda word: word.address)))


class Region:
    """Memory under test. Its methods only enqueue work, except `word`, `verify` and `log.take`."""

    def __init__(
        self, context: Context, pieces: Sequence[Buffer], stream: Stream | None = None
    ) -> None:
        names = ("sweep", "disturb", "exchange", "touch", "patch")
        self._kernels = {name: kernel_of(context, "memory.cl", name) for name in names}
        self._stream, self._cache_bytes = stream or context.stream, context.hardware.cache_bytes
        *starts, self.nbytes = itertools.accumulate((p.nbytes for p in pieces), initial=0)
        self._pieces = list(zip(starts, pieces, strict=True))
        self._word = context.alloc(4)
        self.log = ErrorLog(context, self._stream)
        self.holds = Pattern()
        self.traffic = 0  # bytes read plus bytes written

    @property
    def outgrows_the_cache(self) -> bool:
        return self.nbytes >= CACHES_IN_A_REGION * self._cache_bytes

    def _launch(self, name: str, nbytes: int, *args: Argument) -> None:
        sized = self._kernels[name]
        self._stream.launch(sized.kernel, nbytes // (sized.lanes * _LANE_BYTES), sized.lanes, *args)

    def sweep(self, new: Pattern, *, descending: bool = False) -> None:
        """Verify the current pattern and write `new`. A pattern of NOTHING skips that half."""
        old = self.holds
        both = [np.uint32(n) for each in (old, new) for n in (each.kind, each.mask, each.key)]
        for start, piece in reversed(self._pieces) if descending else self._pieces:
            place = piece, np.uint64(start // 16), np.uint32(descending)
            self._launch("sweep", piece.nbytes, *place, self.log.buffer, *both)
        self.traffic += self.nbytes * sum(
            each.kind is not PatternKind.NOTHING for each in (old, new)
        )
        self.holds = old if new.kind is PatternKind.NOTHING else new

    def fill(self, new: Pattern, *, descending: bool = False) -> None:
        self.holds = Pattern()
        self.sweep(new, descending=descending)

    def expect(self, pattern: Pattern) -> None:
        """Expect a copy to deliver `pattern`. Write its inverse now, so that a lost copy shows."""
        self.fill(~pattern)
        self.holds = pattern

    def verify(self) -> Errors:
        self.sweep(Pattern())
        return self.log.take()

    def disturb(self) -> None:
        spared = np.uint32(self.holds.mask), np.uint32(self.holds.key)
        for start, piece in self._pieces:
            self._launch("disturb", piece.nbytes, piece, np.uint64(start // 16), *spared)
        self.traffic += self.nbytes

    def exchange(self) -> None:
        for _, piece in self._pieces:
            self._launch("exchange", piece.nbytes // 2, piece)
        self.traffic += 2 * self.nbytes

    def evict(self, *, low_half: bool) -> None:
        """Push one half out of the cache, by reading twice the cache's size at the other end."""
        block_bytes = self._kernels["touch"].lanes * _LANE_BYTES
        span = min(2 * self._cache_bytes, self.nbytes // 2) // block_bytes * block_bytes
        low, high = (self.nbytes - span, self.nbytes) if low_half else (0, span)
        for start, piece in self._pieces:
            first, end = max(low - start, 0), min(high - start, piece.nbytes)
            if first < end:
                first_block = np.uint32(first // block_bytes)
                self._launch("touch", end - first, piece, first_block, self.log.buffer)

    def word(self, address: int, *, keep: int = ONES, flip: int = 0) -> int:
        """Return the word at `address`, then AND it with `keep` and XOR it with `flip`."""
        start, piece = next(each for each in reversed(self._pieces) if each[0] <= address)
        arguments = map(np.uint32, ((address - start) // 4, keep, flip))
        self._stream.launch(self._kernels["patch"].kernel, 1, 1, piece, *arguments, self._word)
        return int(np.frombuffer(self._stream.read(self._word), np.uint32)[0])
