"""What a worker runs to list one API's devices."""

from gpudiag.backends import breadcrumbs, entry, nvml
from gpudiag.backends.listing import Listing
from gpudiag.model.device import Backend
from gpudiag.probe.bench import Bench
from gpudiag.probe.inventory import NVML

PREFIX = "setup.list-"


def probe(bench: Bench) -> Listing:
    api = bench.check.removeprefix(PREFIX)
    breadcrumbs.at("while listing devices")
    return nvml.list_loads() if api == NVML else entry.list_devices(Backend(api))
