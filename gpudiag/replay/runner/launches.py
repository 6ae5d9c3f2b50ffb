"""Running a case once: fill the buffers, launch, wait, and look."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from gpudiag.backends import breadcrumbs
from gpudiag.backends.protocol import Edge
from gpudiag.replay.case import Case, Role
from gpudiag.replay.protocol import RUNNING, OutOfBoundsWrite, Placement, Signature
from gpudiag.replay.runner import data
from gpudiag.replay.runner.compare import Results
from gpudiag.replay.runner.placing import Placed

COMPILE_S = 25  # on top of the timeout, which is for the kernel alone


class Rig(Protocol):
    signature: Signature

    def place(self, nbytes: int, placement: Placement) -> Placed: ...
    def prepare(self, case: Case, *, mirrored: bool) -> None: ...
    def launch(
        self, case: Case, values: Sequence[Any], *, mirrored: bool
    ) -> Callable[[], bool]: ...
    def is_compiling(self) -> bool: ...
    def finish(self) -> None: ...


class TimedOut(Exception):
    """The kernel is still running. Only the end of the process will stop it."""


class Launcher:
    """Keeps the buffers of the last run, as the next mostly wants the same."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.inputs: Results = {}
        self._case: Case | None = None
        self._placed: dict[int, tuple[tuple[int, Placement], Placed]] = {}
        self._canaries: dict[tuple[int, Edge], bytes] = {}

    def set_up(self, case: Case, placements: Sequence[Placement], canary: int) -> None:
        breadcrumbs.at("placing the buffers")
        if case != self._case:
            self._case, self.inputs = case, {n: data.initial(case, n) for n in case.buffers}
        for number in case.buffers:
            key = case.args[number].nbytes, placements[number] if placements else Placement()
            if number in self._placed and self._placed[number][0] != key:
                self._placed.pop(number)[1].free()
            if number not in self._placed:
                self._placed[number] = key, self.rig.place(*key)
            for edge in Edge:
                self.lay_canary(case, number, edge, canary)

    def _margin(self, case: Case, number: int, edge: Edge) -> tuple[int, int]:
        placed, arg = self._placed[number][1], case.args[number]
        length = (
            (placed.before if edge is Edge.START else placed.after) // arg.itemsize * arg.itemsize
        )
        return (-length if edge is Edge.START else arg.nbytes), length

    def lay_canary(self, case: Case, number: int, edge: Edge, kind: int) -> None:
        offset, length = self._margin(case, number, edge)
        element = data.canary(case.args[number], number, kind)
        self._canaries[number, edge] = element * (length // len(element))
        self._placed[number][1].write(offset, self._canaries[number, edge])

    def run(self, case: Case, instead: Results | None = None, *, mirrored: bool = False) -> float:
        """The seconds that the kernel took. `instead` replaces the contents of some buffers."""
        breadcrumbs.at("preparing the launch")
        self.rig.prepare(case, mirrored=mirrored)
        contents: Mapping[int, data.Array] = {**self.inputs, **(instead or {})}
        for number, array in contents.items():
            self._placed[number][1].write(0, array.tobytes())
        values = [
            self._placed[n][1].argument
            if arg.role is Role.BUFFER
            else np.dtype(arg.dtype).type(arg.low)
            for n, arg in enumerate(case.args)
        ]
        breadcrumbs.at(RUNNING)
        started = time.perf_counter()
        done = self.rig.launch(case, values, mirrored=mirrored)
        while self.rig.is_compiling() and time.perf_counter() - started < COMPILE_S:
            time.sleep((time.perf_counter() - started) / 8)
        started = time.perf_counter()
        while not done():
            if (elapsed := time.perf_counter() - started) > case.timeout:
                raise TimedOut
            time.sleep(min(0.05, elapsed / 8))
        self.rig.finish()
        took = time.perf_counter() - started
        breadcrumbs.at("reading the results")
        return took

    def results(self, case: Case) -> dict[int, data.Array]:
        return {
            n: np.frombuffer(self._placed[n][1].read(0, case.args[n].nbytes), case.args[n].dtype)
            for n in case.buffers
        }

    def strays(self, case: Case) -> Iterator[OutOfBoundsWrite]:
        for number in case.buffers:
            for edge in (Edge.END, Edge.START):
                found = self._placed[number][1].read(*self._margin(case, number, edge))
                if found != (laid := self._canaries[number, edge]):
                    (changed,) = (
                        np.frombuffer(found, np.uint8) != np.frombuffer(laid, np.uint8)
                    ).nonzero()
                    farthest = changed[-1] + 1 if edge is Edge.END else len(laid) - changed[0]
                    yield OutOfBoundsWrite(number, edge, int(farthest))
