import hashlib
import json
import math
import os
import pickle
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudiag import kernels
from gpudiag.backends.cuda import nvrtc
from gpudiag.host.caches import formats, scan
from gpudiag.host.caches.quarantine import quarantine

JIT = "nv/6/0/33eb8ebde98f96"
CUPY = f"cupy/{'8f' * 20}.cubin"
TRITON = "triton/" + "AR3B" * 13
PYOPENCL = f"pyopencl-compiler-cache-v2-py3.11.7.final.0/{'0c' * 16}"


@pytest.fixture(scope="module")
def cubin():
    return nvrtc.compile_for(kernels.read("poke.cl"), 90)


@pytest.fixture
def root(tmp_path, cubin):
    """One sound entry in each cache, laid out as driver 580, CuPy 14 and Triton 3.6 do."""
    files = {
        "nv/index": bytes(112),
        JIT: struct.pack("<IQQQ", 0x41, 3, len(cubin), 0) + b"key" + cubin,
        CUPY: hashlib.sha1(cubin).hexdigest().encode() + cubin,
        f"{TRITON}/__grp__k.json": json.dumps(
            {"child_paths": {"k.cubin": "", "k.json": ""}}
        ).encode(),
        f"{TRITON}/k.cubin": cubin,
        f"{TRITON}/k.json": b'{"name": "k"}',
        f"{PYOPENCL}/info": pickle.dumps({"log": ""}),
        f"{PYOPENCL}/binary": cubin,
        "notes/empty.so": b"",
        f"notes/{'ab' * 20}.cubin": cubin,
    }
    for name, data in files.items():
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).write_bytes(data)
    return tmp_path / "root"


def scanned(*roots, budget=math.inf):
    return scan.scan(roots, budget, lambda: None)


def test_sound_entries_are_counted_once_and_other_files_ignored(root):
    (root / "loop").symlink_to(root)
    os.mkfifo(root / TRITON / "pipe.json")
    found = scanned(root, root / "cupy", root / "absent")
    assert found.entries == {"CUDA JIT": 1, "CuPy": 1, "Triton": 1, "pyopencl": 1}
    assert found.damage == found.hindrances == []


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize(
    ("name", "heals"),
    [
        (JIT, True),
        (CUPY, True),
        (f"{TRITON}/k.cubin", False),
        (f"{TRITON}/k.json", False),
        (f"{TRITON}/__grp__k.json", False),
        (f"{PYOPENCL}/binary", False),
    ],
)
def test_a_cut_file_is_named(root, name, heals, share):
    os.truncate(root / name, int((root / name).stat().st_size * share))
    assert [(d.path, d.heals) for d in scanned(root).damage] == [(str(root / name), heals)]


def test_a_cache_behind_a_link_is_scanned(root, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/cupy").symlink_to(root / "cupy")
    assert scanned(tmp_path / "home").entries == {"CuPy": 1}


def test_a_pickle_is_never_loaded(root):
    (root / PYOPENCL / "info").write_bytes(b"cos\nmkdir\n(V" + bytes(root / "ran") + b"\ntR.")
    scanned(root)
    assert not (root / "ran").exists()


def test_only_an_old_lock_is_stale(root):
    lock = (root / PYOPENCL).with_name("lock")
    lock.touch()
    assert scanned(root).damage == []
    os.utime(lock, (0, 0))
    assert [damage.path for damage in scanned(root).damage] == [str(lock)]


def test_a_scan_without_time_says_so(root):
    assert scanned(root, budget=-1).out_of_time


def test_a_full_disk(root, monkeypatch):
    full = os.statvfs_result((4096, 4096, 1000, 3, 3, 100, 50, 50, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _path: full)
    assert scanned(root).hindrances == [scan.Hindrance(scan.Obstacle.DISK_FULL, str(root))]


def test_wrong_permissions(root, monkeypatch):
    """In a child that is not root, as root may read and write anything."""
    (root / TRITON / "k.cubin").chmod(0)
    root.chmod(0o555)
    monkeypatch.chdir(root)
    monkeypatch.setattr(scan, "_resolved", lambda path: path)  # the folders above are private
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    try:
        if os.getuid() == 0:
            os.setuid(65534)
        found = {(each.obstacle, Path(each.path).name) for each in scanned(Path()).hindrances}
        os._exit(found != {("unwritable", ""), ("unreadable", "k.cubin")})
    finally:
        os._exit(2)


def test_quarantine_overwrites_nothing(root):
    for junk in (b"f1", b"f2"):
        (root / CUPY).write_bytes(junk)
        list(quarantine(scanned(root).damage))
    kept = root.with_name("root.gpudiag-quarantine") / "cupy"
    assert {path.read_bytes() for path in kept.iterdir()} == {b"f1", b"f2"}


@given(share=st.floats(0, 0.999))
def test_any_cut_of_an_elf_file_is_seen(tmp_path_factory, cubin, share):
    path = tmp_path_factory.getbasetemp() / "cut.cubin"
    path.write_bytes(cubin[: int(len(cubin) * share)])
    assert formats.elf_problem(path)


@given(start=st.sampled_from([b"", b"\x7fELF\2\1", b"BC\xc0\xde"]), rest=st.binary(max_size=200))
def test_junk_is_never_taken_for_both_formats(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "junk"
    path.write_bytes(start + rest)
    assert formats.elf_problem(path) or formats.bitcode_problem(path)


@pytest.mark.parametrize(
    "files",
    [
        ["my_project_with_32_characters_xx/cuda_utils.py", "my_project_with_32_characters_xx/k.so"],
        [f"{'ab' * 16}/cuda_utils.py", f"{'ab' * 16}/settings.json"],
        [f"{'ab' * 16}/cuda_utils.so", f"{'ab' * 16}/notes.txt"],
        [f"{'ab' * 16}/__grp__k.json", f"{'ab' * 16}/src/main.c"],
        [f"builds/{'ab' * 20}.cubin"],
        ["pyopencl-compiler-cache-notes/drafts/info"],
    ],
)
def test_files_that_only_resemble_an_entry_are_left_alone(tmp_path, files):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("my own text")
    found = scanned(tmp_path)
    assert (found.entries, found.damage) == ({}, [])


@pytest.mark.parametrize(
    ("missing", "heals"),
    [("k.ttir", []), ("k.llir", []), ("k.ptx", []), ("k.json", [True]), ("k.cubin", [False])],
)
def test_triton_needs_only_the_binary_and_the_metadata(root, missing, heals):
    listed = dict.fromkeys(["k.cubin", "k.json", missing], "")
    (root / TRITON / "__grp__k.json").write_text(json.dumps({"child_paths": listed}))
    (root / TRITON / missing).unlink(missing_ok=True)
    assert [damage.heals for damage in scanned(root).damage] == heals
