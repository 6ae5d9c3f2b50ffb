"""Whatever the driver does, and whoever stops the run, there is a report and no process left."""

import ctypes
import json
import os
import signal
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_start

QUICK = "launch.atomics"
HANG = "--hang-timeout", 6


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def eventually(condition):
    limit = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < limit
        time.sleep(0.02)


@pytest.fixture
def hung(gpudiag, planted):
    """Starts a run, and returns once a worker hangs: the run, the worker and the worker's child."""

    def start(fault, *args):
        pids = gpudiag.folder / "pids"
        env = {**planted(fault), "HUNG_PIDS": pids}
        run = gpudiag.start("check", "--allow-cpu", "--format", "json", *args, env=env)
        eventually(lambda: pids.exists() and pids.read_text().endswith("\n"))
        return run, *map(int, pids.read_text().split()[:2])

    return start


@pytest.mark.parametrize(
    ("action", "how", "detail"),
    [
        ("crash", "signal", "SIGSEGV"),
        ("abort", "signal", "SIGABRT"),
        ("exit", "exited", "exit code 0"),
    ],
)
def test_a_death_in_the_driver_fails_and_names_the_call(gpudiag, planted, action, how, detail):
    done = gpudiag.check(QUICK, env=planted(f"clBuildProgram {action}"))
    result = done.result(QUICK)
    assert (done.code, result["status"]) == (1, "fail")
    assert (
        result["ending"].items() >= {"how": how, "detail": detail, "call": "clBuildProgram"}.items()
    )
    assert ("last words of the driver" in result["output"]) == (action == "abort")


def test_a_worker_killed_from_outside_is_no_fault_of_the_device(gpudiag, planted):
    done = gpudiag.check(QUICK, env=planted("clBuildProgram killed"))
    assert (done.code, done.result(QUICK)["status"]) == (3, "error")


def test_a_driver_too_old_for_the_processor_blocks_and_is_not_a_fault(gpudiag, planted):
    env = planted("clBuildProgram old-llvm")
    done = gpudiag.check(QUICK, env=env)
    assert (done.code, done.result(QUICK)["findings"][0]["code"]) == (3, "unknown-processor")


def test_a_bug_in_a_probe_is_no_fault_of_the_device(gpudiag):
    gpudiag.damage("checks/launch/atomics.py", "threads = BLOCKS * block", "threads = BLOCKS / 0")
    done = gpudiag.check(QUICK)
    assert (done.code, done.result(QUICK)["findings"][0]["code"]) == (3, "internal-error")


def test_after_two_hangs_the_device_is_given_up(gpudiag, planted):
    done = gpudiag.check("launch", *HANG, env=planted("clBuildProgram hang"))
    assert done.code == 1
    assert done.result("launch.limits")["summary"].endswith("no answer for 6 s in clBuildProgram")
    assert done.result("launch.shared")["findings"][0]["code"] == "hang"
    assert done.result(QUICK)["skip_reason"] == "blocked"


def test_a_hang_while_listing_devices(gpudiag, planted):
    done = gpudiag.check(QUICK, *HANG, env=planted("clGetPlatformIDs hang"))
    assert done.code == 1
    assert "clGetPlatformIDs, while listing devices" in done.result("setup.list-opencl")["summary"]


def test_a_hang_at_exit_fails_only_the_check_of_that(gpudiag, planted):
    done = gpudiag.check(QUICK, "context.exit", *HANG, env=planted("clCreateContext hang-at-exit"))
    assert [result["status"] for result in done.report["results"]] == ["pass", "fail"]


def test_a_flood_of_output_does_not_spoil_a_result(gpudiag, planted):
    done = gpudiag.check(QUICK, env=planted("clBuildProgram flood"))
    assert (done.code, done.result(QUICK)["output"]) == (0, "")


def test_an_endless_flood_is_a_hang_with_bounded_evidence(gpudiag, planted):
    args = "check", QUICK, *HANG, "-o", "report.json"
    done = gpudiag(*args, "-v", env=planted("clBuildProgram flood-forever"))
    (result,) = json.loads((gpudiag.folder / "report.json").read_text())["results"]
    assert result["ending"]["how"] == "timeout"
    assert "bytes left out" in result["output"]
    assert len(result["output"]) < 9000
    assert "\033" not in done.out


def test_a_failure_only_in_company_is_a_finding(gpudiag, planted):
    done = gpudiag.check(
        "launch.shared", QUICK, "stream.order", env=planted("clBuildProgram crash 2")
    )
    result = done.result(QUICK)
    assert [finding["code"] for finding in result["findings"]] == ["crash", "fails-in-company"]
    assert "only after launch.shared" in result["findings"][1]["message"]
    assert result["rerun"] == f"gpudiag check launch.shared {QUICK} --device opencl:0 --seed 1"
    assert done.result("stream.order")["status"] == "pass"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_gives_a_partial_report(gpudiag, hung, number):
    run, *pids = hung("clBuildProgram hang 2", "launch", "-o", "partial.json")
    run.send_signal(number)
    done = gpudiag.finish(run)
    assert (done.code, done.report["verdict"]) == (128 + number, "incomplete")
    assert done.result("launch.limits")["status"] == "pass"
    assert done.result("launch.shared")["ending"]["call"] == "clBuildProgram"
    assert done.result(QUICK)["summary"] == f"stopped by {number.name}"
    assert (gpudiag.folder / "partial.json").read_text() == done.out
    eventually(lambda: not any(map(alive, pids)))
    assert list(gpudiag.tmp.iterdir()) == []


@pytest.mark.parametrize("call", ["clGetPlatformIDs", "clCreateContext"])
def test_the_deadline_gives_a_partial_report(gpudiag, hung, call):
    run, *pids = hung(f"{call} hang", QUICK, "--deadline", 6)
    done = gpudiag.finish(run)
    assert (done.code, done.report["gaps"]) == (3, ["The run was stopped at the deadline of 6 s."])
    assert done.report["results"][0]["ending"]["call"] == call
    eventually(lambda: not any(map(alive, pids)))


def test_a_worker_dies_with_its_parent(hung):
    run, worker, child = hung("clCreateContext hang", QUICK)
    os.kill(child, signal.SIGKILL)
    run.kill()
    run.communicate()
    eventually(lambda: not alive(worker))


def test_a_worker_that_cannot_be_reaped(gpudiag, hung):
    """A traced process is not its parent's to reap until the tracer has let go of it."""
    run, worker, _ = hung("clBuildProgram hang", "launch", *HANG)
    ptrace_seize = 0x4206
    if ctypes.CDLL(None).ptrace(ptrace_seize, worker, None, None):
        run.kill()
        run.communicate()
        pytest.skip("ptrace is not permitted here")
    done = gpudiag.finish(run)
    os.waitpid(worker, 0)
    assert (done.code, done.result("launch.limits")["ending"]["how"]) == (1, "unkillable")
    assert done.result(QUICK)["summary"] == "a process is stuck on the device"


def test_a_run_that_is_suspended_and_resumed_has_not_stalled(gpudiag, hung):
    run, worker, child = hung("clBuildProgram pause", QUICK, *HANG)
    os.kill(child, signal.SIGKILL)
    for pid in (run.pid, worker):
        os.kill(pid, signal.SIGSTOP)
    time.sleep(7)
    os.kill(run.pid, signal.SIGCONT)
    time.sleep(0.5)  # the supervisor wakes first, and has heard nothing for longer than its limit
    os.kill(worker, signal.SIGCONT)
    assert gpudiag.finish(run).result(QUICK)["status"] == "pass"
