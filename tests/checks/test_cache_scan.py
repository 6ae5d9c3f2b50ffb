"""`cache scan` and `cache.user` on a real PoCL cache, beside the program that it breaks."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_caches

PROGRAM = [sys.executable, Path(__file__).parents[1] / "support/pocl_program.py", "1", "2", "3"]


def overwrite(data, at=0.5):
    middle = int(len(data) * at)
    return data[:middle] + b"\xff" * 16 + data[middle + 16 :]


# PoCL 3.0 aborts on damaged bitcode, and 3.1 returns an error.
UNLOADABLE = r"kills the process that loads it \(SIGABRT\)|cannot be loaded \(CL_BUILD"
DAMAGE = {
    "cut bitcode": ("program.bc", lambda data: data[: len(data) // 2], "is cut off"),
    "empty bitcode": ("program.bc", lambda data: b"", "is empty"),
    "overwritten bitcode": ("program.bc", overwrite, UNLOADABLE),
    "overwritten start": ("program.bc", lambda d: d[:14] + b"\xff" * 6 + d[20:], UNLOADABLE),
    "zeroed library": ("*.so", lambda data: data[:4096].ljust(len(data), b"\0"), "ends in zeros"),
    "cut library": ("*.so", lambda data: data[: len(data) // 4], "is cut off"),
    "empty library": ("*.so", lambda data: b"", "is empty"),
}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def program_works(environ):
    return subprocess.run(PROGRAM, env=environ, capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def sound_cache(tmp_path_factory, on_the_cpu):
    home = tmp_path_factory.mktemp("home")
    assert program_works({**on_the_cpu, "HOME": str(home)})
    return home / ".cache/pocl"


@pytest.fixture
def cache(gpudiag, sound_cache):
    return shutil.copytree(sound_cache, gpudiag.home / ".cache/pocl")


def scan(gpudiag, *args, **options):
    done = gpudiag("cache", "scan", "--no-redact", "--format", "json", *args, **options)
    return done.code, done.result("cache.user")


def test_a_sound_cache_passes_and_is_left_as_it_was(gpudiag, cache):
    before = contents(gpudiag.home)
    code, result = scan(gpudiag)
    assert (code, result["summary"]) == (0, "no damage in 3 entries (PoCL)")
    assert contents(gpudiag.home) == before


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_that_breaks_the_program_is_named_and_quarantined(gpudiag, cache, kind):
    pattern, damage, says = DAMAGE[kind]
    path = sorted(cache.rglob(pattern))[1]
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert not program_works(gpudiag.environ)

    before = contents(cache)
    code, result = scan(gpudiag)
    (finding,) = result["findings"]
    assert (code, finding["code"], finding["path"]) == (1, "cache-damaged", str(path))
    assert re.search(says, finding["message"])
    assert contents(cache) == before

    code, result = scan(gpudiag, "--quarantine")
    assert (code, result["findings"][0]["code"]) == (0, "cache-quarantined")
    assert damaged in [kept.read_bytes() for kept in cache.glob(f"*quarantine/**/{path.name}")]
    assert program_works(gpudiag.environ)
    assert scan(gpudiag, gpudiag.home)[1]["status"] == "pass"


def test_the_scan_goes_on_after_each_death(gpudiag, cache):
    paths = sorted(cache.rglob("program.bc"))[::2]
    for path in paths:
        path.write_bytes(overwrite(path.read_bytes()))
    findings = scan(gpudiag, cache)[1]["findings"]
    assert sorted(finding["path"] for finding in findings) == list(map(str, paths))


def test_check_reads_the_users_cache_too(gpudiag, cache):
    next(cache.rglob("program.bc")).write_bytes(b"")
    done = gpudiag("check", "cache.user")
    assert done.code == 1
    assert "program.bc is empty. PoCL fails on it" in done.words


def test_bitcode_of_another_llvm_is_not_called_damaged_or_sound(gpudiag, cache):
    path = next(cache.rglob("program.bc"))
    data = bytearray(path.read_bytes())
    data[20] ^= 1  # in the name of the LLVM that wrote it
    path.write_bytes(re.sub(rb"\d\d(\.\d+\.\d+)", rb"99\1", data))
    code, result = scan(gpudiag)
    assert (code, result["skip_reason"], result["metrics"]["untried"]) == (3, "blocked", 1)
    assert gpudiag("check", "cache.user").code == 0


def test_without_pocl_the_bitcode_is_not_called_sound(gpudiag, cache):
    code, result = scan(gpudiag, env={"OCL_ICD_VENDORS": "/nowhere/none.icd"})
    assert (code, result["metrics"]["untried"]) == (3, 3)


def test_what_heals_itself_only_warns(gpudiag):
    folder = gpudiag.home / ".cupy/kernel_cache"
    folder.mkdir(parents=True)
    (folder / f"{'a' * 40}.cubin").write_bytes(b"junk")
    code, result = scan(gpudiag)
    assert (code, result["status"], result["findings"][0]["code"]) == (0, "warn", "cache-heals")


def test_thousands_of_findings_are_all_reported_and_all_moved(gpudiag, cache):
    """The worker's answer is over 8 MiB, and the one fatal entry is in it."""
    folder = gpudiag.home / ("deep/" * 150) / "kernel_cache"
    folder.mkdir(parents=True)
    for number in range(4500):
        (folder / f"{number:040x}.cubin").write_bytes(b"junk")
    next(cache.rglob("program.bc")).write_bytes(b"")
    code, result = scan(gpudiag, folder, cache)
    assert (code, len(result["findings"])) == (1, 4501)
    code, result = scan(gpudiag, folder, cache, "--quarantine")
    assert (code, result["summary"].partition(": ")[2]) == (0, "4,501 quarantined")
    assert not list(folder.iterdir())


def test_a_named_folder_without_a_cache_does_not_pass(gpudiag, cache):
    (empty := gpudiag.folder / "empty").mkdir()
    for folders in ([empty], [cache, empty]):
        code, result = scan(gpudiag, *folders)
        assert (code, result["skip_reason"]) == (3, "blocked")
        assert f"no kernel cache is under {empty}" in result["summary"]
