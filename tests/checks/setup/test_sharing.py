import pytest

from gpudiag.backends.listing import Listing, Load, Process
from gpudiag.checks.setup import sharing
from gpudiag.model.device import Device, DeviceKind
from gpudiag.probe.inventory import Inventory

GIB = 1 << 30
TRAINING = (Process(7, None, None), Process(4242, "python3", 60 * GIB))


@pytest.mark.parametrize(
    ("traits", "processes", "expected"),
    [
        ({}, (), "pass"),
        ({"free_bytes": 20 * GIB}, TRAINING, "pass memory-held"),
        ({"free_bytes": GIB // 2}, TRAINING, "warn memory-held"),
        ({"free_bytes": GIB // 2}, (), "warn memory-held"),
        ({"exclusive": True}, (), "pass exclusive-mode"),
        ({"exclusive": True, "busy": True}, TRAINING, "warn exclusive-mode-taken memory-held"),
        ({"exclusive": True, "compute_mode": "prohibited"}, (), "fail compute-prohibited"),
        ({"watchdog": True}, (), "pass display-watchdog"),
    ],
)
def test_company_is_named_and_warns_only_if_it_shuts_others_out(traits, processes, expected):
    about = {"platform": "CUDA", "uuid": "a", "memory_bytes": 80 * GIB, "free_bytes": 79 * GIB}
    gpu = Device(id="cuda:0", kind=DeviceKind.GPU, name="H100", chosen=True, **about | traits)
    nvml = Listing(loads=(Load("a", "H100", None, None, processes=processes),))
    outcome = sharing.judge(Inventory((gpu,), {"nvml": nvml}))
    assert " ".join([outcome.status, *(f.code for f in outcome.findings)]) == expected
    assert ("python3 (pid 4242, 60 GiB)" in outcome.summary) == bool(processes)


def test_the_page_cache_in_a_gh200s_memory_is_no_other_job():
    about = {"platform": "CUDA", "uuid": "a", "memory_bytes": 96 * GIB, "free_bytes": GIB // 2}
    gpu = Device(id="cuda:0", kind=DeviceKind.GPU, name="GH200", chosen=True, **about)
    nvml = Listing(loads=(Load("a", "GH200", None, None, numa_node=True),))
    assert sharing.judge(Inventory((gpu,), {"nvml": nvml})).findings == ()
