"""Which limit is named. tests/gpu/test_run.py has the driver refuse such launches."""

from dataclasses import replace

import pytest

from gpudiag.launch.limits import LaunchLimits, broken_limits, unexplained_refusal
from gpudiag.launch.record import Launch

H100 = LaunchLimits(
    threads=1024,
    block=(1024, 1024, 64),
    grid=(2**31 - 1, 65_535, 65_535),
    shared=232_448,
    kernel_threads=512,
    static_shared=1024,
    dynamic_shared=48_128,
    registers=128,
    resident_blocks=264,
)
PLAIN = Launch("cuda", "k", None, block=(32, 1, 1), grid=(1, 1, 1))


@pytest.mark.parametrize(
    ("allowed", "refused", "says"),
    [
        ({"block": (1, 1, 64)}, {"block": (1, 1, 65)}, "65 threads along z"),
        ({"block": (512, 1, 1)}, {"block": (513, 1, 1)}, "128 registers a thread, allows 512"),
        ({"grid": (1, 65_535, 1)}, {"grid": (1, 65_536, 1)}, "65,536 blocks along y"),
        ({}, {"grid": (0, 1, 1)}, "The launch is empty"),
        ({"shared": 48_128}, {"shared": 48_129}, "this kernel allows 48,128"),
        ({}, {"shared": 231_425}, "232,449 bytes of shared memory; this device allows 232,448"),
        ({"grid": (4, 1, 1), "cluster": (2, 1, 1)}, {"grid": (3, 1, 1)}, "the cluster's 2"),
        ({"grid": (16, 1, 1), "cluster": (8, 1, 1)}, {"cluster": (16, 1, 1)}, "kernel allows 8"),
        ({"grid": (132, 2, 1), "cooperative": True}, {"grid": (265, 1, 1)}, "runs 264 at once"),
        ({"grid": (265, 1, 1)}, {"cooperative": True}, "cooperative grid has 265"),
    ],
)
def test_one_step_past_a_limit(allowed, refused, says):
    launch = replace(PLAIN, **allowed)
    assert not list(broken_limits(launch, H100))
    (broken,) = broken_limits(replace(launch, **refused), H100)
    assert says in broken.problem


def test_a_kernel_that_has_opted_in_to_wide_clusters_is_not_told_to():
    launch = replace(PLAIN, grid=(32, 1, 1), cluster=(32, 1, 1), cluster_opt_in=True)
    assert not list(broken_limits(launch, H100))
    assert "32 blocks, which may be too many" in unexplained_refusal(launch).problem


@pytest.mark.parametrize(
    ("launch", "as_flags", "says"),
    [
        (replace(PLAIN, block=(1000, 1, 1)), False, "Use grid (2,1,1) and block (512,1,1)"),
        (replace(PLAIN, block=(1000, 1, 1)), True, "Use --global 1024,1,1 --local 512,1,1"),
        (
            Launch("opencl", "k", None, threads=(100,), block=(64,)),
            False,
            "Use global size (128) and local size (64), which is 2 blocks of 64, and guard",
        ),
    ],
)
def test_the_way_out_is_in_the_users_own_terms(launch, as_flags, says):
    (broken,) = broken_limits(launch, H100, as_flags=as_flags)
    assert says in broken.action
