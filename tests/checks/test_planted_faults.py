"""Every detector is seen to fire, through the real command line, on real kernels."""

import pytest

from gpudiag.checks.catalogue import CATALOGUE
from tests.support.faults import IN_ANY_BACKEND, IN_CUDA, IN_OPENCL
from tests.support.product import ROOT

OF_ANY_DEVICE = [c for c in CATALOGUE if c.scope in ("device", "pair") and c.family != "health"]


def marked(fault):
    return pytest.param(fault, marks=pytest.mark.real_caches if "cache." in fault.check else ())


@pytest.mark.parametrize("fault", [*map(marked, IN_ANY_BACKEND + IN_OPENCL)], ids=str)
def test_the_fault_is_found(gpudiag, planted, fault):
    fault.assert_found(gpudiag, planted)


def test_every_check_has_a_planted_fault():
    covered = {fault.check for fault in IN_ANY_BACKEND + IN_OPENCL + IN_CUDA}
    # The rest have theirs in test_cache_scan.py, test_health.py, test_link.py and under setup/.
    assert covered == {check.name for check in OF_ANY_DEVICE}


@pytest.mark.parametrize("fault", [each for each in IN_CUDA if each.edit], ids=str)
def test_a_fault_that_only_a_gpu_can_show_still_fits_the_source(fault):
    file, old, _ = fault.edit
    assert old in (ROOT / "gpudiag" / file).read_text()


def test_a_wait_that_hangs_after_a_fault_fails(gpudiag, planted):
    gpudiag.damage("kernels/poke.cl", "    words[index]", "    if (words) words[index]")
    args = "stream.fault", "--provoke", "--hang-timeout", 8
    done = gpudiag.check(*args, env=planted("clGetEventInfo hang"))
    assert done.code == 1
    assert "A wait never ended" in done.result("stream.fault")["summary"]


@pytest.mark.real_caches
@pytest.mark.real_start
def test_a_sound_device_passes_everything(gpudiag):
    done = gpudiag.check("--provoke", "--level", "deep", "--max-memory", "8M", "--duration", 1)
    statuses = {result["check"]: result["status"] for result in done.report["results"]}
    due = {c.name for c in OF_ANY_DEVICE if "opencl" in c.backends}
    assert {name for name in statuses if statuses[name] == "pass"} >= due
    assert (done.code, done.report["verdict"]) == (0, "pass")
    assert done.result("cache.reload")["metrics"]["hits"] == 2
    assert done.result("access.compaction")["metrics"]["fence"] == "guard pages"
    assert list(gpudiag.tmp.iterdir()) == list(gpudiag.home.iterdir()) == []


@pytest.mark.real_caches
def test_a_cache_that_is_switched_off_proves_no_hit(gpudiag):
    done = gpudiag.check("cache.reload", env={"POCL_KERNEL_CACHE": "0"})
    assert done.result("cache.reload")["skip_reason"] == "not-applicable"
