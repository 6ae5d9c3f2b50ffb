"""What only a GPU would show: SMs by name, its sensors, and the answers of CUDA-only kernels."""

import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from gpudiag.backends import sensors
from gpudiag.backends.sensors import Reading
from gpudiag.checks.compute import monitor, stress
from gpudiag.checks.compute.monitor import StressPhase
from gpudiag.checks.compute.tally import NOT_RUN, PREEMPTED, Tally, judge_tally
from gpudiag.checks.memory.errors import Errors
from gpudiag.checks.workloads import answers, products
from gpudiag.checks.workloads.blocks import BlockKernel
from gpudiag.checks.workloads.grid import Grid

WORD = 0xFFFFFFFF


def tally(sms, wrong_blocks, expected=None):
    """Of a grid that ran on these SMs."""
    found = np.zeros((len(sms), 256), np.uint32)
    found[list(wrong_blocks), 9] = 1
    reads = iter((found.tobytes(), np.array(sms, np.uint32).tobytes()))
    stream = SimpleNamespace(read=lambda _buffer: next(reads))
    context = SimpleNamespace(
        stream=stream, hardware=SimpleNamespace(units=3), on_cpu=False, alloc=int
    )
    return Grid(context, BlockKernel(None, 256), 2).tally(expected)


def test_sm_numbers_may_have_gaps():
    outcome = judge_tally(tally([0, 5, 140, 0, 5, PREEMPTED], []), "the unit")
    assert (outcome.summary, outcome.metrics["sm_coverage"]) == ("exact on all 3 SMs", 1)


def test_an_sm_that_only_a_preempted_block_may_have_seen_is_not_covered():
    outcome = judge_tally(tally([0, 5, PREEMPTED, 0, 5, 5], []), "the unit")
    assert (outcome.status, outcome.findings[0].code) == ("pass", "sms-unreached")
    assert outcome.metrics["sms_reached"] == 2


@pytest.mark.parametrize("expected", [None, np.zeros(256, np.uint32)])
def test_the_wrong_sm_is_named(expected):
    outcome = judge_tally(tally([140, 5, 0, 140, 5, 0], [0, 3], expected), "the unit")
    assert outcome.summary == "Wrong results from the unit on SM 140, in 2 of 6 blocks"
    assert (outcome.findings[0].blame, outcome.metrics["wrong_sms"]) == ("hardware", "140")


def test_blocks_that_never_ran_do_not_agree():
    assert judge_tally(tally([NOT_RUN] * 6, []), "the unit").status == "fail"


def stir(x):
    x = x * 0x9E3779B1 & WORD
    return x ^ x >> 15


def test_shuffles_as_one_thread_sees_them():
    seeds = np.frombuffer(random.Random(1).randbytes(1024), np.uint32)
    drawn = list(zip(*(each.tolist() for each in answers._draw(seeds, 100)), strict=True))
    for thread in (0, 37, 255):
        lane, total = thread % 32, 0
        for number, words in enumerate(drawn):
            x, y, z = (each[thread - lane :][:32] for each in words)
            by, r = number % 32, stir(x[y[lane] % 32])
            r = stir(r ^ y[lane ^ by])
            r = stir(r ^ z[lane - by if lane >= by else lane])
            r = stir(r ^ x[lane + by if lane + by < 32 else lane])
            total += stir(r ^ sum((word & 1) << bit for bit, word in enumerate(z)))
        assert answers.shuffle(seeds, 100)[thread] == total & WORD


@pytest.mark.parametrize("name", ["fp16", "bf16", "int8"])
@pytest.mark.parametrize(("cancelling", "rounds"), [(False, 2), (True, products.MOST_ROUNDS)])
def test_matrix_products_follow_from_their_inputs_and_stay_exact(name, cancelling, rounds):
    work = products.matrices(random.Random(1), name, cancelling=cancelling)
    inputs = (
        (work.inputs.astype(np.uint32) << 16).view(np.float32) if name == "bf16" else work.inputs
    )
    for thread in (0, 45, 255):
        a0, a1, *b = inputs[thread // 32].astype(np.float64)
        digest = 0
        for lap in range(2):
            for a, j in ((a0, 0), (a0, 1), (a1, 0), (a1, 1)):
                total = lap + rounds * (a @ b[j].T + a @ b[j + 2].T)
                assert (abs(total) + abs(a) @ (abs(b[j]) + abs(b[j + 2])).T).max() < 1 << 23
                for word in total.astype(work.kind).view(np.uint32).flat[thread % 32 :: 32]:
                    digest = stir(digest ^ int(word))
        assert work.answers(rounds, 2)[thread] == digest


def watched(monkeypatch, readings):
    monkeypatch.setattr(monitor, "INTERVAL_S", 0)
    watcher = monitor.Monitor(iter(readings).__next__)
    for _ in readings:
        watcher.sample(5e13)
    return watcher.result()


COOL = Reading(1980, 2619, 690.0, 70, 89, (sensors.POWER_CAP,))


@pytest.mark.parametrize(
    ("others", "codes"),
    [
        ([replace(COOL, held_by=(sensors.WARM,))] * 50, []),
        ([replace(COOL, held_by=(sensors.SLOWDOWN,))], []),
        ([replace(COOL, held_by=(sensors.SLOWDOWN, sensors.POWER_BRAKE))] * 20, ["throttled"]),
        ([replace(COOL, celsius=89)], ["too-hot"]),
        ([Reading(held_by=(sensors.HOT,))], ["too-hot"]),
    ],
)
def test_what_the_sensors_warn_of(monkeypatch, others, codes):
    phase = StressPhase("fp32", "the FP32 units", 5.0, 5e13, 690.0, Tally(2, (0, 1), 8), Errors())
    outcome = stress.judge(stress.StressRun((phase,), watched(monkeypatch, [COOL] * 50 + others)))
    assert [finding.code for finding in outcome.findings] == codes
    assert outcome.status == ("warn" if codes else "pass")


def test_a_long_run_keeps_a_short_series(monkeypatch):
    series = watched(monkeypatch, [COOL] * 10_000).series
    assert monitor.MOST_SAMPLES / 2 <= len(series["power_watts"]) <= monitor.MOST_SAMPLES


def test_the_load_stops_at_the_slowdown_temperature_and_is_plotted(gpudiag):
    heating = "lambda c=iter(range(85, 999)): sensors.Reading(celsius=next(c), slowdown_celsius=89)"
    gpudiag.damage("checks/compute/stress.py", "return sensors.Reading", f"return {heating}")
    done = gpudiag.check("compute.s*", "--duration", 600, "--max-memory", "1M", "-o", "r.html")
    result = done.result("compute.stress")
    assert (done.code, result["findings"][0]["code"]) == (0, "too-hot")
    assert result["series"]["temperature_celsius"] == [85, 86, 87, 88, 89]
    assert "compute.stress: temperature" in (gpudiag.folder / "r.html").read_text()


def test_a_load_that_was_asked_for_and_refused_is_no_pass(gpudiag):
    gpudiag.damage("checks/idleness.py", "False if device.busy else None", "False")
    asked, implied = (gpudiag.check("compute.stress", *args) for args in (["--duration", 9], []))
    reasons = [done.result("compute.stress")["skip_reason"] for done in (asked, implied)]
    assert reasons == ["blocked", "not-applicable"]


def test_a_configured_load_leaves_a_gate_alone(gpudiag):
    (gpudiag.folder / "gpudiag.toml").write_text('duration = 600\nmax-memory = "1M"')
    assert "add --level deep" in gpudiag.check("compute.str*", "--level", "gate").words
    assert gpudiag.check("compute.str*", "--deadline", 60).code == 2
