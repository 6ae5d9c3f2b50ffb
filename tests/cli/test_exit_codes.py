import pytest

from gpudiag.cli.exit_codes import CONVENTIONS
from tests.support.reports import report, result

TABLE = {"default": "0 0 1 3 2", "nagios": "0 1 2 3 3", "npd": "0 0 1 2 2", "slurm": "0 0 1 0 0"}


@pytest.mark.parametrize("name", TABLE)
def test_the_table(gpudiag, name):
    codes = [CONVENTIONS[name].code(report(result(w))) for w in ("pass", "warn", "fail", "blocked")]
    mistyped = gpudiag("check", "--levle", "gate", f"--exit-codes={name}")
    assert [*codes, mistyped.code] == list(map(int, TABLE[name].split()))
    assert "--levle" in mistyped.err
    assert ("UNKNOWN" in mistyped.out) == (name in ("nagios", "npd"))


@pytest.mark.parametrize(
    ("name", "code", "start"),
    [
        ("nagios", 2, "GPUDIAG CRITICAL - setup.gpu-count: 0 GPUs"),
        ("npd", 1, "FAIL: setup.gpu-count"),
    ],
)
def test_monitors_get_their_own_line(gpudiag, name, code, start):
    done = gpudiag("check", "setup.shm", "--expect-gpus", 1, "--exit-codes", name)
    assert (done.code, done.out[: len(start)]) == (code, start)


def test_slurm_drains_for_a_hang_that_the_deadline_cut_short(gpudiag, stand_in):
    args = "check", "--backend", "cuda", "--exit-codes", "slurm", "--deadline"
    assert gpudiag(*args, 8, env=stand_in(hang=1)).code == 1
    assert gpudiag(*args, 0.01, env=stand_in()).code == 0


@pytest.mark.parametrize("mistake", ['levle = "gate"', "level = gate"])
def test_a_mistake_in_the_configuration_drains_no_node(gpudiag, mistake):
    (gpudiag.folder / "gpudiag.toml").write_text(f'{mistake}\nexit-codes = "slurm"')
    done = gpudiag("check")
    assert (done.code, "gpudiag.toml" in done.err) == (0, True)


def test_a_bug_of_ours_drains_no_node(gpudiag):
    gpudiag.damage(
        "engine/run.py", "    try:\n        scratch", "    1 / 0\n    try:\n        scratch"
    )
    assert [gpudiag("check", "--exit-codes", name).code for name in ("slurm", "default")] == [0, 3]
