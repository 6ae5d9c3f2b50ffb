"""Sample the GPUs' memory while the command runs. A worker asks NVML."""

import contextlib
import json
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from gpudiag.model.wording import size
from gpudiag.probe.bench import Bench
from gpudiag.probe.outcome import Outcome, not_applicable, passed
from gpudiag.workers.protocol import Order, line
from gpudiag.workers.spawn import Spawned

INTERVAL_S = 0.5
_MOST_SAMPLES = 400
_FILE = "memory.json"


def sample(bench: Bench) -> None:
    """Sample the fullest GPU. A long run is thinned by half, keeping the higher of two samples."""
    from gpudiag.backends import breadcrumbs, nvml
    from gpudiag.host.files import write_atomically

    breadcrumbs.start(None)  # nobody reads them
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
        write_atomically(bench.folder / _FILE, json.dumps(rows).encode())
        time.sleep(INTERVAL_S)


def start(folder: Path) -> "subprocess.Popen[bytes]":
    worker, bench = Spawned(), Bench(check="run.memory", seed=0, scratch=str(folder))
    with open(worker.orders, "wb") as orders:
        orders.write(line(Order(f"{__name__}:sample", bench, "")))
    return worker.process


def outcome(folder: Path) -> Outcome:
    with contextlib.suppress(OSError, ValueError):
        times, used, totals = zip(*json.loads((folder / _FILE).read_text()), strict=True)
        peak, total = max(zip(used, totals, strict=True))
        said = f"the fullest GPU had up to {size(peak)} of {size(total)} in use, by all processes"
        series = {"time_s": times, "used_bytes": used}
        return replace(passed(said, peak_bytes=peak, total_bytes=total), series=series)
    return not_applicable("NVML gave no reading while NVIDIA's driver was loaded")
