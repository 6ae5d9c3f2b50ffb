import pytest

from gpudiag.engine.gpu_count import judge_count
from gpudiag.host.pci import AMD, INTEL, NVIDIA, Card
from gpudiag.model.device import Device, DeviceKind

# name: the card on the bus, and the platform that shows it if it is usable
HARDWARE = {
    "nvidia": (Card("0000:01:00.0", NVIDIA, "", "nvidia"), "CUDA"),
    "nvidia2": (Card("0000:02:00.0", NVIDIA, "", "nvidia"), "CUDA"),
    "guest": (Card("0000:03:00.0", NVIDIA, "", "vfio-pci"), ""),
    "amd": (Card("0000:04:00.0", AMD, "", "amdgpu"), "AMD Accelerated Parallel Processing"),
    "arc": (Card("0000:05:00.0", INTEL, "", "xe"), "Intel(R) OpenCL Graphics"),
    "igpu": (Card("0000:00:02.0", INTEL, "", "i915"), "Intel(R) OpenCL Graphics"),
}


@pytest.mark.parametrize(
    ("usable", "unusable", "counted"),
    [
        ("igpu", "nvidia", 0),
        ("amd", "nvidia", 0),
        ("igpu", "amd", 0),
        ("nvidia igpu", "nvidia2", 1),
        ("nvidia", "nvidia2", 1),  # a job that was given one of them
        ("nvidia", "amd igpu", 1),
        ("arc", "amd", 1),
        ("igpu", "guest", 1),
        ("igpu", "", 1),
        ("nvidia igpu", "", 2),
    ],
)
def test_no_other_gpu_counts_in_place_of_an_unusable_card(usable, unusable, counted):
    cards = [HARDWARE[name][0] for name in f"{usable} {unusable}".split()]
    devices = [
        Device(
            id=f"opencl:{number}",
            physical_id=name,
            kind=DeviceKind.GPU,
            name=name,
            pci=HARDWARE[name][0].address,
            platform=HARDWARE[name][1],
        )
        for number, name in enumerate(usable.split())
    ]
    statuses = [judge_count(devices, cards, n).status for n in (counted, counted + 1)]
    assert statuses == ["pass", "fail"]


def test_a_missing_gpu_is_not_answered_with_allow_cpu(gpudiag):
    done = gpudiag("check", "launch.atomics", "--expect-gpus", 1)
    assert done.code == 1
    assert "--allow-cpu" not in done.words
