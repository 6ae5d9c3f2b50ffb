import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudiag.report.formats import Look, render
from tests.support.reports import finding, of_every_kind, report, result

XID = finding("xid-31", "Xid 31 was logged 2 days ago.", "Find the program.")


def screen(*results, verbose=False, **fields):
    return render(report(*results, **fields), "text", Look(verbose=verbose))


def command(cause, evidence, *findings):
    metrics = {"cause": cause, "evidence": evidence}
    fields = {"metrics": metrics, "findings": findings, "rerun": None, "output": ""}
    return result("fail", "run.command", None, "it ended with SIGSEGV", **fields)


def crashed(gpus):
    entries = [f"{api}:{n}" for api in ("cuda", "opencl") for n in range(gpus)]
    failures = [result("fail", device=entry) for entry in entries]
    return render(report(result("pass", "access.a"), *failures, gpus=gpus), "text", Look())


def test_one_gpu_is_one_line_and_one_fault_is_said_once():
    assert crashed(1).splitlines() == [
        "FAIL: 2 of 3 checks found a fault. (0.0 s, seed 7)",
        "",
        "FAIL stream.wait on cuda:0, opencl:0 (blame: driver)",
        "  It crashed.",
        "  Next: Update the driver.",
        "  Rerun: gpudiag check",
        "",
        "cuda:0 opencl:0  H100",
        "1 check passed. -v lists every check.",
    ]


def test_a_pass_lists_the_families_and_ends_with_the_verdict():
    noted = result("pass", "health.xid", None, findings=(XID,))
    assert screen(result("pass"), noted).splitlines() == [
        "cuda:0 opencl:0  H100",
        "",
        "stream   pass     1 passed",
        "health   pass     1 passed",
        "",
        "-v lists notes about other programs.",
        "",
        "PASS: 2 checks found no fault. (0.0 s, seed 7)",
    ]
    assert f"NOTE health.xid\n  {XID.message}" in screen(result("pass"), noted, verbose=True)


def test_a_failed_run_gives_the_cause_the_ending_the_finding_and_then_the_evidence():
    found = (finding("out-of-bounds", "It reads past the end."), finding("b", "Also.", "Look."))
    results = (
        command("code", "The replay fails too."),
        result("fail", "run.fence", None, findings=found, rerun=None),
        result("pass", "health.xid", None, findings=(XID,)),
    )
    assert screen(*results).splitlines() == [
        "FAIL: It is your code. (0.0 s)",
        "The command ended with SIGSEGV.",
        "",
        "FAIL run.fence (blame: code)",
        "  It reads past the end.",
        "  Next: Fix the index.",
        "",
        "Evidence  The replay fails too.",
        "",
        "FAIL run.fence (blame: code)",
        "  Also.",
        "  Next: Look.",
        "",
        "cuda:0 opencl:0  H100",
        "1 check passed. -v lists every check, and notes about other programs.",
    ]
    verbose = screen(*results, verbose=True)
    assert verbose.startswith("FAIL: It is your code.")
    assert XID.message in verbose
    assert "health   pass     1 passed" in verbose


@pytest.mark.parametrize("verbose", [False, True])
def test_no_message_or_next_step_is_printed_twice(verbose):
    ended = finding("failed", "The command ended with SIGSEGV.", "Update the driver.")
    text = screen(
        command("setup", "The checks confirm it. It crashed.", ended),
        result("pass", "run.xid", None, findings=(XID,)),
        result("pass", "health.xid", None, findings=(XID,)),
        result("fail"),
        result("warn", "cache.user"),
        verbose=verbose,
    )
    once = ("SIGSEGV", "It crashed.", "Update the driver.", "Rerun:", XID.message, XID.action)
    assert [text.count(each) for each in once] == [1] * len(once)
    assert "FAIL stream.wait" in text
    assert "WARN cache.user" in text


def test_the_next_step_is_on_the_first_screen_however_much_went_wrong():
    found = tuple(finding("damaged", f"File {n}: {'word ' * 400}end{n}.") for n in range(9))
    gaps = tuple(f"GPU {n} was not checked, {'as it is busy, ' * 5}." for n in range(16))
    text = screen(result("fail", findings=found, output="x " * 999), gpus=16, gaps=gaps)
    first = "\n".join(text.splitlines()[:24])
    assert all(each in first for each in ("FAIL: ", "File 0", "Next: ", "Rerun: "))
    assert all(each in text for each in ("end0.", "end8.", "GPU 15 was not"))


@pytest.mark.parametrize(
    ("word", "check", "findings"),
    [
        *(("pass", f"kernel.{name}", ()) for name in ("export", "search", "deep")),
        ("pass", "run.fence", ()),
        ("pass", "run.capture", ()),
        ("pass", "run.capture", (finding("holds-data", "Look here. It holds data."),)),
        ("pass", "compute.fp32", (finding("sms-unreached", "Look here."),)),
        ("pass", "health.xid", (finding("xid-79", "Look here.", accepted="Known."),)),
        ("blocked", "run.fence", (finding("unwatched-graph", "Graphs were used."),)),
        ("blocked", "run.capture", ()),
        ("blocked", "memory.patterns", ()),
        ("error", "memory.patterns", ()),
        ("not-applicable", "run.xid", ()),
        ("not-applicable", "kernel.race", ()),
    ],
)
def test_what_stays_on_the_screen_beside_a_failure(word, check, findings):
    text = screen(result("fail"), result(word, check, message="Look here", findings=findings))
    assert text.count("Look here") == 1
    assert all(each.message in text for each in findings)


def test_a_reproducer_keeps_its_story():
    story = {"expected": "A crash.", "fix": "Update the driver.", "diff": "- a\n+ b"}
    text = screen(result("fail", "repro.fork", metrics=story))
    assert text.startswith("FAIL: ")
    assert "Expected  A crash.\n\nFix       Update the driver.\n\nDiff      - a\n" in text
    assert text.count("Update the driver.") == 1


def test_eight_gpus_with_one_fault_fit_a_screen():
    lines = crashed(8).splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80


@given(
    message=st.text(),
    name=st.sampled_from(["text", "nagios", "npd", "github"]),
    verbose=st.booleans(),
)
def test_text_from_a_driver_stays_text(message, name, verbose):
    text = render(of_every_kind(f"\033[2J\r{message}"), name, Look(verbose=verbose))
    assert text.replace("\n", "").isprintable()
