"""Machines on which something is missing."""

import resource

import pytest

from tests.support.faults import one_wrong_answer

QUICK = "launch.atomics"
NO_ICD = {"OCL_ICD_VENDORS": "/nowhere/none.icd"}


def test_the_cpu_alone_is_incomplete_unless_allowed_or_named(gpudiag):
    done = gpudiag("check", QUICK)
    assert done.code == 3
    assert "INCOMPLETE: 1 check found no fault. No GPU was found" in done.words
    assert gpudiag("check", QUICK, "--device", "opencl:0").code == 0


def test_no_driver_and_no_icd(gpudiag):
    done = gpudiag("check", "--allow-cpu", env=NO_ICD)
    assert done.code == 3
    assert "no driver (ICD) is installed" in done.words
    assert "No device was checked" in done.words
    assert gpudiag("devices", env=NO_ICD).code == 0


def test_a_device_on_which_nothing_applies_does_not_pass(gpudiag):
    done = gpudiag.check("context.primary")
    assert (done.code, done.report["verdict"]) == (3, "incomplete")


@pytest.mark.real_caches
def test_an_empty_path_leaves_pocl_without_a_linker(gpudiag):
    done = gpudiag.check("access", "launch", "--provoke", env={"PATH": ""})
    assert done.code == 3
    assert {result["status"] for result in done.report["results"]} == {"skip"}
    assert done.result("access.compaction")["findings"][0]["code"] == "no-linker"


@pytest.mark.parametrize("home", [None, "/nonexistent/home", "/proc"])
def test_a_missing_or_read_only_home(gpudiag, home):
    assert gpudiag.check(QUICK, "cache.user", env={"HOME": home}).code == 0


def test_an_unusable_tmpdir(gpudiag):
    assert gpudiag.check(QUICK, env={"TMPDIR": "/proc"}).code == 0


def test_modules_in_the_working_folder_do_not_reach_workers(gpudiag):
    (gpudiag.folder / "numpy.py").write_text("raise SystemExit('the wrong numpy')")
    assert gpudiag.check(QUICK, env={"PYTHONSAFEPATH": "1"}).code == 0


@pytest.mark.real_caches
def test_two_runs_at_once(gpudiag):
    args = "check", "cache.reload", "--allow-cpu", "-o", "same.json"
    runs = [gpudiag.start(*args) for _ in range(2)]
    assert [gpudiag.finish(run).code for run in runs] == [0, 0]
    assert sorted(path.name for path in gpudiag.folder.iterdir()) == ["home", "same.json", "tmp"]


def test_two_devices_are_both_checked(gpudiag):
    report = gpudiag.check(QUICK, env={"POCL_DEVICES": "pthread pthread"}).report
    assert [(r["device"], r["status"]) for r in report["results"]] == [
        ("opencl:0", "pass"),
        ("opencl:1", "pass"),
    ]


def test_fewer_gpus_than_expected(gpudiag):
    done = gpudiag.check(QUICK, "--expect-gpus", 1)
    assert (done.code, done.result("setup.gpu-count")["metrics"]) == (1, {"gpus": 0})


@pytest.mark.parametrize(
    ("limit", "most", "says"),
    [(resource.RLIMIT_FSIZE, 4096, "`ulimit -f`"), (resource.RLIMIT_AS, 300 << 20, "`ulimit -v`")],
)
@pytest.mark.real_caches
def test_a_limit_of_the_host_blocks_and_is_named(gpudiag, limit, most, says):
    done = gpudiag.check(
        QUICK, "--hang-timeout", 8, preexec_fn=lambda: resource.setrlimit(limit, (most, most))
    )
    findings = [finding for result in done.report["results"] for finding in result["findings"]]
    assert (done.code, findings[0]["code"]) == (3, "host-limit")
    assert says in findings[0]["message"]


def test_a_device_with_small_work_groups_has_its_memory_and_arithmetic_tested(gpudiag):
    small, checks = {"POCL_MAX_WORK_GROUP_SIZE": 48}, ("memory.patterns", "compute.integer")
    done = gpudiag.check(*checks, "--max-memory", "8M", env=small)
    assert [done.result(check)["status"] for check in checks] == ["pass", "pass"]
    one_wrong_answer("compute.integer").assert_found(gpudiag, None, env=small)


def test_a_clfinish_that_does_not_wait_is_not_blamed_on_the_hardware(gpudiag, planted):
    done = gpudiag.check("link.host", "--max-memory", "8M", env=planted("clFinish skip"))
    assert done.result("link.host")["status"] == "pass"
