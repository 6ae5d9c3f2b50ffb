"""After a failure: your code, your setup, your GPU, or undecided."""

import sys

import pytest

from tests.support.faults import stuck_when

WITH_OPENCL = "import pyopencl as cl\ncontext = cl.create_some_context(False)\n"


def failing(message):
    return f"{WITH_OPENCL}exit({message!r})"


def test_a_bad_launch_on_a_sound_device_is_the_code(watch):
    done = watch(
        f"{WITH_OPENCL}kernel = cl.Program(context, 'kernel void k() {{}}').build().k\n"
        "kernel(cl.CommandQueue(context), (2500, 6), (2500, 6))",
        "--no-record",  # which would settle it with no check
    )
    assert (done.code, done.cause, done.finding("run.command")["code"]) == (
        1,
        "code",
        "launch-config",
    )
    assert done.result("launch.limits")["status"] == "pass"
    assert "It is probably your code." in done.words


def test_a_kernel_that_does_not_compile_where_others_do_is_probably_the_code(watch):
    done = watch(f"{WITH_OPENCL}cl.Program(context, 'kernel void k() {{ x; }}').build()")
    assert (done.cause, done.report["grounds"]) == ("code", "message")


def test_a_driver_that_does_not_start_is_the_setup(watch, stand_in):
    done = watch(["sh", "-c", "echo CUDA_ERROR_NO_DEVICE; exit 1"], env=stand_in(stub=1))
    assert (done.cause, "stub" in done.result("run.command")["metrics"]["evidence"]) == (
        "setup",
        True,
    )


def test_memory_that_loses_bits_is_the_gpu(watch, gpudiag):
    gpudiag.damage(*stuck_when("1"))
    assert watch(failing("CUDA error: device-side assert triggered")).cause == "gpu"


def test_checks_of_a_cpu_do_not_clear_a_gpu(watch):
    done = watch(["sh", "-c", "echo CUDA error: device-side assert triggered; exit 1"])
    assert done.cause == "undecided"


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("context.missing", "code"),
        ("raise RuntimeError('mat1 and mat2 shapes cannot be multiplied')", "code"),
        ("import not_installed", "setup"),
        ("exit('DataLoader worker (pid 7) is killed by signal: Bus error')", "setup"),
    ],
)
def test_an_ordinary_failure_is_no_gpu_matter_and_runs_no_check(watch, program, cause):
    done = watch(WITH_OPENCL + program)
    assert (done.cause, done.report["grounds"]) == (cause, "no-gpu-failure")
    assert all(result["check"].startswith("run.") for result in done.report["results"])
    assert "It is no GPU matter." in done.words


@pytest.mark.parametrize("program", ["assert 1.5 == 2", "raise ValueError('the loss is NaN')"])
def test_a_wrong_result_may_be_the_gpus(watch, program):
    assert watch(WITH_OPENCL + program, "--no-checks").cause == "undecided"


@pytest.mark.parametrize("file", ["memory.events", "../memory/job/memory.oom_control"])
@pytest.mark.parametrize(("count", "is_known"), [(4, True), (3, False)])
def test_the_out_of_memory_killer(watch, tmp_path, file, count, is_known):
    (root := tmp_path / "root/proc/self").mkdir(parents=True)
    (root / "cgroup").write_text("0::/job\n" if file == "memory.events" else "4:memory:/job\n")
    counter = (tmp_path / "root/sys/fs/cgroup/job" / file).resolve()
    counter.parent.mkdir(parents=True)
    counter.write_text("oom_kill_disable 0\noom_kill 3\n")
    command = ["sh", "-c", f'echo oom_kill {count} > "$0"; kill -9 $$', counter]
    done = watch(command, env={"GPUDIAG_SYSROOT": tmp_path / "root"})
    assert ("out-of-memory killer ended" in done.words) == is_known


def test_unknown_words_about_the_gpu_are_quoted(watch):
    done = watch(
        ["sh", "-c", "echo 'FATAL: the GPU flux capacitor is empty'; exit 1"], "--no-checks"
    )
    assert "not recognised: FATAL: the GPU flux capacitor is empty" in done.words


def test_the_other_causes_are_shown(watch):
    done = watch(failing("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), "--no-checks")
    assert len(done.result("run.command")["metrics"]["other_causes"].splitlines()) == 2


def test_an_error_that_the_program_survives_is_no_failure(watch):
    done = watch("print('CUDA out of memory. Trying a smaller batch')")
    assert (done.code, done.err, done.report["verdict"]) == (0, "", "pass")


def test_a_fatal_sxid_during_the_run_is_the_hardwares_fault(watch, tmp_path):
    (log := tmp_path / "root/dev/kmsg").parent.mkdir(parents=True)
    log.touch()
    switch = "nvidia-nvswitch2: SXid (PCI:0000:07:00.0)"
    lines = f"3,1,1,-;{switch}: 12028, Non-fatal, x", f"3,2,2,-;{switch}: 20034, Fatal, Link 37"
    script = 'printf "%s\\n" "$@" >> root/dev/kmsg; echo "CUDA error: unspecified launch failure"'
    command = ["sh", "-c", f"{script}; exit 1", "sh", *lines]
    done = watch(command, env={"GPUDIAG_SYSROOT": tmp_path / "root"})
    assert [finding["code"] for finding in done.result("run.xid")["findings"]] == ["sxid-20034"]
    assert done.cause == "gpu"


def test_a_script_without_its_interpreter(watch, gpudiag):
    (gpudiag.folder / "my train.py").touch()
    action = watch(["my train.py"]).finding("run.command")["action"]
    assert "-- python 'my train.py'" in action


def test_only_new_xids_count(watch, tmp_path):
    (log := tmp_path / "root/dev/kmsg").parent.mkdir(parents=True)
    log.write_text("4,1,1,-;NVRM: Xid (PCI:0000:01:00): 48, old\n")
    script = "echo '4,2,2,-;NVRM: Xid (PCI:0000:01:00): 79, gone' >> root/dev/kmsg"
    done = watch(["sh", "-c", script], env={"GPUDIAG_SYSROOT": tmp_path / "root"})
    assert [finding["code"] for finding in done.result("run.xid")["findings"]] == ["xid-79"]
    assert (done.code, done.report["verdict"]) == (0, "warn")


def test_the_drivers_log_and_the_memory_are_kept(watch, with_nvml):
    program = """
        import ctypes, glob, os, time
        ctypes.CDLL("libcuda.so.1")
        with open(os.environ["CUDA_LOG_FILE"], "a") as log:
            print("[1:2][3][CUDA][E] Returning 500 from cuGetProcAddress_v2", file=log)
            print("[1:2][3][CUDA][E] No device code available for GPU ISA 90", file=log)
        while not glob.glob(os.environ["GPUDIAG_WATCH"] + "/memory.json"):
            time.sleep(0.05)
        exit(1)
    """
    done = watch(program, "--no-checks", "--timeout", 60, env=with_nvml(used=12345))
    assert (
        done.result("run.command")["metrics"]["driver_log"]
        == "No device code available for GPU ISA 90"
    )
    assert (done.code, done.result("run.memory")["metrics"]["peak_bytes"]) == (1, 12345)


def test_a_diff_shows_which_library_and_variable_differ(gpudiag, stand_in, host_cuda):
    load = sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"
    folders = {"a.json": stand_in()["LD_LIBRARY_PATH"], "b.json": host_cuda["LD_LIBRARY_PATH"]}
    for name, folder in folders.items():
        gpudiag("run", "--no-redact", "-o", name, "--", "env", f"LD_LIBRARY_PATH={folder}", *load)
    done = gpudiag("report", "diff", *folders)
    assert (done.code, "loaded.libcuda" in done.out, "LD_LIBRARY_PATH" in done.out) == (
        1,
        True,
        True,
    )


@pytest.mark.parametrize("ending", ["md", "html", "xml", "prom", "txt"])
def test_every_format_takes_it_and_escapes_stay_text(watch, gpudiag, ending):
    watch("exit('\\x1b]0;<script>CUDA out of memory')", "--no-checks", "-o", f"out.{ending}")
    text = (gpudiag.folder / f"out.{ending}").read_text()
    assert ("run.command" in text.replace("\\", ""), "\x1b" in text) == (True, False)
    assert ending != "html" or "<script>CUDA" not in text


def test_unrelated_failures_differ_in_their_fingerprints_and_like_ones_do_not(watch):
    def mark(program):
        return watch(program).finding("run.command")["fingerprint"]

    programs = [
        "raise ValueError(1)",
        "raise KeyError(1)",
        "def load(): raise ValueError(1)\nload()",
        "import os; os.kill(os.getpid(), 9)",
        ["cat", "/missing/1"],
        ["cat", "/"],
        ["missing"],
    ]
    marks = list(map(mark, programs))
    assert len(set(marks)) == len(programs)
    assert mark("\n\nraise ValueError('another')") == marks[0]
    assert mark(["cat", "/missing/2"]) == marks[4]
