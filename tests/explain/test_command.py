import gzip
import json
import subprocess

import pytest

ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered\n"


def explain(gpudiag, *args, **options):
    done = gpudiag("explain", *args, "--format", "json", **options)
    assert done.code == 0, done.err
    return json.loads(done.out)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("700", ["illegal-access"]),
        ("-54", ["launch-config"]),
        ("xid 79", ["hardware"]),
        ("cl_invalid_work_group_size", ["launch-config"]),
        ("cublas status 7", ["blas-argument"]),
        ("cuda error 77", ["illegal-access"]),
        ("CUDA out of memory. Tried to allocate 2 GiB", ["out-of-memory"]),
        ("CUDA out of memory on GPU 0", ["out-of-memory"]),
        ("700 720", ["illegal-access", "launch-config"]),
        ("XID-79", ["hardware"]),
        ("opencl 54", ["launch-config"]),
        ("`cudaErrorAssert`", ["device-assert"]),
        ("0", []),
        ("123456", []),
        ("nothing is wrong", []),
    ],
)
def test_a_code_a_name_or_a_message(gpudiag, words, expected):
    (gpudiag.folder / "out").mkdir()  # as in "out of memory"
    assert [each["class"] for each in explain(gpudiag, *words.split())["diagnoses"]] == expected


def test_a_number_of_several_vendors(gpudiag):
    assert {each["relation"] for each in explain(gpudiag, 13)["diagnoses"]} == {"candidate"}
    assert "Xid 13" in gpudiag("explain", 13).out


def test_files_a_pipe_and_a_cut_archive(gpudiag):
    (gpudiag.folder / "rank0.log").write_text("Watchdog caught collective operation timeout\n")
    (gpudiag.folder / "rank1.gz").write_bytes(gzip.compress(f"ok\n{ILLEGAL}".encode())[:-6])
    found = explain(gpudiag, "rank0.log", "rank1.gz")
    root = found["diagnoses"][0]
    assert (root["class"], root["file"], root["line"]) == ("illegal-access", "rank1.gz", 2)
    assert root["message"] and root["action"] and "cut short" in found["notes"][0]
    with subprocess.Popen(["cat", "rank1.gz"], cwd=gpudiag.folder, stdout=subprocess.PIPE) as cat:
        assert explain(gpudiag, stdin=cat.stdout)["diagnoses"][0]["line"] == 2


def test_a_healthy_log_says_so(gpudiag):
    (gpudiag.folder / "log").write_text("epoch 1\nepoch 2\n")
    assert gpudiag("explain", "log").out == "No GPU failure was found in 2 lines.\n"


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["missing.log"], "No such file"),
        (["a.log", "b.log"], "No such file"),
        (["my train.log"], "No such file"),
        (["100", "--check"], "Name its API"),
        (["."], "Is a directory"),
        (["CUDA_ERROR_ILEGAL_ADDRESS"], "Did you mean CUDA_ERROR_ILLEGAL_ADDRESS?"),
        (["zip"], "a zip archive"),
        (["junk.gz"], "cannot be unpacked"),
        (["700", "--allow-cpu"], "go with --check"),
    ],
)
def test_bad_input(gpudiag, words, says):
    (gpudiag.folder / "zip").write_bytes(b"PK\3\4")
    (gpudiag.folder / "junk.gz").write_bytes(b"\x1f\x8bjunk")
    done = gpudiag("explain", *words)
    assert (done.code, says in done.words) == (2, True)


def test_escape_sequences_never_reach_the_terminal(gpudiag):
    name = "\x1b[2Jlog"
    spelled = json.dumps({"text": "\x1bc\x07" + ILLEGAL.strip() + "\x9b2J\u202e\ud800"})
    (gpudiag.folder / name).write_text(f"{spelled}\n\x1bP\x08 CUDA error: out of memory \x1b")
    for form in ("text", "json"):
        out = gpudiag("explain", name, name, "-v", "--format", form).out
        assert "illegal memory" in out
        assert out.replace("\n", "").isprintable()


def test_check_rules_the_machine_out_or_cannot(gpudiag):
    assert explain(gpudiag, -54, "--check", "--allow-cpu")["check"]["verdict"] == "ruled-out"
    done = gpudiag("explain", "cublas", 7, "--check", "--allow-cpu")
    assert "neither confirm it nor rule it out" in done.words


def test_check_confirms_a_cause(gpudiag, stand_in, planted):
    check = explain(gpudiag, 803, "--check", env=stand_in(init=803))["check"]
    assert (check["verdict"], check["report"]["verdict"]) == ("confirmed", "fail")
    assert explain(gpudiag, "cudaErrorNoDevice", "--check")["check"]["verdict"] == "confirmed"
    crashing = planted("clEnqueueNDRangeKernel crash")
    assert explain(gpudiag, -54, "--check", env=crashing)["check"]["verdict"] == "other-fault"
