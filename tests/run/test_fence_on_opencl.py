"""Real pyopencl programs under the fence, on PoCL."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from tests.support import corpus

START = '''
import numpy as np, pyopencl as cl, pyopencl.array, pyopencl.tools
context = cl.create_some_context(False)
queue, flags = cl.CommandQueue(context), cl.mem_flags
program = cl.Program(context, """
kernel void add(global const float *x, global float *y, int n)
{ int i = get_global_id(0); if (i < n) y[i] = x[i] + ONE; }
kernel void gather(global const float *x, global const int *at, global float *y, local int *spare)
{ int i = get_global_id(0); y[i] = x[at[i]]; }
kernel void put(global float *y, int at) { y[at] = 1; }
""").build("-DONE=1")
add, gather, put = program.add, program.gather, program.put
def upload(array): return cl.Buffer(context, flags.COPY_HOST_PTR, hostbuf=array)
secret = np.full(1001, 1234.5, "float32")
x = cl.Buffer(context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=secret)  # x
y = cl.Buffer(context, flags.READ_WRITE, 4096)  # y
'''
OVERRUN = "add(queue, (1024,), (64,), x, y, np.int32(1002))"


@pytest.fixture
def fenced(watch):
    return lambda body, *options: watch(
        START + textwrap.dedent(body), "--fence", "--no-checks", *options
    )


def test_a_sound_program_gives_the_same_and_no_finding(fenced, gpudiag):
    done = fenced(
        """
        add.set_scalar_arg_dtypes([None, None, np.int32])
        add(queue, (1024,), (64,), x, y, 1001)
        add.set_args(y, y, 1000)
        for _ in range(2):
            cl.enqueue_nd_range_kernel(queue, add, (16,), (64,), g_times_l=True)
        put(queue, (1,), None, y.get_sub_region(1024, 8), np.int32(1))
        cl.enqueue_copy(queue, result := np.empty(1001, "float32"), y)
        pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
        pooled = cl.array.to_device(queue, result, allocator=pool)
        print(*(2 * pooled + 1).get()[[0, 257, 1000]])
        """,
        *("--capture", "out"),
    )
    assert (done.code, done.out, done.report["verdict"]) == (0, "2476.0 3.0 2472.0\n", "pass")
    assert done.result("run.fence")["metrics"]["fenced_share"] == 1
    assert not (gpudiag.folder / "out").exists()


def test_a_read_of_one_element_too_many(fenced, watch):
    done = fenced(f"print('before')\n{OVERRUN}  # launch")
    metrics = done.result("run.fence")["metrics"]
    assert (done.code, done.out, done.cause) == (128 + signal.SIGSEGV, "before\n", "code")
    assert (metrics["kernel"], metrics["grid"], metrics["block"]) == ("add", "16", "64")
    assert (metrics["launched_at"], metrics["allocated_at"]) == (
        watch.line("launch"),
        watch.line("x"),
    )
    assert (metrics["buffer_bytes"], metrics["offset"]) == (4004, 4004)
    said = "The kernel add reads 1 element past the end of `x` (argument 1, float32[1001])."
    assert (done.finding()["message"][: len(said)], done.finding()["argument"]) == (said, "x")


def test_a_write_of_a_poison_value_before_a_buffer_is_found(fenced):
    source = "kernel void k(global uchar *bytes) { bytes[-1] = 0xA5; }"
    done = fenced(f"cl.Program(context, {source!r}).build().k(queue, (1,), None, y)")
    assert "writes 1 element before the start of `bytes`" in done.finding()["message"]


def test_the_markdown_report_holds_a_reproducer_that_runs_alone(fenced, gpudiag, watch):
    done = watch(START + OVERRUN, "--capture", "out", "--no-checks")
    assert done.result("run.capture")["metrics"]["confirmed"]
    markdown = gpudiag("report", "show", "report.json", "--format", "markdown").out
    script = re.search(r"(?s)```python\n(.*?\n)```", markdown)[1]
    assert len(script.splitlines()) < 140
    replay = subprocess.run(
        [sys.executable, "-c", script], env=gpudiag.environ, stdout=subprocess.PIPE
    )
    assert replay.returncode == -signal.SIGSEGV
    assert (
        b"Launching add, to show this: The kernel reads 1 element past the end of `x`"
        in replay.stdout
    )
    again = gpudiag("kernel", "out", "--format", "json")
    assert corpus.found(again.report) == "out-of-bounds x read end 1"


def test_the_reproducer_stands_alone_and_holds_no_data(fenced, gpudiag):
    assert fenced(OVERRUN, "--capture", "a/b").result("run.capture")["metrics"]["data_bytes"] == 0
    folder = shutil.move(gpudiag.folder / "a/b", gpudiag.folder / "moved")
    everything = b"".join(path.read_bytes() for path in folder.iterdir())
    assert np.float32(1234.5).tobytes() not in everything
    assert b"gpudiag" not in everything
    assert json.loads((folder / "launch.json").read_text())["format"] == 1
    replay = subprocess.run([sys.executable, folder / "repro.py"], env=gpudiag.environ)
    assert replay.returncode == -signal.SIGSEGV


def test_a_bad_index_from_data_keeps_only_the_indexes(fenced, gpudiag):
    body = "gather(queue, (2,), (2,), x, upload(np.int32([3, 900_000])), y, cl.LocalMemory(8))"
    done = fenced(body, "--capture", "out")
    assert [path.name for path in gpudiag.folder.glob("out/*.bin")] == ["buffer-1.bin"]
    assert "still holds 8 B of your data" in done.words
    assert "reproducer" not in done.result("run.capture")["metrics"]


@pytest.mark.parametrize(("options", "code"), [(("--fence-edge", "end"), 1), ((), 139)])
def test_a_write_before_the_start(fenced, options, code):
    done = fenced("put(queue, (1,), None, y, np.int32(-1))", *options)
    assert (done.code, "before the start" in done.finding()["message"]) == (code, True)


@pytest.fixture
def with_a_failing_call(watch, gpudiag, planted):
    """The fault lies beneath the recorder, so the fence's own calls meet it."""

    def run(fault, body, *options):
        (gpudiag.folder / "program.py").write_text(START + textwrap.dedent(body))
        env = planted(fault)
        script = f'LD_PRELOAD="$LD_PRELOAD:{env.pop("LD_PRELOAD")}" exec "$@"'
        command = ["sh", "-c", script, "-", sys.executable, "program.py"]
        return watch(command, "--fence", "--no-checks", *options, env=env)

    return run


def test_canaries_serve_where_there_are_no_guard_pages(with_a_failing_call):
    fault = "clCreateCommandQueue skip"  # in which the fence would try them
    assert "show only writes" in with_a_failing_call(fault, OVERRUN).result("run.fence")["summary"]
    body = "put(queue, (1,), None, y, np.int32(1030))"
    done = with_a_failing_call(fault, body, "--capture", "out")
    assert done.result("run.fence")["metrics"]["offset"] == 4120
    assert done.result("run.capture")["metrics"]["confirmed"]


@pytest.mark.parametrize(
    ("misuse", "code"),
    [
        ("put(queue, (1,), None, lent, np.int32(100_000))", "out-of-bounds"),
        ("lent.release(); put(queue, (1,), None, lent, np.int32(0))", "use-after-free"),
    ],
)
def test_a_pool_hides_nothing(fenced, watch, misuse, code):
    done = fenced(f"""
        pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
        lent = cl.array.empty(queue, 100_000, "float32", allocator=pool).data  # lent
        {misuse}
    """)
    assert done.finding()["code"] == code
    assert done.result("run.fence")["metrics"]["allocated_at"] == watch.line("lent")


@pytest.mark.parametrize(
    "body",
    [
        "alias = cl.Buffer.from_int_ptr(y.int_ptr)\nput.set_args(alias, np.int32(0))\n"
        "alias.release()\ncl.enqueue_nd_range_kernel(queue, put, (1,), None)",
        "wide = cl.Program(context, 'kernel void k(global T *y) { y[1] += y[0]; }')\n"
        "wide.build('-DT=float8').k(queue, (1,), None, upload(np.zeros(1004, 'float32')))",
    ],
)
def test_what_is_allowed_is_no_fault(fenced, body):
    assert fenced(body).report["verdict"] == "pass"


def test_a_released_buffer(fenced, watch):
    done = fenced(
        "put.set_args(y, np.int32(0))\ny.release()  # freed\ncl.enqueue_nd_range_kernel(queue, "
        "put, (1,), None)"
    )
    assert done.finding()["code"] == "use-after-free"
    assert done.result("run.fence")["metrics"]["freed_at"] == watch.line("freed")


@pytest.mark.parametrize(
    ("sizes", "says"),
    [("(2500, 6), (2500, 6)", "15,000 threads"), ("(100,), (64,)", "global size (128)")],
)
def test_a_refused_launch_gets_its_limit(fenced, sizes, says):
    done = fenced(f"add(queue, {sizes}, x, y, np.int32(1))")
    assert (done.finding()["code"], says in done.words) == ("invalid-launch", True)


def test_a_fault_in_a_child_that_its_parent_ignores(watch, gpudiag):
    (gpudiag.folder / "child.py").write_text(START + OVERRUN)
    done = watch("import subprocess, sys; subprocess.run([sys.executable, 'child.py'])", "--fence")
    assert (done.code, done.cause, done.result("run.fence")["metrics"]["kernel"]) == (
        1,
        "code",
        "add",
    )


def test_a_parent_that_waits_for_ever_on_a_dead_child_is_stopped(watch, gpudiag):
    gpudiag.damage("run/command.py", "AFTER_A_FAULT_S = 10.0", "AFTER_A_FAULT_S = 0.5")
    (gpudiag.folder / "child.py").write_text(START + OVERRUN)
    done = watch(["sh", "-c", f"{sys.executable} child.py; sleep 999"], "--fence")
    assert (done.code, done.cause) == (1, "code")


def test_headers_of_the_user_go_into_the_reproducer(fenced, gpudiag):
    (gpudiag.folder / "inc").mkdir()
    (gpudiag.folder / "inc/far.h").write_text("#define FAR 5000\n")
    body = """
        source = '#include "far.h"\\nkernel void k(global int *y) { y[FAR] = 1; }'
        cl.Program(context, source).build(["-I", "inc"]).k(queue, (1,), None, y)
    """
    assert fenced(body, "--capture", "out").result("run.capture")["metrics"]["confirmed"]
    assert "FAR 5000" in (gpudiag.folder / "out/kernel.cl").read_text()


def test_a_script_that_does_not_show_the_fault_is_no_reproducer(fenced, gpudiag):
    gpudiag.damage("replay/export.py", "slack={gap}", "slack=4096")
    done = fenced(OVERRUN, "--capture", "out")
    assert done.finding("run.capture")["code"] == "not-reproduced"
    assert {"unconfirmed.py", "repro.py"} & {*os.listdir(gpudiag.folder / "out")} == {
        "unconfirmed.py"
    }


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("add(queue, (1,), None, y.get_sub_region(0, 2048), y, np.int32(1))", "overlap"),
        (
            "source = 'kernel void k(global int *y) { if (!y) printf(\"none\"); }'\n"
            "gate, k = cl.UserEvent(context), cl.Program(context, source).build().k\n"
            "k(queue, (1,), None, y, wait_for=[gate])\n"
            "gate.set_status(0)\nqueue.finish()",
            "user-event",
        ),
        ("", "nothing"),
    ],
)
def test_what_was_not_watched_is_not_called_clean(fenced, body, code):
    done = fenced(body)
    assert (done.code, done.report["verdict"]) == (0, "incomplete")
    assert done.finding()["code"] == f"unwatched-{code}"


def test_a_launch_does_not_wait_and_may_wait_for_the_host(fenced):
    body = """
        gate = cl.UserEvent(context)
        for _ in range(40):
            put(queue, (1,), None, y, np.int32({}), wait_for=[gate])
        print("enqueued")
        gate.set_status(0)
        queue.finish()
    """
    assert fenced(body.format(0)).report["verdict"] == "pass"
    done = fenced(body.format(1024))
    assert (done.out, done.finding()["code"]) == ("enqueued\n", "out-of-bounds")


def test_a_buffer_with_no_room_for_its_copy_is_not_called_clean(with_a_failing_call):
    done = with_a_failing_call(
        "clEnqueueCopyBuffer -4",
        """
        put(queue, (1,), None, y, np.int32(0))
        cl.enqueue_copy(queue, result := np.empty(1, "float32"), y)
        print(result)
    """,
    )
    assert (done.code, done.out, done.finding()["code"]) == (0, "[1.]\n", "unwatched-no-room")


def test_a_program_without_the_recorder_is_not_called_clean(watch, stand_in):
    library = f"{stand_in()['LD_LIBRARY_PATH']}/libcuda.so.1"
    done = watch(["env", f"LD_PRELOAD={library}", "sleep", "2"], "--fence")
    assert (done.finding()["code"], "compute-sanitizer" in done.err) == (
        "unwatched-not-python",
        True,
    )


def test_a_launcher_that_only_lists_the_devices_is_no_gap(watch, gpudiag, stand_in):
    shutil.copy(shutil.which("sleep"), gpudiag.folder / "orted")
    preload = {"LD_PRELOAD": f"{stand_in()['LD_LIBRARY_PATH']}/libcuda.so.1"}
    body = f"import subprocess; subprocess.run(['./orted', '2'], env={preload})\n"
    done = watch(START + body + "put(queue, (1,), None, y, np.int32(0))", "--fence")
    assert done.report["verdict"] == "pass"
    assert "libcuda" in done.report["nodes"][0]["environment"]["loaded"]


def test_a_capture_overwrites_nothing(gpudiag):
    (gpudiag.folder / "mine").write_text("kept")
    for folder in (".", "mine", "mine/below"):
        done = gpudiag("run", "--capture", folder, "--", "touch", "ran")
        assert (done.code, (gpudiag.folder / "ran").exists()) == (2, False)


def test_faults_at_different_buffers_of_one_kernel_have_different_fingerprints(fenced):
    launches = [f"add(queue, (1024,), (64,), {pair}, np.int32(1002))" for pair in ("x, y", "y, z")]
    small = "z = cl.Buffer(context, flags.READ_WRITE, 4004)\n"
    marks = {fenced(small + launch).finding()["fingerprint"] for launch in launches}
    assert len(marks) == 2


def test_a_second_capture_goes_beside_the_first_and_holds_no_home_path(watch, gpudiag):
    program = START.replace("-DONE=1", f"-DONE=1 -DDATA={gpudiag.home}/data") + OVERRUN
    for folder in ("bug", "bug-1"):
        done = watch(program, "--capture", "bug", "--no-checks")
        assert done.result("run.capture")["metrics"]["script"] == f"{folder}/repro.py"
        launch = json.loads((gpudiag.folder / folder / "launch.json").read_text())
        assert "-DDATA=~/data" in launch["options"]


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("y[i] = x[i - 1];", "reads 1 element before the start of `x`"),
        ("y[i] = x[i - 3000];", "before the start of `x`"),
        ("float16 unused; y[i] = x[i] + x[i + 1];", "reads 1 element past the end of `x`"),
        ("if (!i) ((global uchar *)y)[-1] = ((global uchar *)y)[-1] | (x[0] < 0);", "start of `y`"),
    ],
)
def test_a_cpu_guards_both_edges_and_the_gap_that_alignment_leaves(fenced, body, says):
    source = (
        f"kernel void k(global float *x, global float *y) {{ int i = get_global_id(0); {body} }}"
    )
    done = fenced(f"cl.Program(context, {source!r}).build().k(queue, (1001,), None, x, y)")
    assert says in done.finding()["message"]


@pytest.mark.parametrize(
    ("more", "edges"),
    [("", "at both edges"), ('printf("once");', "at the end; a read before a buffer needs")],
)
def test_the_second_run_leaves_no_trace(fenced, more, edges):
    source = f"kernel void k(global int *n) {{ int16 unused; atomic_inc(n); {more} }}"
    done = fenced(f"""
        cl.Program(context, {source!r}).build().k(queue, (1,), None, n := upload(np.int32([5])))
        cl.enqueue_copy(queue, result := np.int32([0]), n)
        import os, pickle; assert pickle.loads(pickle.dumps(os._exit)) is os._exit
        print(result[0])
    """)
    assert done.out == ("once" if more else "") + "6\n"
    assert edges in done.result("run.fence")["summary"]


def test_a_read_and_a_write_have_different_fingerprints_and_name_their_test(watch):
    start = START + "import os; os.environ['PYTEST_CURRENT_TEST'] = 'a.py::test[0] (call)'\n"
    source = "kernel void k(global float *y) {{ y[{}] = y[{}]; }}"
    findings = [
        watch(
            f"{start}cl.Program(context, {source.format(*at)!r}).build().k(queue, (1,), None, y)",
            "--fence",
            "--no-checks",
        ).finding()
        for at in ((0, 1024), (1024, 0))
    ]
    assert len({each["fingerprint"] for each in findings}) == 2
    assert findings[0]["test"] == "a.py::test[0]"


def test_a_process_that_replaced_its_python_path_is_fenced(watch, gpudiag):
    (gpudiag.folder / "child.py").write_text(START + OVERRUN)
    done = watch(
        ["env", "PYTHONPATH=.", sys.executable, "-I", "child.py"], "--fence", "--no-checks"
    )
    assert done.finding()["kernel"] == "add"


def test_a_program_that_is_made_from_its_own_binary_keeps_its_source(fenced):
    done = fenced("""
        again = cl.Program(context, context.devices, program.get_info(cl.program_info.BINARIES))
        again.build().add(queue, (1024,), (64,), x, y, np.int32(1002))
    """)
    assert "reads 1 element past the end of `x`" in done.finding()["message"]
