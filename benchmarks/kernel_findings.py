"""What `gpudiag kernel` finds in the test set, by itself and through --deep.

python benchmarks/kernel_findings.py cu|cl [JOBS]
"""

import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import corpus


def tally(name, language, bug):
    wanted = corpus.CASES[name][1] if bug else "sound"
    kind = wanted.split()[0]
    deep = ["--deep"] if kind in ("race", "sound") else []
    command = [sys.executable, "-m", "gpudiag", *corpus.arguments(name, language, bug), *deep]
    results = json.loads(subprocess.run(command, capture_output=True).stdout)["results"]
    own = corpus.found({"results": [r for r in results if r["check"] != "kernel.deep"]})
    right = f"{own} ".startswith(f"{wanted} ") if bug else not own
    counts = Counter({(kind, "cases"): 1, (kind, "judged right"): int(right)})
    counts.update((kind, f"--deep {r['status']}") for r in results if r["check"] == "kernel.deep")
    return counts


if __name__ == "__main__":
    cases = [(name, sys.argv[1], bug) for name in corpus.CASES for bug in (False, True)]
    with ThreadPoolExecutor(int(sys.argv[2]) if sys.argv[2:] else 1) as pool:
        total = sum(pool.map(lambda case: tally(*case), cases), Counter())
    for (kind, what), count in sorted(total.items()):
        print(f"{kind:<16}{what:<16}{count}")
