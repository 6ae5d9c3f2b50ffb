"""The root failure is found in a log however it was encoded, wrapped or quoted."""

import bz2
import gzip
import json
import lzma
import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudiag.explain import prefilter, source
from gpudiag.knowledge import parse_toml
from gpudiag.knowledge.advice import classes
from tests.support.logs import diagnoses, root_class

LOGS = parse_toml((Path(__file__).parent / "logs.toml").read_text())
CASES = [
    pytest.param(log, None if name == "none" else name, id=f"{name}-{number}")
    for name, logs in LOGS.items()
    for number, log in enumerate(logs)
]
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"


def each_line(change):
    return lambda log: "\n".join(map(change, log.split("\n")))


FORMS = {
    "as it is": str,
    "CRLF": lambda log: log.replace("\n", "\r\n"),
    "colours": each_line(lambda line: "\x1b[1;31m" + line.replace(": ", "\x1b[0m: ") + "\x1b[K"),
    "after a progress bar": lambda log: "\r 10%|█  | 1/10\r 20%|██ | 2/10\r" + log,
    "UTF-16": lambda log: log.encode("utf-16"),
    "UTF-16 with no mark": lambda log: log.encode("utf-16-be"),
    "invalid bytes": lambda log: b"\xff\xc0\x80 \xe2\n" + log.encode() + b"\n\xf5",
    "gzip": lambda log: gzip.compress(log.encode()),
    "gzip of UTF-16": lambda log: gzip.compress(log.encode("utf-16")),
    "bzip2": lambda log: bz2.compress(f"{log}\n".encode()),
    "xz": lambda log: lzma.compress(log.encode()),
    "CI and rank": each_line("2026-01-05T10:00:01.1234567Z [default2]:{}".format),
    "Markdown quote": each_line("> {}".format),
    "Docker's JSON": each_line(lambda line: json.dumps({"log": line + "\n", "stream": "stderr"})),
    "one JSON string": lambda log: json.dumps({"level": "info", "text": log}),
}
WRAPS = {
    "by a terminal": lambda line, n: [line[at : at + n] for at in range(0, len(line), n)],
    "between words": lambda line, n: textwrap.wrap(line, n),
}


def test_every_class_has_a_log():
    assert set(LOGS) == {*classes(), "none"}


@pytest.mark.parametrize(("log", "expected"), CASES)
def test_the_root_in_every_form(log, expected):
    assert {name: root_class(form(log)) for name, form in FORMS.items()} == dict.fromkeys(
        FORMS, expected
    )


@pytest.mark.parametrize(("log", "expected"), CASES)
@pytest.mark.parametrize("how", WRAPS)
def test_the_root_of_a_wrapped_log(log, expected, how):
    for width in (40, 60, 80):
        wrapped = each_line(lambda line, n=width: "\n".join(WRAPS[how](line, n)))(log)
        assert root_class(wrapped) == expected, wrapped


@given(st.integers(0, 900), st.sampled_from(["\n", "\r\n", "\r", " "]))
def test_it_is_found_wherever_blocks_and_pieces_end(offset, end):
    filler = f"step 1, loss 2.0{end}" * 120 + "x" * offset + " "
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BLOCK", 700)
        (found,) = diagnoses(filler + ILLEGAL + end + filler)
    assert (found.failure_class, found.count) == ("illegal-access", 1)
    assert found.line == filler.count("\n") + 1


def test_ranks_fold_and_consequences_follow():
    timeout = (
        "[rank{0}]: [Rank {0}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)\n"
    )
    log = "start\n" + "".join(f"[rank{rank}]: {ILLEGAL}\n" for rank in range(64))
    root, consequence = diagnoses(log + "".join(map(timeout.format, range(64, 70))))
    assert (root.line, root.count, root.ranks) == (2, 64, tuple(range(64)))
    assert "points at the wrong line" in root.message
    assert (consequence.failure_class, consequence.relation) == ("timeout", "consequence")


def test_a_flood_hides_no_root(monkeypatch):
    monkeypatch.setattr(prefilter, "BUDGET", 2000)
    xid = "[{0}.5] NVRM: Xid (PCI:0000:3b:00): {1}, pid={0}\n"
    flood = "".join(xid.format(n, 13) + f"open: Invalid argument ({n})\n" for n in range(9000))
    assert diagnoses(flood + xid.format(1, 48))[0].error == "Xid 48"


def test_a_long_line_is_quoted_at_its_message():
    (found,) = diagnoses("0.123 " * 200_000 + ILLEGAL + " 0.5" * 100_000)
    assert "illegal memory access" in found.quote
    assert len(found.quote) < 220


@given(
    st.lists(
        st.binary(max_size=30)
        | st.sampled_from(
            [ILLEGAL.encode(), b"\n", b"\r", b'{"', b"\\ud800", b"\\n", b'"', b"Xid 7"]
        )
    )
)
def test_no_bytes_break_it(parts):
    log = b"log\n" + b"".join(parts)
    assert all(1 <= found.line <= log.count(b"\n") + 1 for found in diagnoses(log))


def oom(wanted, free, own, allocated, unused):
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {wanted} GiB. GPU 0 has a "
        f"total capacity of 24.00 GiB of which {free} GiB is free. Including non-PyTorch memory, "
        f"this process has {own} GiB memory in use. Of the allocated memory {allocated} GiB is "
        f"allocated by PyTorch, and {unused} GiB is reserved by PyTorch but unallocated."
    )


OLD_OOM = (
    "RuntimeError: CUDA out of memory. Tried to allocate 512.00 MiB (GPU 0; 16.00 GiB total "
    "capacity; {} GiB already allocated; 100.00 MiB free; {} GiB reserved in total by PyTorch)"
)
LAUNCH = "CUDALaunch Error: CUDA_ERROR_INVALID_VALUE\n grid=({}), block=({})"
SM = (
    "UserWarning: GPU with CUDA capability sm_{} is not compatible with the current PyTorch "
    "installation.\nThe current PyTorch install supports CUDA capabilities sm_75 sm_80 sm_90."
)


@pytest.mark.parametrize(
    ("log", "says"),
    [
        (LAUNCH.format("1,1,1", "2500,6,1"), "15,000 threads; the limit is 1,024. Use 15 blocks"),
        (LAUNCH.format("1,70000,1", "256,1,1"), "70,000 blocks in y; the limit is 65,535"),
        (LAUNCH.format("0,1,1", "256,1,1"), "is empty"),
        (LAUNCH.format("1,1,1", "1,1,128"), "the limit in z is 64"),
        (
            "OutOfResources: out of resource: shared memory, Required: 200000, Hardware limit: "
            "100000.",
            "2.0 times",
        ),
        (SM.format(120), "includes sm_120, which takes CUDA 12.8 or later (for PyTorch, the cu128"),
        (SM.format(61), "which takes a CUDA before 13"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_89'", "takes CUDA 11.8 or later"),
        (oom(2, 0.5, 23.4, 17, 6), "fragmentation"),
        (oom(2, 0.5, 5.4, 5, 0.1), "Another process holds about 18.1 GiB"),
        (oom(2, 0.5, 23.4, 22.8, 0.2), "simply needs too much"),
        (oom(0.02, 0.01, 23.9, 23.2, 0.3), "simply needs too much"),
        (oom(1, 0.5, 23.4, 10, 0.2), "13.2 GiB outside PyTorch"),
        (oom(1, 0.5, 23.4, 22.8, 0.2).replace("this process", "Process 77"), "needs too much"),
        (OLD_OOM.format(9, 9.5).replace("free;", "free; 9.6 GiB allowed;"), "capped at 9.6 GiB"),
        (
            "CUDA out of memory. Tried to allocate 9 GiB. GP\n" + oom(2, 0.5, 23.4, 17, 6),
            "for 2 GiB",
        ),
        (LAUNCH.format("500,1,1", "2048,1,1"), "Use 1,000 blocks"),
        (oom(200, 20, 3, 2, 0.1), "simply too much"),
        (OLD_OOM.format(10, 15), "fragmentation"),
        (OLD_OOM.format(2, 2.1), "Another process"),
        (
            "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 2,147,483,648 bytes "
            "(allocated so far: 1,073,741,824 bytes).",
            "2 GiB, on top of 1 GiB",
        ),
        ("The NVIDIA driver on your system is too old (found version 11040).", "CUDA up to 11.4"),
        ("CUBLAS error\n ** On entry to SGEMM  parameter number 10 had an illegal value", "is ldb"),
    ],
)
def test_the_numbers_are_used(log, says):
    for form in (log, "\n".join(textwrap.fill(line, 70) for line in log.split("\n"))):
        root = diagnoses(form)[0]
        assert says in f"{root.message} {root.action}"


@pytest.mark.parametrize(
    ("log", "never"),
    [
        ("config: block_size=2048\nCUDA error: invalid configuration argument", "2,048"),
        (
            "ValueError: Bfloat16 is only supported on GPUs with compute capability of at least "
            "8.0. Your T4 has compute capability 7.5.",
            "includes sm_",
        ),
        (
            "Device 0: compute capability 8.6\nDevice 1: compute capability 6.1\nCUDA error: no "
            "kernel image is available for execution on the device",
            "sm_86",
        ),
    ],
)
def test_ambiguous_numbers_are_not_used(log, never):
    root = diagnoses(log)[0]
    assert never not in f"{root.message} {root.action}"


@pytest.mark.parametrize(("start", "ranks"), [(" 12: ", (12,)), ("1523:", ()), ("12:30:01 ", ())])
def test_sruns_label_is_a_rank_and_a_line_number_is_not(start, ranks):
    assert diagnoses("\n" * 3000 + "a\n\n\n" + start + ILLEGAL)[0].ranks == ranks
