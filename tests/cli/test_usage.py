import json
import os
import pty
import subprocess
import sys

import pytest

from gpudiag.checks.catalogue import CATALOGUE

QUICK = "launch.atomics"


@pytest.mark.parametrize(
    ("args", "says"),
    [
        ("chekc", "Did you mean check?"),
        ("check lanch.limits", "Did you mean launch.limits?"),
        ("check strem", "Did you mean stream?"),
        ("check nccl", "Did you mean link.collective?"),
        ("check Memory", "Did you mean memory?"),
        ("list acess", "Did you mean access?"),
        ("check stream.fault", "needs --provoke"),
        ("check cache --level gate", "add --level standard"),
        ("check --device opencl:9", "Did you mean opencl:0?"),
        ("check --device 0", "Did you mean opencl:0?"),
        ("check --device cuda:0", "No device is called 'cuda:0' ("),
        ("check --deadline 0", "above 0"),
        ("check --deadline nan", "above 0"),
        ("check --deadline soon", "above 0"),
        ("check --seed -1", "--seed"),
        ("check -o missing/report.json", "its folder does not exist"),
        ("check -o /proc/report.json", "cannot be written"),
        ("check -o home", "it is a folder"),
        ("check -o report.pdf", "must end in one of"),
        ("check --python /nowhere", "neither a Python nor"),
        ("cache scan missing", "does not exist"),
    ],
)
def test_wrong_usage_is_refused_with_the_way_out(gpudiag, args, says):
    done = gpudiag(*args.split())
    assert (done.code, done.out) == (2, "")
    assert says in done.words


def test_list_gives_the_whole_catalogue(gpudiag):
    listed = json.loads(gpudiag("list", "--format", "json").out)["checks"]
    assert [check["name"] for check in listed] == [check.name for check in CATALOGUE]
    assert max(map(len, gpudiag("list").out.splitlines())) <= 80


def test_devices_as_json(gpudiag):
    listing = json.loads(gpudiag("devices", "--format", "json").out)
    assert [(device["id"], device["kind"]) for device in listing["devices"]] == [
        ("opencl:0", "cpu")
    ]
    assert listing["apis"]["cuda"]["note"]


def test_files_take_their_format_from_the_extension(gpudiag):
    done = gpudiag("check", QUICK, "--allow-cpu", "-o", "a.json", "-o", "b.txt")
    assert json.loads((gpudiag.folder / "a.json").read_text())["verdict"] == "pass"
    assert (gpudiag.folder / "b.txt").read_text() == done.out
    assert done.err == ""


def test_a_report_that_cannot_be_delivered_does_not_pass(gpudiag):
    with open("/dev/full", "wb") as full:
        done = gpudiag("check", QUICK, "--allow-cpu", stdout=full)
    assert (done.code, done.words) == (
        3,
        "The output could not be written: No space left on device.",
    )


def test_a_log_behind_dev_stdout_is_added_to_and_not_replaced(gpudiag):
    log = gpudiag.folder / "job.log"
    log.write_text("earlier\n")
    with log.open("ab") as file:
        gpudiag("check", "setup.shm", "--format", "npd", "-o", "/dev/stdout", stdout=file)
    assert [line[:7] for line in log.read_text().splitlines()] == ["earlier", "PASS: 1", "PASS: 1"]


def test_a_reader_that_leaves_does_not_change_the_verdict(gpudiag):
    reading, writing = os.pipe()
    os.close(reading)
    done = gpudiag("check", QUICK, "--allow-cpu", stdout=writing)
    os.close(writing)
    assert (done.code, done.err) == (0, "")


def test_strict_makes_a_warning_fail(gpudiag, planted):
    done = gpudiag.check("stream.latency", "--strict", env=planted("clFinish slow"))
    assert (done.code, done.report["verdict"]) == (1, "fail")


@pytest.mark.parametrize("no_color", [None, "1"])
def test_a_terminal_gets_progress_and_colour_unless_no_color(gpudiag, no_color):
    screen, terminal = pty.openpty()
    env = {"TERM": "xterm", "NO_COLOR": no_color, "COLUMNS": "80"}
    run = gpudiag.start("check", QUICK, "--allow-cpu", env=env, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, pytest.raises(OSError, match="Input/output"):
        while True:
            shown += file.read(4096)
    assert run.wait() == 0
    assert b"1 check found no fault" in shown
    assert (b"\033[" in shown) == (b"launch.atomics on opencl:0" in shown) == (not no_color)


def test_the_parent_loads_no_driver_and_no_numpy(gpudiag):
    program = (
        "import atexit, sys; from gpudiag.cli.main import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    command = [sys.executable, "-c", program, "check", QUICK, "cache.user", "--allow-cpu"]
    done = subprocess.run(command, env=gpudiag.environ, capture_output=True, text=True, check=True)
    loaded = {name.partition(".")[0] for name in done.stderr.split()}
    assert "gpudiag" in loaded
    assert not loaded & {"numpy", "pyopencl", "cuda", "pynvml"}
