"""Data to the device and back, each way verified by the side that receives it."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np

from gpudiag.backends.protocol import Buffer, Context, Pinned, Stream
from gpudiag.checks.memory.errors import Errors
from gpudiag.checks.memory.march import FaultHook
from gpudiag.checks.memory.plan import Pattern
from gpudiag.checks.workloads.patterns import differences, random_words
from gpudiag.checks.workloads.region import Region


class RoundTrip:
    def __init__(
        self, context: Context, buffer: Buffer, pinned: Pinned, rng: random.Random, stream: Stream
    ) -> None:
        self.stream, self._buffer, self._pinned = stream, buffer, pinned
        self._pattern = Pattern.random(rng)
        self._words = random_words(self._pattern.key, buffer.nbytes)
        self._on_host: Pattern | None = None  # the pattern or its inverse, if that is known
        self.region, self.host = (
            Region(context, [buffer], stream),
            np.frombuffer(pinned.view, np.uint32),
        )

    def upload(self) -> None:
        self.stream.upload(self._buffer, self._pinned)

    def download(self) -> None:
        self.stream.download(self._pinned, self._buffer)

    def _known_on_host(self) -> Pattern:
        if not self._on_host:
            self.host[:], self._on_host = self._words, self._pattern
        return self._on_host

    def prepare_upload(self) -> None:
        self.region.expect(self._known_on_host())

    def prepare_download(self) -> None:
        """Each download must change every bit on the host, so that a lost one shows."""
        self.region.fill(~self._known_on_host())
        self._on_host = None

    def errors_on_the_host(self) -> Errors:
        self.stream.synchronize()
        sent = self.region.holds
        errors = differences(self._words, self.host, inverted=sent != self._pattern)
        self._on_host = None if errors else sent
        return errors

    def verified_upload(self, fault_hook: FaultHook = lambda: None) -> Errors:
        self.prepare_upload()
        fault_hook()
        self.upload()
        return self.region.verify()

    def verified_download(self, fault_hook: FaultHook = lambda: None) -> Errors:
        self.prepare_download()
        fault_hook()
        self.download()
        return self.errors_on_the_host()

    def flip_on_the_host(self, address: int, *, flip: int) -> None:
        self.host[address // 4] ^= np.uint32(flip)
        self._on_host = None


@contextlib.contextmanager
def round_trip(
    context: Context, nbytes: int, rng: random.Random, stream: Stream | None = None
) -> Iterator[RoundTrip]:
    buffer, pinned = context.alloc(nbytes), context.alloc_pinned(nbytes)
    yield RoundTrip(context, buffer, pinned, rng, stream or context.stream)
    buffer.free()
    pinned.free()
