"""`gpudiag report merge` on a SIMULATED fleet, beside a program that only parses the same JSON.

    python -m benchmarks.merge [--nodes 2000] [--rounds 3]

Each node is a real H100's report, copied to 8 GPUs with 2% of normal noise on each rate. One node
in 50 has a GPU that is 10% slower. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import fleet

PARSE = """import glob, json, sys
for f in glob.glob(sys.argv[1] + '/*'): json.loads(open(f, 'rb').read())"""
MOST_RATIO, MOST_MB, MOST_GROWTH = 3, 500, 10


def measure(*arguments):
    """Run Python with `arguments`. Return the seconds taken and the peak memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def trial(nodes, rounds):
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "reports")).mkdir()
        planted, merged = fleet.write(folder, nodes, nodes // 50), Path(scratch, "merged.json")
        merge = "-m", "gpudiag", "report", "merge", folder, "-o", merged
        runs = [(measure("-c", PARSE, folder)[0], *measure(*merge)) for _ in range(rounds)]
        results = json.loads(merged.read_text())["results"]
        megabytes = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
    parsing, merging, peak = map(statistics.median, zip(*runs, strict=True))
    found = {(result["node"], result["device"]) for result in results}
    print(
        f"{nodes:,} simulated nodes, {megabytes:,.0f} MB: {len(found & planted)} of {len(planted)} "
        f"stragglers, {len(found - planted)} false alarms; "
        f"{merging:.2f} s against {parsing:.2f} s, {merging / parsing:.2f}x; {peak:.0f} MB",
        flush=True,
    )
    return found == planted, merging, merging / parsing, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    tenth_right, tenth, _, _ = trial(options.nodes // 10, options.rounds)
    right, whole, ratio, peak = trial(options.nodes, options.rounds)
    print(f"Ten times the nodes take {whole / tenth:.1f} times as long.")
    print(f"Targets: {MOST_RATIO}x, {MOST_MB} MB, {MOST_GROWTH} times.")
    met = ratio <= MOST_RATIO and peak < MOST_MB and whole <= MOST_GROWTH * tenth
    return 0 if met and right and tenth_right else 1


if __name__ == "__main__":
    sys.exit(main())
