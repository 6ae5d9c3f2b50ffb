"""`gpudiag explain` on large logs, beside `grep -ciE 'cuda|error'`.

    python benchmarks/explain_speed.py [--megabytes 100] [--rounds 3]

Each log is made up, and ends with one failure. Times are medians of alternating runs, with the file
in the page cache. Exits with 1 if a target is missed.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = b"\nRuntimeError: CUDA error: an illegal memory access was encountered\n"
MOST_RATIO, MOST_MB = 10, 100
QUIET = (
    "{t} INFO step {n} | loss {x:.4f} | lr 3.0e-4 | grad norm {x:.2f} | {n} tokens/s\n",
    "{t} INFO [rank{r}] loaded shard data/train-{n}.parquet in {x:.2f} s\n",
    "{t} INFO [rank{r}] cuda:{r} memory allocated {n} MiB, validation error {x:.3f}\n",
    "node7:{n}:{n} [{r}] NCCL INFO Channel 0{r}/0 : {r}[{r}] -> 1[1] via P2P/CUMEM\n",
    "{t} DEBUG request {n} done, status 200, queue {r}, latency {x:.3f} s\n",
)
NOISY = (
    "{t} E cuda_dnn.cc:{n}] Unable to register cuDNN factory: Attempting to register factory\n",
    "[rank{r}]: {t} Watchdog caught collective operation timeout: WorkNCCL(SeqNum={n})\n",
)


def lines(templates):
    rng = random.Random(0)
    for second in itertools.count():
        stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(second))
        numbers = {"n": rng.randrange(10**6), "x": rng.random(), "r": rng.randrange(8)}
        yield rng.choice(templates).format(t=stamp, **numbers)


KINDS = {
    "training log": lambda: lines(QUIET),
    "a warning or error in every 100": lambda: lines(QUIET * 40 + NOISY),
    "nothing but repeated errors": lambda: lines(NOISY),
    "one line": lambda: (line.strip() for line in lines(QUIET)),
}


def write(path, kind, megabytes):
    """Write a log by repeating 10 MB of generated lines, and end it with the root failure."""
    piece = "".join(itertools.islice(KINDS[kind](), 200_000)).encode()[: 10**7]
    with path.open("wb") as file:
        for _ in range(megabytes // 10):
            file.write(piece)
        file.write(ROOT)


def run(*command):
    """Return seconds, peak MB and output. Output is piped, since grep stops early on /dev/null."""
    started = time.perf_counter()
    process = subprocess.Popen(
        ["time", "-f", "%M", *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    out, err = process.communicate()
    return time.perf_counter() - started, int(err.split()[-1]) * 1024 / 1e6, out


def measure(path, kind, megabytes, rounds):
    write(path, kind, megabytes)
    ours, greps = [], []
    for _ in range(rounds):
        greps.append(run("grep", "-ciE", "cuda|error", path)[0])
        seconds, peak, out = run(
            sys.executable, "-m", "gpudiag", "explain", "--format", "json", path
        )
        assert json.loads(out)["diagnoses"][0]["class"] == "illegal-access"
        ours.append(seconds)
    seconds, grep = statistics.median(ours), statistics.median(greps)
    print(
        f"{kind:<34}{megabytes:5} MB {seconds:6.2f} s, grep {grep:5.2f} s {seconds / grep:6.1f}x "
        f"{peak:5.0f} MB",
        flush=True,
    )
    return seconds, seconds / grep, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(
        f"targets: {MOST_RATIO}x and {MOST_MB} MB; locale "
        f"{os.environ.get('LC_ALL') or os.environ.get('LANG', 'C')}"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log")
        rows = [measure(path, kind, options.megabytes, options.rounds) for kind in KINDS]
        rows.append(measure(path, list(KINDS)[1], 10 * options.megabytes, 1))
    print(f"ten times the log takes {rows[-1][0] / rows[1][0]:.1f} times as long")
    met = all(ratio <= MOST_RATIO and peak < MOST_MB for _, ratio, peak in rows)
    return 0 if met and rows[-1][0] <= 10 * rows[1][0] else 1


if __name__ == "__main__":
    sys.exit(main())
