"""How much memory is taken, and whether each fault model finds the faults that it is for."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudiag.backends import nvml
from gpudiag.backends.errors import Unavailable
from gpudiag.backends.protocol import Hardware
from gpudiag.checks.idleness import is_idle
from gpudiag.checks.memory import plan
from gpudiag.checks.memory.allowance import MIB, decide
from gpudiag.checks.workloads.region import allocated
from gpudiag.model.device import Device, DeviceKind
from gpudiag.probe.bench import Options
from gpudiag.probe.level import Level
from tests.support.faults import MEMORY, stuck_when

GIB = 1024 * MIB
H100 = Hardware(132, 50 * MIB, 80 * GIB, host_memory=False, fp64=True)


@pytest.mark.parametrize(
    ("level", "idle", "display", "mebibytes"),
    [
        ("gate", True, False, 200),
        ("standard", True, False, 75 * 1024),
        ("standard", True, True, 60 * 1024),
        ("deep", True, False, 80 * 1024 - 64),
        ("deep", False, False, 200),
        ("deep", None, False, 200),
    ],
)
def test_how_much_of_80_gib_is_taken(level, idle, display, mebibytes):
    options = Options(level=Level(level))
    assert decide(H100, 80 * GIB, options, idle=idle, display=display).nbytes == mebibytes * MIB


@given(
    st.integers(8 * MIB, 200 * GIB),
    st.sampled_from(Level),
    st.none() | st.integers(MIB, 300 * GIB),
    st.none() | st.booleans(),
    st.booleans(),
)
def test_it_never_takes_more_than_it_may(free, level, most, idle, of_the_host):
    hardware, options = (
        replace(H100, host_memory=of_the_host),
        Options(level=level, max_memory=most),
    )
    nbytes = decide(hardware, free, options, idle=idle, display=False).nbytes
    assert MIB <= nbytes <= min(free, most or free)
    if of_the_host or not idle:
        assert nbytes <= free // 8


@pytest.mark.parametrize(
    ("traits", "free_now", "idle"),
    [
        ({}, 79, True),
        ({"busy": True, "uuid": "50"}, 79, False),
        ({"busy": True, "uuid": "0"}, 79, True),
        ({"busy": True, "uuid": "5", "watchdog": True}, 79, True),
        ({"free_bytes": 60 * GIB, "watchdog": True}, 59, False),
        ({"busy": None}, 79, None),
        ({"free_bytes": 60 * GIB}, 59, False),
        ({"free_bytes": 78 * GIB, "watchdog": True}, 77, True),
        ({}, 70, False),
        ({"free_bytes": 60 * GIB, "uuid": "GH200"}, 59, True),
    ],
)
def test_a_job_that_holds_memory_or_has_just_started_counts(traits, free_now, idle, monkeypatch):
    monkeypatch.setattr(nvml, "utilisation", int)  # so the UUID is the percentage
    monkeypatch.setattr(nvml, "process_count", lambda _uuid: 1)
    monkeypatch.setattr(nvml, "is_numa_node", lambda uuid: uuid == "GH200")
    monkeypatch.setattr("time.sleep", float)
    traits = {"busy": False, "memory_bytes": 80 * GIB, "free_bytes": 80 * GIB, **traits}
    device = Device(id="cuda:0", kind=DeviceKind.GPU, name="", **traits)
    assert is_idle(device, SimpleNamespace(free_memory=lambda: free_now * GIB)) is idle


def test_scattered_memory_is_taken_in_smaller_pieces_and_given_back():
    held = []

    def alloc(nbytes):
        if nbytes > 300 * MIB or sum(held) + nbytes > 1000 * MIB:
            raise Unavailable("cuMemAlloc", "CUDA_ERROR_OUT_OF_MEMORY")
        held.append(nbytes)
        return SimpleNamespace(nbytes=nbytes, free=lambda: held.remove(nbytes))

    with allocated(SimpleNamespace(alloc=alloc, hardware=H100), 4 * GIB, spare=100 * MIB) as pieces:
        assert 750 * MIB < sum(piece.nbytes for piece in pieces) == sum(held) <= 900 * MIB
    assert held == []


def test_deep_tries_every_bit_and_every_word_of_twenty():
    patterns = [step.pattern for step in plan.patterns(Level.DEEP, random.Random(1))]
    assert len({(p.key, p.mask) for p in patterns if p.kind is plan.PatternKind.WALKING}) == 64
    assert {p.key for p in patterns if p.kind is plan.PatternKind.MODULO} == set(range(20))


@pytest.mark.parametrize(
    ("model", "edit"),
    [
        ("walking bits", stuck_when("new_kind == WALKING")),
        ("moving inversions", stuck_when("new_kind == CONSTANT && descending")),
        ("random", stuck_when("new_kind == RANDOM")),
        ("block move", (MEMORY, "*a = from_b,", "*a = LANE ? from_b : from_a,")),
        (
            "modulo 20",
            (MEMORY, "uint lane = 1; lane < 4", "uint lane = i != 77 * 5 + key / 4; lane < 4"),
        ),
    ],
)
def test_an_error_is_laid_to_the_model_that_met_it(gpudiag, model, edit):
    gpudiag.damage(*edit)
    result = gpudiag.check("memory.patterns", "--max-memory", "2M").result("memory.patterns")
    assert f"under the model '{model}'" in result["summary"]
    assert result["rerun"].endswith("--max-memory 2097152")


def test_the_report_gives_the_share(gpudiag):
    result = gpudiag.check("memory.patterns", "--max-memory", "3.5MiB").result("memory.patterns")
    assert result["metrics"]["tested_bytes"] == 3 * MIB
    assert 0 < result["metrics"]["share_of_free"] < 0.1
    assert result["metrics"]["models"].count(",") == 5


@pytest.mark.parametrize("text", ["", "-1G", "0", "100", "1e9", "G", "1 GG", "nan", "9" * 400])
def test_a_bad_size_is_wrong_usage(gpudiag, text):
    done = gpudiag("check", f"--max-memory={text}")
    assert (done.code, "--max-memory" in done.err) == (2, True)
