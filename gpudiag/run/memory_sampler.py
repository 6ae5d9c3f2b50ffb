"""The GPUs' memory, while the command runs. NVML is asked in a process of its own."""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from gpudiag.model.wording import size
from gpudiag.probe.outcome import Outcome, not_applicable, passed

INTERVAL_S = 0.5
_MOST_SAMPLES = 400
_FILE = "gauge.json"
_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from gpudiag.run import gauge; gauge.sample()"


def sample() -> None:
    """Of the fullest GPU. A long run is thinned by half, keeping the higher of two samples."""
    from gpudiag.backends import nvml
    from gpudiag.host.files import write_atomically
    from gpudiag.host.process import die_with_parent

    die_with_parent()
    rows: list[tuple[float, int, int]] = []
    started, span = time.monotonic(), INTERVAL_S
    while gauges := nvml.memory_gauges():
        row = round(time.monotonic() - started, 1), *max(gauges)
        if rows and row[0] - rows[-1][0] < span - INTERVAL_S / 2:
            rows[-1] = rows[-1][0], *max(rows[-1][1:], row[1:])
        else:
            rows.append(row)
        if len(rows) >= _MOST_SAMPLES:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows, span = [(a[0], *max(a[1:], b[1:])) for a, b in pairs], 2 * span
        write_atomically(Path(sys.argv[1]), json.dumps(rows).encode())
        time.sleep(INTERVAL_S)


def start(folder: Path) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-c", _BOOT, str(folder / _FILE), *sys.path],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        env={name: value for name, value in os.environ.items() if name != "GPUDIAG_WATCH"},
    )


def outcome(folder: Path) -> Outcome:
    with contextlib.suppress(OSError, ValueError):
        times, used, totals = zip(*json.loads((folder / _FILE).read_text()), strict=True)
        peak, total = max(zip(used, totals, strict=True))
        said = f"the fullest GPU had up to {size(peak)} of {size(total)} in use, by all processes"
        series = {"time_s": times, "used_bytes": used}
        return replace(passed(said, peak_bytes=peak, total_bytes=total), series=series)
    return not_applicable("NVML gave no reading while NVIDIA's driver was loaded")
