"""The same work in many blocks, with each block's answers compared on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpudiag.backends.protocol import Argument, Context
from gpudiag.checks.compute.tally import NOT_RUN, UNKNOWN_SM, Tally, WrongAnswer
from gpudiag.checks.workloads.blocks import BlockKernel

_MOST_INPUT_BYTES = 32 << 10
_MOST_WRONG = 16
_EXTRA_LAUNCHES = 8  # to reach an SM that the scheduler has passed over
_VOTERS = 63


class Grid:
    """Launches a kernel that takes the UNIT_PARAMETERS of hardware.h."""

    def __init__(self, context: Context, sized: BlockKernel, blocks_per_sm: int) -> None:
        self._stream, self._kernel, self.lanes = context.stream, sized.kernel, sized.lanes
        self.units = context.hardware.units
        self.blocks = max(3, self.units * (2 if context.on_cpu else blocks_per_sm))
        sizes = _MOST_INPUT_BYTES, 4 * self.lanes * self.blocks, 4 * self.blocks
        self._buffers = self._inputs, self._answers, self._sms = [context.alloc(n) for n in sizes]

    def free(self) -> None:
        for buffer in self._buffers:
            buffer.free()

    def set_inputs(self, inputs: Any) -> None:
        self._stream.write(self._inputs, inputs.tobytes())

    def start(self, rounds: int, laps: int = 1, *more: Argument, shared: int = 0) -> None:
        self._stream.write(self._sms, np.full(self.blocks, NOT_RUN, np.uint32).tobytes())
        arguments = (*self._buffers, np.uint32(rounds), np.uint32(laps), *more)
        self._stream.launch(self._kernel, self.blocks, self.lanes, *arguments, shared=shared)

    def tally(self, expected: Any) -> Tally:
        """Wait, and compare each block's answers with `expected`, or if None with the majority."""
        answers = np.frombuffer(self._stream.read(self._answers), np.uint32).reshape(-1, self.lanes)
        sms = np.frombuffer(self._stream.read(self._sms), np.uint32)
        if expected is None:  # a majority's answer is the median
            voters = np.sort(answers[:_VOTERS], axis=0)
            expected = voters[len(voters) // 2]
        differs = answers != expected
        bad = np.flatnonzero(differs.any(axis=1) | (sms == NOT_RUN)).tolist()
        wrong: dict[object, WrongAnswer] = {}
        for block in bad:
            sm, lane = int(sms[block]), int(differs[block].argmax())
            example = WrongAnswer(sm, block, lane, int(expected[lane]), int(answers[block, lane]))
            wrong.setdefault((sm, block) if sm == UNKNOWN_SM else sm, example)
            if len(wrong) == _MOST_WRONG:
                break
        reached = tuple(sorted(set(sms[sms < NOT_RUN].tolist())))
        return Tally(self.units, reached, self.blocks, len(bad), tuple(wrong.values()))

    def cover(self, launches: int, launch: Callable[[], Tally]) -> Tally:
        """Launch `launches` times, or more to reach every SM; stop at the first wrong answer."""
        total = Tally(self.units)
        for number in range(launches + _EXTRA_LAUNCHES):
            if total.wrong or (number >= launches and total.complete):
                break
            total += launch()
        return total
