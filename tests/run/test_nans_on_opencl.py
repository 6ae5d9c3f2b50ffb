"""`run --nan` on OpenCL, where a kernel's signature gives the types."""

import subprocess
import sys

import pytest

PROGRAM = """
import numpy as np, pyopencl as cl
context = cl.create_some_context(False)
queue = cl.CommandQueue(context)
def buffer(value, dtype="float32"):
    return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.full(1000, value, dtype))
def kernel(body, name="k", of="float", before=""):
    source = f"{before} kernel void {name}(global {of} *y, global const {of} *x, float a)"
    program = cl.Program(context, source + "{ int i = get_global_id(0);" + body + "}").build()
    made = cl.Kernel(program, name)
    made.set_scalar_arg_dtypes([None, None, "float32"])
    return lambda y, x, a=0, n=1000: made(queue, (n,), None, y, x, a)
"""
LAUNCH_LINE = "program.py:12"


@pytest.fixture
def run(watch):
    return lambda body, *more: watch(PROGRAM + body, "--nan", "--no-checks", *more)


@pytest.mark.parametrize(
    ("of", "dtype", "before"),
    [
        ("float", "float32", ""),
        ("double", "float64", ""),
        ("real", "float64", "typedef double real;"),
    ],
)
def test_the_first_nan_and_its_reproducer(run, gpudiag, on_the_cpu, of, dtype, before):
    body = f"""
x, y = buffer(1, "{dtype}"), buffer(0, "{dtype}")
kernel("y[i] = x[i] + 1;", "first", "{of}", "{before}")(y, x)
kernel("y[i] = sqrt(y[i] - (i >= 700 ? 3 : 0));", "root", "{of}", "{before}")(y, x)
kernel("y[i] = 0;", "last", "{of}", "{before}")(y, x)
"""
    done = run(body, "--capture", "out")
    finding = done.finding("run.nan")
    assert (done.code, done.cause, finding["kernel"], finding["argument"]) == (
        1,
        "code",
        "root",
        "y",
    )
    said = (
        f"{LAUNCH_LINE}, in launch 2. It is in 300 elements of `y` ({dtype}[1000]), first at [700]"
    )
    assert said in finding["message"]
    assert f"`y` ({dtype}[1000]) is 2; `x` ({dtype}[1000]) is 1" in finding["message"]
    assert done.finding("run.capture")["code"] == "holds-data"
    script = [sys.executable, gpudiag.folder / "out/repro.py"]
    again = subprocess.run(script, env=on_the_cpu, capture_output=True, text=True)
    assert (again.returncode, again.stdout.split()[-1]) == (1, "y[700]")


def test_garbage_in_a_fresh_output_is_no_excuse(run):
    done = run("""
for _ in range(20):  # which leaves NaNs in the heap
    x = buffer(-1)
    buffer(-1, "int32").release()
kernel("y[i] = sqrt(x[i]);")(cl.Buffer(context, cl.mem_flags.READ_WRITE, 4000), x)
""")
    assert "1,000 elements of `y`" in done.finding("run.nan")["message"]
    assert done.cause == "code"


def test_code_that_a_library_has_generated_is_not_the_users(run):
    done = run("""
made = cl.Kernel(cl.Program(context, "kernel void k(global float *y) { *y /= *y; }").build(), "k")
made.set_args(y := buffer(0))
eval("cl.enqueue_nd_range_kernel(queue, made, (1,), None)")
""")
    assert done.result("run.nan")["metrics"]["place"].endswith("program.py:16")


def test_an_infinity_is_traced_to_where_it_arose(run):
    done = run("""
x, y, z = buffer(100), buffer(0), buffer(0)
kernel("y[i] = exp(x[i]);", "grow")(y, x)
kernel("y[i] = 2 * x[i];", "twice")(z, y)
kernel("y[i] = x[i] * a;", "scale")(x, z)
""")
    assert "infinity in `x` arose in the kernel grow" in done.finding("run.nan")["message"]


@pytest.mark.parametrize(
    "body",
    [
        'kernel("y[i] = x[i];")(buffer(np.nan), buffer(1), n=500)',  # unwritten memory
        'kernel("y[i] = a;")(buffer(0), buffer(1), np.nan)',
        'kernel("y[i] = exp(x[i]);")(buffer(0), buffer(-np.inf))',
        'kernel("y[i] = -1;", of="int")(buffer(0, "int32"), buffer(0, "int32"))',
    ],
)
def test_what_is_no_finding(run, body):
    done = run(body)
    assert (done.code, done.result("run.nan")["status"]) == (0, "pass")


def test_a_nan_from_the_data_is_not_blamed_on_a_kernel(run):
    done = run('kernel("y[i] = x[i] + 1;")(buffer(0), buffer(np.nan))')
    assert (done.code, done.finding("run.nan")["code"]) == (0, "nan-given")


def test_a_type_that_is_not_known_is_counted(run):
    done = run("""
kernel("y[i] = 1;")(buffer(0), buffer(0))
kernel("y[i].v = 0 / a;", of="S", before="typedef struct { float v; } S;")(buffer(0), buffer(0))
""")
    assert done.result("run.nan")["metrics"] == {"operations": 1, "unwatched_launches": 1}


def test_a_run_with_nothing_to_watch_does_not_pass(run):
    assert run("").result("run.nan")["skip_reason"] == "blocked"


@pytest.mark.parametrize("other", ["--fence", "--dump", "--no-record"])
def test_options_that_do_not_go_with_it(gpudiag, other):
    done = gpudiag("run", "--nan", other, "--", "true")
    assert (done.code, "--nan" in done.err) == (2, True)


def test_a_nan_from_the_data_does_not_hide_a_process_that_got_away(run):
    done = run("""
kernel("y[i] = x[i] + 1;")(buffer(0), buffer(np.nan)).wait()
import subprocess; subprocess.Popen(["sleep", "3"], stdout=-3, stderr=-3)
""")
    result = done.result("run.nan")
    assert result["skip_reason"] == "blocked"
    assert [each["code"] for each in result["findings"]] == ["nan-given", "unwatched-left-running"]
