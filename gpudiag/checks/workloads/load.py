"""A sustained load: launches sized to take LAUNCH_S on this device, each one verified."""

import math
import time
from collections.abc import Callable

from gpudiag.backends.protocol import Context
from gpudiag.checks.compute.tally import Tally
from gpudiag.checks.workloads.blocks import BlockKernel
from gpudiag.checks.workloads.grid import Grid
from gpudiag.checks.workloads.products import MOST_ROUNDS, Products

LAUNCH_S = 0.05  # much longer than verifying (1 ms), much shorter than a display watchdog
_MOST_LAPS = 512


class VerifiedLoad:
    def __init__(
        self, context: Context, kernel: BlockKernel, products: Products, blocks_per_sm: int
    ) -> None:
        self._stream, self._grid = context.stream, Grid(context, kernel, blocks_per_sm)
        self._grid.set_inputs(products.inputs)
        self._lengths = 16, 1
        for _ in range(4):  # the first launch may compile, and the clocks take time to rise
            started = time.perf_counter()
            self._grid.start(*self._lengths)
            self._stream.synchronize()
            work = math.prod(self._lengths) * min(64, LAUNCH_S / (time.perf_counter() - started))
            laps = min(math.ceil(work / MOST_ROUNDS), _MOST_LAPS)
            self._lengths = min(math.ceil(work / laps), MOST_ROUNDS), laps
        self._expected = products.answers(*self._lengths)
        self.operations = products.operations * self._grid.blocks * math.prod(self._lengths)

    def run(self, meanwhile: Callable[[], object]) -> Tally:
        self._grid.start(*self._lengths)
        meanwhile()
        return self._grid.tally(self._expected)

    def free(self) -> None:
        self._grid.free()
