"""How often `gpudiag explain` gets the class of a log's root failure right.

    python benchmarks/explain_accuracy.py FOLDER... [--misses]

A folder holds logs and an index.jsonl, with lines of {"file": NAME, "class": CLASS}. The class
"none" means no GPU failure. Exits with 1 below 95%, or on any diagnosis of such a log.
"""

import argparse
import json
import sys
from pathlib import Path

from gpudiag.explain.diagnosis import diagnose
from gpudiag.explain.events import Events


def root(path):
    events = Events()
    with path.open("rb") as file:
        events.read(path.name, file)
    return next(iter(diagnose(list(events))), None)


def measure(folder, *, misses):
    entries = [json.loads(line) for line in (folder / "index.jsonl").read_text().splitlines()]
    right = {True: 0, False: 0}  # by whether there is a failure
    for entry in entries:
        found = root(folder / entry["file"])
        if (found.failure_class if found else "none") == entry["class"]:
            right[entry["class"] != "none"] += 1
        elif misses:
            print(f"{entry['file']}: {found and (found.failure_class, found.quote, found.message)}")
    healthy = sum(entry["class"] == "none" for entry in entries)
    failures = len(entries) - healthy
    print(
        f"{folder}: {right[True]} of {failures} failures ({right[True] / failures:.1%}); "
        f"{healthy - right[False]} diagnoses on {healthy} logs with none"
    )
    return right[True] >= 0.95 * failures and right[False] == healthy


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--misses", action="store_true", help="show each log that it gets wrong")
    options = parser.parse_args()
    met = [measure(folder, misses=options.misses) for folder in options.folders]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
