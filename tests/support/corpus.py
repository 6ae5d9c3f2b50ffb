"""The test set of kernels, each sound and with one bug: tests/replay/corpus."""

import json
import sys

from gpudiag.knowledge import parse_toml
from tests.support.product import ROOT

FOLDER = ROOT / "tests/replay/corpus"
CASES = parse_toml((FOLDER / "cases.toml").read_text())
OVERRUNS = [name for name, (_, finding) in CASES.items() if finding.startswith("out-of-bounds")]


def words(line):
    """With --arg before each word that is one."""
    spelled = (["--arg", w] if w[0] != "-" and {"[", "="} & set(w) else [w] for w in line.split())
    return [word for each in spelled for word in each]


def arguments(name, language, bug):
    file, launch = FOLDER / f"kernels.{language}", words(CASES[name][0])
    return [
        "kernel",
        file,
        "--name",
        name,
        f"-DBUG={int(bug)}",
        *launch,
        "--seed=1",
        "--format=json",
    ]


def found(report):
    """The first finding, in the words of cases.toml."""
    for result in report["results"]:
        for finding in result["findings"]:
            more = (result["metrics"].get(key) for key in ("access", "edge", "elements"))
            return " ".join(
                str(word) for word in (finding["code"], finding["argument"], *more) if word
            )
    return ""


def assert_right(gpudiag, name, language, bug):
    """With the bug, the exported script must reproduce the failure too. Return the report."""
    done = gpudiag(*arguments(name, language, bug), *(["--export", "bug.py"] if bug else []))
    assert done.code == int(bug), done.err or [
        result["summary"] for result in done.report["results"]
    ]
    assert f"{found(done.report)} ".startswith(f"{CASES[name][1] if bug else ''} "), found(
        done.report
    )
    if bug:
        assert done.result("kernel.export")["status"] == "pass", done.result("kernel.export")[
            "summary"
        ]
    return done.report


def fenced(gpudiag, language, bug, *names, options=()):
    """Run the kernels in a program of pyopencl or CuPy, under `run --fence`."""
    program = sys.executable, "-m", "tests.support.corpus_program", language, int(bug), *names
    # A read before a buffer faults only where the fence is at the start.
    edge = "start" if bug and "read start" in CASES[names[0]][1] else "end"
    words = "run", "--fence-edge", edge, "--no-checks", "-o", "run.json", *options, "--", *program
    gpudiag.run(*words)  # the program may end with a traceback
    return json.loads((gpudiag.folder / "run.json").read_text())


def message(report):
    return next(f["message"] for result in report["results"] for f in result["findings"])
