"""The second step of each check that provokes a fault: a fresh process must work."""

from gpudiag.backends import breadcrumbs
from gpudiag.probe.bench import Bench

AFTER = "in a fresh process after the fault"


def still_works(bench: Bench) -> bool:
    from gpudiag.checks.workloads.chain import works

    breadcrumbs.at(AFTER)
    return works(bench.context(), bench.rng())
