"""Work of a chosen length, whose answer shows that all of it ran, and in order."""

import random
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from gpudiag.backends import breadcrumbs
from gpudiag.backends.protocol import Context, Stream

LANES = 32
MULTIPLIER = 1_664_525
MOST_STEPS = 1 << 28  # about a second on a GPU, should the clock mislead `steps_for`
LONG_LOOP = 1 << 17
_WORD = 1 << 32


def jump(steps: int, increment: int) -> tuple[int, int]:
    """The multiplier and increment of one step that does the work of `steps`."""
    power = pow(MULTIPLIER, steps, _WORD * (MULTIPLIER - 1))
    return power % _WORD, (power - 1) // (MULTIPLIER - 1) * increment % _WORD


def _after(state: Any, steps: int, increment: int) -> Any:
    multiplier, offset = jump(steps, increment)
    return state * np.uint32(multiplier) + np.uint32(offset)


class Chain:
    def __init__(self, context: Context, rng: random.Random) -> None:
        self._context, self._rng = context, rng
        self._kernel = context.load("chain.cl").kernel("advance")
        self._expected = np.frombuffer(rng.randbytes(4 * LANES), np.uint32)
        self._longest_loop = MOST_STEPS
        self._state = context.alloc(self._expected.nbytes)
        context.stream.write(self._state, self._expected.tobytes())

    def advance(self, stream: Stream, steps: int) -> None:
        """Launch without waiting. Each launch has its own increment, so their order matters."""
        steps, increment = min(steps, MOST_STEPS), self._rng.getrandbits(32) | 1
        for done in range(0, steps, self._longest_loop):
            self._launch(stream, min(steps - done, self._longest_loop), increment)
        self._expected = _after(self._expected, steps, increment)

    def _launch(self, stream: Stream, steps: int, increment: int) -> None:
        arguments = map(np.uint32, (steps, MULTIPLIER, increment))
        stream.launch(self._kernel, 1, LANES, self._state, *arguments)

    def count_iterations(self) -> int | None:
        """How many of LONG_LOOP iterations the device runs; None if its result fits no number.

        Where it cuts loops short, as llvmpipe does, later work is split into shorter launches.
        """
        stream, increment, before = self._context.stream, 1, self._expected
        self._launch(stream, LONG_LOOP, increment)
        found = np.frombuffer(stream.read(self._state), np.uint32)
        self._expected = _after(before, LONG_LOOP, increment)
        if np.array_equal(found, self._expected):
            return LONG_LOOP
        value, first = int(before[0]), int(found[0])
        for count in range(1, LONG_LOOP):
            value = (value * MULTIPLIER + increment) % _WORD
            if value == first and np.array_equal(found, _after(before, count, increment)):
                self._expected, self._longest_loop = found, count
                return count
        return None

    def is_right(self, stream: Stream) -> bool:
        return stream.read(self._state) == self._expected.tobytes()

    def steps_for(self, seconds: float) -> int:
        """Return the steps that take about `seconds`; fewer on a busy GPU, as waiting is timed."""
        stream, steps = self._context.stream, 1 << 16
        # On a loaded CPU, the wall clock would mostly measure the wait for a core.
        clock = time.process_time if self._context.on_cpu else time.perf_counter
        self.count_iterations()  # and the first launch may compile
        while True:
            started = clock()
            self.advance(stream, steps)
            stream.synchronize()
            took = clock() - started
            if took >= 0.003 or steps == MOST_STEPS:
                return max(1, min(MOST_STEPS, int(steps * seconds / took)))
            steps = min(MOST_STEPS, int(steps * 0.004 / max(took, 0.00025)))


def works(context: Context, rng: random.Random) -> bool:
    """Verify a context with the least work: load, allocate, copy in, launch and copy out."""
    chain = Chain(context, rng)
    chain.advance(context.stream, 1000)
    return chain.is_right(context.stream)


def poll(done: Callable[[], bool], timeout: float = float("inf")) -> bool:
    """Poll `done`; False on timeout. No breadcrumbs are sent, so endless polling is a hang."""
    limit = time.monotonic() + timeout
    if done():  # leaves the name of the call
        return True
    with breadcrumbs.quietly():
        while time.monotonic() < limit:
            time.sleep(0.0005)
            if done():
                return True
    return False
