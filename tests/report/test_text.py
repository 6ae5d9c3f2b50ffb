from hypothesis import given
from hypothesis import strategies as st

from gpudiag.report.formats import Look, render
from tests.support.reports import of_every_kind, report, result


def crashed(gpus):
    entries = [f"{api}:{n}" for api in ("cuda", "opencl") for n in range(gpus)]
    failures = [result("fail", device=entry) for entry in entries]
    return render(report(result("pass", "access.a"), *failures, gpus=gpus), "text", Look())


def test_one_gpu_is_one_line_and_one_fault_is_said_once():
    assert crashed(1).splitlines() == [
        "cuda:0 opencl:0  H100",
        "",
        "access   pass     1 passed",
        "stream   fail     2 failed",
        "",
        "FAIL stream.wait on cuda:0, opencl:0 (blame: driver)",
        "  It crashed.",
        "  Next: Update the driver.",
        "  | It crashed.",
        "  Rerun: gpudiag check",
        "",
        "FAIL: 2 of 3 checks found a fault. (0.0 s, seed 7)",
    ]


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
