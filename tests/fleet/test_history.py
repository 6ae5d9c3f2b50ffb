"""Several reports of one node, merged in every order and in stages."""

import itertools
import random

import pytest

from gpudiag.model.codec import encode
from tests.fleet.test_merge import break_memory, flagged, merged, nodes, result
from tests.support import fleet


def run(day, only=None, *, broken=False, gpus=2, **changes):
    report = fleet.node("n000", random.Random(day), gpus=gpus, started_at=f"2024-01-0{day}")
    if broken:
        break_memory(report)
        report["verdict"] = "fail"
    if only:
        report["results"] = [r for r in report["results"] if only in (r["check"], r["device"])]
    return report | changes


def verdicts(*reports):
    """Collect the verdicts of merging in every order, both at once and in two stages."""
    found = set()
    for first, second, *rest in itertools.permutations(reports):
        found.add(merged([first, second, *rest]).verdict)
        found.add(merged([encode(merged([first, second])), *rest]).verdict)
    return found


@pytest.mark.parametrize("only", ["setup.shm", "compute.fp32", "cuda:1"])
def test_a_failure_outlasts_other_checks_and_other_devices(only):
    assert verdicts(run(1, broken=True), run(2, only)) == {"fail"}
    assert verdicts(run(1), run(2, broken=True), run(3, only)) == {"fail"}


@pytest.mark.parametrize("only", [None, "memory.patterns", "cuda:0"])
def test_the_same_check_on_the_same_device_clears_it(only):
    assert verdicts(run(1, broken=True), run(2, only), run(3, "setup.shm")) == {"pass"}


@pytest.mark.parametrize("reason", ["not-applicable", "blocked"])
def test_a_skip_clears_nothing(reason):
    result(later := run(2), "memory.patterns").update(status="skip", skip_reason=reason)
    assert verdicts(run(1, broken=True), later) == {"fail"}


def test_a_pass_in_the_same_second_clears_nothing():
    assert verdicts(run(1, broken=True), run(1)) == {"fail"}


def test_another_gpu_under_the_same_number_clears_nothing():
    """CUDA_VISIBLE_DEVICES=1 makes the second GPU cuda:0."""
    later = run(2, gpus=1)
    for device in later["devices"]:
        device.update(pci="0000:01:06.0", uuid="anon-0000000000000001")
    report = merged([run(1, broken=True), later])
    (failure,) = report.results
    assert [d.pci for d in report.devices if d.id == failure.device] == ["0000:00:06.0"]
    assert report.totals["gpus"] == 2


def test_a_new_card_in_the_same_slot_clears_it():
    (later := run(2))["devices"][0]["uuid"] = "anon-ffffffffffffffff"
    assert verdicts(run(1, broken=True), later) == {"pass"}


def test_a_node_stays_untested_until_a_device_is_checked():
    stopped = run(1, gaps=["The run was stopped."], verdict="incomplete")
    assert verdicts(stopped, run(2, "setup.shm")) == {"incomplete"}
    assert verdicts(stopped, run(2)) == {"pass"}


def test_a_warning_stands_too_and_still_fails_a_strict_run():
    break_memory(warned := run(1, verdict="warn"))
    result(warned, "memory.patterns")["status"] = "warn"
    assert verdicts(warned, run(2, "setup.shm")) == {"warn"}
    assert verdicts(warned | {"verdict": "fail"}, run(2, "setup.shm")) == {"fail"}


def test_a_slow_card_stays_an_outlier_until_it_is_measured_again():
    slow = fleet.node("n000", random.Random(0), gpus=2, slow=[1], started_at="2024-01-01")
    others = nodes(6, gpus=2)[1:]
    assert flagged([slow, run(2, "setup.shm"), *others]) == {"n000": "warn slower-than-peers"}


def test_a_run_of_another_program_clears_nothing(gpudiag):
    gpudiag.check("setup.shm", "--expect-gpus", 1, "--no-redact", "-o", "a.json")
    gpudiag("run", "--no-redact", "-o", "b.json", "--", "true")
    assert gpudiag("report", "merge", "a.json", "b.json").code == 1
