"""The test set of kernels, each sound and with one bug: tests/replay/corpus."""

from gpudiag.knowledge import parse_toml
from tests.support.product import ROOT

FOLDER = ROOT / "tests/replay/corpus"
CASES = parse_toml((FOLDER / "cases.toml").read_text())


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
    """With the bug, the exported script must fail alike too."""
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
