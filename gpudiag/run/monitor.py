"""Follow the recordings while the command runs: for a stall, and for a process that is held.

The modules that read a recording are imported only once there is one.
"""

import math
import time
from pathlib import Path
from typing import TYPE_CHECKING

from gpudiag.inject.files import NAN_FOUND
from gpudiag.recording.layout import layout
from gpudiag.run.recorder import Progress, Recordings, is_alive
from gpudiag.run.settings import RunSettings

if TYPE_CHECKING:
    from gpudiag.run.incident import Incident
    from gpudiag.run.standing import Standing

_WHILE_HOLDING_S, _USUAL_S = 0.1, 1.0
_HANG_S = 10.0  # a kernel that has run this long at a timeout is taken to hang


class RecorderMonitor:
    def __init__(self, settings: RunSettings, folder: Path) -> None:
        self._settings = settings
        self.recordings = Recordings(folder)
        self.failure: Incident | None = None  # of a process that was held, so with its data
        self.hang: Incident | None = None
        self.standings: list[Standing] | None = None  # as the command was stopped
        self._output_bytes, self._moved_at = 0, time.monotonic()

    @property
    def interval(self) -> float:
        """Seconds between calls of `poll`."""
        if self._settings.reads_back:
            return _WHILE_HOLDING_S
        return max(_WHILE_HOLDING_S, min(_USUAL_S, self._limit / 10))

    @property
    def _limit(self) -> float:
        return min(self._settings.stall or math.inf, self._settings.timeout or math.inf)

    def poll(self, output_bytes: int) -> bool:
        """Return whether the command has stalled."""
        self.recordings.refresh()
        self._release_the_held()
        has_moved = self._limit < math.inf and self.recordings.have_moved()
        if has_moved or output_bytes != self._output_bytes:
            self._output_bytes, self._moved_at = output_bytes, time.monotonic()
        return time.monotonic() - self._moved_at >= (self._settings.stall or math.inf)

    def _release_the_held(self) -> None:
        for recording in self.recordings.failed:
            if recording.header.is_held and not recording.header.is_released:
                from gpudiag.run import incident

                if not self.failure and recording is self.recordings.first_failed:
                    self.failure = incident.of_a_failure(recording, read=True)
                recording.header.is_released, self._moved_at = True, time.monotonic()

    def before_stopping(self) -> None:
        self.recordings.refresh()
        self.recordings.have_moved()
        self.standings = self._observe()
        if self.recordings.first_failed or not self.standings:
            return
        from gpudiag.run import incident

        at_least, read = min(_HANG_S, self._limit / 3), bool(self._settings.capture)
        # The kernel that has run longest may be what the others wait for.
        for each in sorted(self.standings, key=lambda each: -each.seconds):
            if each.is_alive and not self.hang:
                progress = self.recordings.progress[each.recording]
                self.hang = incident.of_a_hang(each.recording, progress, at_least, read=read)

    def finish(self) -> None:
        self.recordings.refresh()
        for recording in self.recordings.all:  # a process in the background may fail yet
            recording.header.is_released = True

    @property
    def has_a_fault(self) -> bool:
        """Whether CUDA reported a fault, which a program may ignore."""
        failures = (each.header.failure for each in self.recordings.failed)
        return any(each.error and each.api == layout().API_CUDA for each in failures)

    @property
    def has_seen_enough(self) -> bool:
        """Whether a kernel has faulted under the fence, or gpudiag has ended a process."""
        if self._settings.nan and any(self.recordings.folder.glob(f"*.{NAN_FOUND}")):
            return True
        if not (self._settings.examines_launches and self.recordings.all):
            return False
        from gpudiag.recording import fence

        if self._settings.nan:
            return any(map(fence.evidence, self.recordings.all))
        return self.has_a_fault or any(map(fence.has_a_fault, self.recordings.all))

    def last_standings(self) -> list["Standing"]:
        return self._observe() if self.standings is None else self.standings

    def _observe(self) -> list["Standing"]:
        if not self.recordings.all:
            return []
        from gpudiag.run import standing

        progress = self.recordings.progress
        return [
            standing.observe(each, progress.get(each, Progress()), is_alive=is_alive(each))
            for each in self.recordings.all
        ]
