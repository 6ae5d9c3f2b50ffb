"""What `gpudiag run --capture` says of faulty programs, beside compute-sanitizer's defaults.

    python -m benchmarks.run_findings [--jobs N] [--no-peer]

Exits with 1 unless it gets everything right. Each program faults the GPU a few times.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from tests.support import programs


def peer(case):
    done = subprocess.run(["compute-sanitizer", *programs.command(case)], capture_output=True)
    said = done.stdout.decode(errors="replace")
    assert "ERROR SUMMARY" in said, said
    first = re.search(r"=+ (Invalid __\w+ \w+|Program hit \w+|Device-side assert)", said)
    return first[1] if first else "nothing"


def row(case, with_peer):
    with tempfile.TemporaryDirectory() as folder:
        done, results = programs.watched(case, folder, "--capture", f"{folder}/out")
    wrong = [what for what, right in programs.marks(case, done, results).items() if not right]
    saved = results["run.capture"]["metrics"]
    sizes = f"{saved.get('size_bytes', 0):>10,} B, data {saved.get('data_bytes', 0):>6,} B"
    verdict = f"WRONG: {', '.join(wrong)}" if wrong else "all right"
    print(f"{case:<20} {verdict:<10} {sizes}  peer: {peer(case) if with_peer else '-'}", flush=True)
    if wrong:
        print(done.stderr[-3000:], file=sys.stderr)
    return not wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    subprocess.run(programs.command("extension build"), check=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = list(pool.map(lambda case: row(case, not options.no_peer), programs.FAULTY))
    return 0 if all(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
