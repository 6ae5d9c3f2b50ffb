"""A command under `gpudiag run` behaves as it does without."""

import contextlib
import fcntl
import os
import select
import signal
import struct
import subprocess
import sys
import termios
import time

import pytest

from gpudiag.host import process_tree
from tests.engine.test_survival import eventually

pytestmark = pytest.mark.real_start

COUNTING = """
import signal, sys, time
got = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: got.append(number))
print("ready", flush=True)
while not got:
    time.sleep(0.01)
time.sleep(0.5)
print("got", *got)
sys.exit(5)
"""


def test_input_output_and_the_code_pass_through(gpudiag):
    data = bytes(range(256)) * 4000
    process = gpudiag.start("run", "--", "sh", "-c", "cat; printf e >&2", stdin=subprocess.PIPE)
    assert (*process.communicate(data), process.returncode) == (data, b"e", 0)
    assert not list(gpudiag.tmp.iterdir())


def test_the_order_of_joined_streams_is_kept(gpudiag):
    script = "for n in 1 2 3; do echo $n; echo $n$n >&2; done"
    assert (
        gpudiag("run", "sh", "-c", script, stderr=subprocess.STDOUT).out == "1\n11\n2\n22\n3\n33\n"
    )


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (["sh", "-c", "exit 7"], 7),
        (["sh", "-c", "kill -SEGV $$"], 139),
        (["nowhere"], 127),
        (["/"], 126),
    ],
)
def test_the_code_is_a_shells(watch, command, code):
    done = watch(command)
    assert (done.code, done.result("run.command")["metrics"]["exit_code"]) == (code, code)
    assert (done.out, done.report["verdict"]) == ("", "fail")


def test_a_script_with_no_first_line_runs(gpudiag):
    (script := gpudiag.folder / "plain").write_text("echo $1")
    script.chmod(0o755)
    assert gpudiag("run", "--", "./plain", "--fence").out == "--fence\n"


def test_the_environment_and_other_descriptors_arrive(gpudiag):
    reader, writer = os.pipe()
    script = f'echo "$LC_CTYPE|$A|$CUDA_LOG_FILE" > /dev/fd/{writer}'
    gpudiag("run", "sh", "-c", script, env={"A": "a b", "CUDA_LOG_FILE": "mine"}, pass_fds=[writer])
    assert os.read(reader, 99) == b"|a b|mine\n"


def test_output_that_cannot_be_written_is_no_success(gpudiag):
    with open("/dev/full", "wb") as full:
        done = gpudiag("run", "echo", "hi", stdout=full)
    assert (done.code, "No space left" in done.err) == (3, True)


def test_a_write_error_reaches_the_command(gpudiag):
    with open("/dev/full", "wb") as full:
        done = gpudiag("run", "yes", stdout=full)
    assert (done.code, "No space left" in done.err) == (128 + signal.SIGPIPE, True)


def test_a_reader_that_leaves_ends_the_command(gpudiag):
    process = gpudiag.start("run", "yes")
    process.stdout.read(10)
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (128 + signal.SIGPIPE, b"")


def test_a_background_process_is_not_waited_for_and_is_still_heard(gpudiag):
    process = gpudiag.start("run", "sh", "-c", "(until [ -e go ]; do sleep 0.1; done; echo late) &")
    assert process.wait(60) == 0
    (gpudiag.folder / "go").touch()
    assert process.stdout.read() == b"late\n"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_arrives_once(gpudiag, send, number):
    process = gpudiag.start("run", sys.executable, "-c", COUNTING, start_new_session=True)
    process.stdout.readline()
    send(process.pid, number)
    done = gpudiag.finish(process)
    assert (done.code, done.out) == (5, f"got {number:d}\n")


def test_a_signal_to_every_process_named_gpudiag_arrives_once(gpudiag):
    (script := gpudiag.folder / "counting.py").write_text(COUNTING)
    python = os.path.realpath(sys.executable)
    process = gpudiag.start("run", python, script.name, start_new_session=True)
    process.stdout.readline()
    for pid in filter(str.isdigit, os.listdir("/proc")):  # as `pkill -f gpudiag` does
        with contextlib.suppress(OSError):
            if os.getsid(int(pid)) == process.pid and b"gpudiag" in process_tree.read(
                pid, "cmdline"
            ):
                os.kill(int(pid), signal.SIGTERM)
    assert gpudiag.finish(process).out == "got 15\n"


def test_an_interrupted_run_still_writes_its_report(gpudiag):
    process = gpudiag.start("run", "-o", "r.json", "sh", "-c", "echo; exec sleep 99")
    process.stdout.readline()
    process.terminate()
    assert gpudiag.finish(process).code == 143
    assert gpudiag("report", "show", "r.json", "--format", "json").report["verdict"] == "incomplete"


@contextlib.contextmanager
def on_a_terminal(gpudiag, program=None, words=None, env=None):
    keyboard, terminal = os.openpty()
    fcntl.ioctl(keyboard, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    process = gpudiag.start(
        *(words or ("run", sys.executable, "-c", program)),
        env=env,
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )

    def until(text):
        seen = b""
        while text not in seen:
            assert select.select([keyboard], [], [], 60)[0], seen
            seen += os.read(keyboard, 4096)
        return seen

    try:
        yield process, keyboard, until
    finally:
        process.kill()


def test_a_terminal_stays_one(gpudiag):
    program = (
        "import os; print(*map(os.isatty, range(3)), *os.get_terminal_size()); print(2 * input())"
    )
    with on_a_terminal(gpudiag, program) as (process, keyboard, until):
        assert until(b"\n") == b"True True True 97 31\r\n"
        os.write(keyboard, b"ab\n")
        until(b"abab")
        assert process.wait(60) == 0


def test_ctrl_c_arrives_once(gpudiag):
    with on_a_terminal(gpudiag, COUNTING) as (process, keyboard, until):
        until(b"ready\r\n")
        os.write(keyboard, b"\x03")
        assert (until(b"\n").endswith(b"got 2\r\n"), process.wait(60)) == (True, 5)


@pytest.mark.parametrize("wrapper", [(), ("timeout", "600")], ids=["plain", "in its own group"])
def test_ctrl_c_ends_the_command_and_gpudiag_dies_of_it_too(gpudiag, wrapper):
    """A shell ends its loop only if the program died of the signal."""
    words = "run", "--", *wrapper, "sh", "-c", "echo ready; exec sleep 600"
    with on_a_terminal(gpudiag, words=words) as (process, keyboard, until):
        until(b"ready")
        os.write(keyboard, b"\x03")
        assert process.wait(60) == -signal.SIGINT


def test_check_dies_of_ctrl_c_after_its_report(gpudiag, planted):
    env = {**planted("clCreateContext hang"), "HUNG_PIDS": (pids := gpudiag.folder / "pids")}
    words = "check", "launch.atomics", "-o", "r.json"
    with on_a_terminal(gpudiag, words=words, env=env) as (process, keyboard, until):
        eventually(pids.exists)
        os.write(keyboard, b"\x03")
        until(b"INCOMPLETE")
        assert (process.wait(60), (gpudiag.folder / "r.json").exists()) == (-signal.SIGINT, True)


def test_modes_that_are_set_on_the_output_reach_the_keyboard(gpudiag):
    program = "import os, tty; tty.setcbreak(1); print('ready'); print(os.read(0, 1).hex())"
    with on_a_terminal(gpudiag, program) as (process, keyboard, until):
        until(b"ready")
        os.write(keyboard, b"k")
        until(b"6b")
        assert process.wait(60) == 0
        assert termios.tcgetattr(keyboard)[3] & termios.ICANON


def test_a_sitecustomize_keeps_working(watch, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MARK = 7")
    program = "import sys; print(sys.modules['sitecustomize'].MARK, 'gpudiag' in sys.modules)"
    assert watch(program, "--fence", env={"PYTHONPATH": str(tmp_path / "site")}).out == "7 False\n"


def test_a_timeout_shows_every_thread_and_ends_the_tree(watch):
    done = watch(
        """
        import os, signal, threading, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if not os.fork():
            os.setsid()
            print(os.getpid(), flush=True)
            time.sleep(99)  # child
        threading.Thread(target=lambda: time.sleep(99)).start()  # thread
        time.sleep(99)  # main
        """,
        *("--timeout", 3),
    )
    threads = done.result("run.command")["metrics"]["threads"]
    assert all(watch.line(name) in threads for name in ("child", "thread", "main"))
    assert (done.code, done.cause, watch.line("main") in done.err) == (124, "undecided", True)
    time.sleep(0.1)
    assert not os.path.exists(f"/proc/{done.out.strip()}/fd/0")


def test_no_stack_is_written_to_a_descriptor_that_the_program_has_reused(watch, gpudiag):
    program = """
        import os, time
        os.closerange(3, 256)
        files = [open(f"{n}.csv", "w") for n in range(9)]
        time.sleep(99)
        """
    assert watch(program, "--timeout", 2, "--no-checks").code == 124
    assert [path.read_text() for path in gpudiag.folder.glob("*.csv")] == [""] * 9
