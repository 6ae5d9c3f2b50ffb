"""Processes that `--fence` or `--nan` could not watch. With one of them, neither can pass."""

from gpudiag.inject.files import NESTED
from gpudiag.model.result import Blame, Finding
from gpudiag.run.coverage import some_of
from gpudiag.run.recorded import RecordedRun


def findings(run: RecordedRun, option: str, otherwise: str = "") -> list[Finding]:
    """`otherwise` is the advice for a program that cannot load the recorder."""
    ran, recordings, found = run.ran, run.monitor.recordings, []

    def add(code: str, message: str, action: str) -> None:
        found.append(Finding(f"unwatched-{code}", Blame.UNKNOWN, message, action))

    if names := ran.loaded.without_recorder:
        add(
            "not-python",  # the code is older than the fence for other languages
            f"{some_of(names)} used a GPU driver without the recorder, which {option} needs.",
            f"Keep LD_PRELOAD and GPUDIAG_WATCH in that program's environment. {otherwise}".strip(),
        )
    if (recordings.folder / NESTED).exists():
        add(
            "nested",
            "The command ran another `gpudiag run`, whose processes this one could not watch.",
            f"Give {option} to the inner one.",
        )
    if names := ran.left_running:
        add(
            "left-running",
            f"The command left processes running ({some_of(names)}), which were not watched from "
            "then on.",
            "Have the command wait for them, or stop them.",
        )
    if "forked" in recordings.fence_totals.notes:
        add(
            "forked",
            "A process launched kernels after it was forked from one that had used the driver.",
            'Start it afresh, as multiprocessing\'s "spawn" does.',
        )
    return found
