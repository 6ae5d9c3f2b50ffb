import pytest

from tests.support.machine import Machine


@pytest.fixture
def machine(gpudiag):
    gpudiag.environ["GPUDIAG_SYSROOT"] = gpudiag.folder / "root"
    return Machine(gpudiag.folder / "root")


@pytest.fixture
def diagnose(gpudiag):
    """Runs one check: its status and the codes of its findings; then all that they say."""

    def run(check, *args, env=None):
        result = gpudiag("check", check, "--format", "json", *args, env=env).result(check)
        codes = [finding["code"] for finding in result["findings"]]
        said = " ".join(f"{f['message']} {f['action']}" for f in result["findings"])
        return " ".join([result["status"], *codes]), said

    return run
