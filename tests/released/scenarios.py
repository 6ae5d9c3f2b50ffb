"""Faults whose fingerprints a site may have accepted. Each plants one, and gives `check`'s
arguments and environment."""

from tests.support.machine import Machine


def _machine(gpudiag):
    gpudiag.environ["GPUDIAG_SYSROOT"] = gpudiag.folder / "root"
    return Machine(gpudiag.folder / "root")


def _nvml(check, **fakes):
    return lambda _gpudiag, fixture: ([check], fixture("with_nvml")(**fakes))


def _opencl(check, fault):
    return lambda _gpudiag, fixture: ([check, "--allow-cpu"], fixture("planted")(fault))


def _no_driver(gpudiag, _fixture):
    _machine(gpudiag).without_module()
    return ["setup.driver"], {}


def _dangling_icd(gpudiag, _fixture):
    _machine(gpudiag).remove("sys/bus").write("etc/OpenCL/vendors/old.icd", "/gone/libold.so")
    return ["setup.opencl"], {"OCL_ICD_VENDORS": None}


def _damaged_cache(gpudiag, _fixture):
    entry = gpudiag.home / ".cache/pocl/kcache/AB" / ("A" * 37)
    entry.mkdir(parents=True)
    (entry / "program.bc").touch()
    return ["cache.user", "--allow-cpu"], {}


SCENARIOS = {
    "ecc-corrected": _nvml("health.ecc", corrected="1,3"),
    "ecc-uncorrected": _nvml("health.ecc", uncorrected="0,1"),
    "link-errors": _nvml("health.links", replays="0,500"),
    "reset-needed": _nvml("health.repairs", field_230=1),
    "reset-pending": _nvml("health.repairs", rows=1, pending=1),
    "throttled": _nvml("health.throttling", reasons="0x48"),
    "missing-gpu": lambda _, fixture: (["setup.shm", "--expect-gpus=2"], fixture("stand_in")()),
    "crash": _opencl("launch.atomics", "clFinish crash"),
    "no-driver": _no_driver,
    "icd-dangling": _dangling_icd,
    "cache-damaged": _damaged_cache,
}
