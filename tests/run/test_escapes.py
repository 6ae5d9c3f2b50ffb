"""A process that `--fence` or `--nan` cannot watch keeps the run from passing."""

import pytest

PROGRAM = """
import subprocess, sys, pyopencl as cl
queue = cl.CommandQueue(context := cl.create_some_context(False))
program = cl.Program(context, "kernel void put(global float *y) { *y = 1; }").build()
program.put(queue, (1,), None, y := cl.Buffer(context, cl.mem_flags.READ_WRITE, 4096)).wait()
"""


@pytest.mark.parametrize(
    ("option", "seen"), [("fence", "no bad access in the 1 launch"), ("nan", "from 1 operation")]
)
@pytest.mark.parametrize(
    ("escape", "code"),
    [
        ("subprocess.Popen(['sleep', '3'], stdout=-3, stderr=-3)", "left-running"),
        ("subprocess.run([sys.executable, '-m', 'gpudiag', 'run', '--', 'true'])", "nested"),
        (
            "subprocess.run([sys.executable, '-c', 'import pyopencl, time; time.sleep(1)'], "
            "env={'PYTHONPATH': '.'})",
            "not-python",
        ),
    ],
)
def test_a_process_that_gets_away_blocks_the_result(watch, option, seen, escape, code):
    result = watch(PROGRAM + escape, f"--{option}", "--no-checks").result(f"run.{option}")
    assert [finding["code"] for finding in result["findings"]] == [f"unwatched-{code}"]
    assert (result["skip_reason"], seen in result["summary"]) == ("blocked", True)
