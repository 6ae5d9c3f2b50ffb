import getpass
import json
import platform
import shlex
import subprocess

import pytest

from gpudiag.host import identity
from gpudiag.report import summary
from gpudiag.report.formats import FORMATS, Look, render
from gpudiag.report.redact import Private, pseudonym, redact
from tests.support.reports import report, result, uuid

ALICE = Private(("alice",), ("/data/people/alice",), "rack7", "salt")
# Put together here, so that no scanner takes this file for a leak.
TOKEN, KEY = "ghp_" + "a1B2" * 9, "AKIA" + "Q7" * 8


def redacted(text):
    return redact(report(result("fail", message=text)), ALICE).results[0].output


@pytest.mark.parametrize(
    ("text", "becomes"),
    [
        ("open /data/people/alice/x.py", "open ~/x.py"),
        (
            "/home/bob/.cache and bob's /scratch/alice_tmp",
            "/home/<user>/.cache and <user>'s /scratch/<user>_tmp",
        ),
        ("to 10.2.3.4:29500, [fe80::1ff:fe23:4567]", "to <address>:29500, [<address>]"),
        ("ether 0c:42:a1:00:9f:10, carol@lab.example.org", "ether <address>, <address>"),
        ("/mnt/c/Users/John Smith/x /home/CORP/kw/x", "/mnt/c/Users/<user>/x /home/CORP/<user>/x"),
        ("/data/Alice/x /scratch/alice01", "/data/<user>/x /scratch/<user>"),
        ("WANDB_KEY=a DB_PASS=b", "WANDB_KEY=<secret> DB_PASS=<secret>"),
        ("ip-10-0-3-17.ec2.internal libfabric: 10.0.3.19", "<address> libfabric: <address>"),
        ("from \x1b[32m10.21.33.44\x1b[0m, -I/data/people/alice/x", "from <address>, -I~/x"),
        ("rack12 and rack[1-4,9] but racket", "<host> and <host> but racket"),
        ("kiwi:81:95 [0] NCCL INFO to kiwi.lab.org", "<host>:81:95 [0] NCCL INFO to <host>"),
        ("  host      : lemon\n--master_addr=plum", "  host      : <host>\n--master_addr=<host>"),
        ("srun: error: dgx-a03: task 1; dgx-a04", "srun: error: <host>: task 1; <host>"),
        ("/mnt/nfs-10.1.2.3/y", "/mnt/nfs-<address>/y"),
        ("Serial Number : 1652222014738", "Serial Number : <serial>"),
        (f"clone https://x:{TOKEN}@example.org/r", "clone https://<secret>@example.org/r"),
        (f"/tmp/{TOKEN}/lib {KEY}", "/tmp/<secret>/lib <secret>"),
        (
            'HF_TOKEN=abc "api_key": "a b" --password pw',
            'HF_TOKEN=<secret> "api_key": <secret> --password <secret>',
        ),
        ("Authorization: Bearer abc.def-123", "Authorization: Bearer <secret>"),
        ("key 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b.", "key <secret>."),
        (f"GPU-{uuid(0)} GPU-00000000", f"{pseudonym(uuid(0))} {pseudonym(uuid(0))}"),
    ],
)
def test_what_is_private_goes(text, becomes):
    assert redacted(text) == becomes


@pytest.mark.parametrize(
    "text",
    [
        "libcublas.so.12.8.4.1, version 12.8.4.1, cuDNN 9.10.2.21, nvidia-cublas-cu12==12.8.4.1",
        "driver 580.178.04 at 0000:3b:00.0, 08:33:51.023, 127.0.0.1, std::bad_alloc",
        f"/tmp/kernel_cache/{'8fbbe6f2c9' * 4}.cubin /tmp/{'AR3BDPUI7' * 6}/k.json",
        "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE in cuDevicePrimaryCtxGetStateOfTheDevice",
        "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_13AUnaryFunctorIfffEE",
        "/opt/cudnn/8.9.7.29/lib /opt/TensorRT-10.0.1.6/lib, keyboard=1 bypass=2",
        "key = (count, width); pass: 3",
        "malice at 0x00007f3a00000000 in 12345678 steps",
    ],
)
def test_what_a_maintainer_needs_stays(text):
    assert redacted(text) == text


@pytest.mark.parametrize("name", FORMATS)
def test_no_format_leaks(name):
    text = f"alice on RACK7.lab.example.org has {TOKEN} for {uuid(0)}"
    made = report(
        result("fail", message=text, metrics={"library": text}),
        environment={"variables": {"LD_PRELOAD": text}},
        command=("gpudiag", "check", "--api-key", "hunter2", text),
        gaps=(text,),
    )
    shown = render(redact(made, ALICE), name, Look(verbose=True)).lower()
    assert [
        word for word in ("alice", "rack7", "example", "ghp_", "412d", "hunter2") if word in shown
    ] == []


def test_redacting_twice_changes_nothing_and_pseudonyms_are_stable():
    once = redact(report(result("pass"), gpus=2), ALICE)
    assert redact(once, Private()) == once
    assert (
        once.devices[0].uuid == redact(report(), Private()).devices[0].uuid != once.devices[1].uuid
    )
    assert once.nodes[0].id == once.devices[0].node == once.results[0].node


def test_a_user_with_the_name_of_one_of_our_words_does_not_garble_the_report():
    made = redact(report(result("fail", "stream.wait")), Private(("stream", "fail", "cuda")))
    assert (made.results[0].check, made.results[0].device, made.verdict) == (
        "stream.wait",
        "cuda:0",
        "fail",
    )


def test_through_the_command_line(gpudiag, stand_in):
    env = {**stand_in(), "LD_PRELOAD": "", "CUDA_HOME": gpudiag.home / "cuda", "MY_SECRET": "x"}
    hidden, open_ = (
        gpudiag.check("setup.shm", *flag, env=env).report for flag in ((), ("--no-redact",))
    )
    assert hidden["nodes"][0]["environment"]["variables"]["CUDA_HOME"] == "~/cuda"
    assert open_["nodes"][0]["id"] == platform.node() != hidden["nodes"][0]["id"]
    assert "MY_SECRET" not in json.dumps(open_)
    assert f"/{getpass.getuser()}/" not in json.dumps(hidden)
    by_pseudonym = gpudiag.check(
        "launch.atomics", "--device", hidden["devices"][0]["uuid"], env=env
    )
    assert by_pseudonym.result("launch.atomics")["device"] == "cuda:0"


def test_what_is_printed_for_pasting_still_runs():
    words = (
        "gpudiag",
        "kernel",
        "/scratch/alice/k 1.cl",
        "/data/people/alice/a b",
        "-I/x:/data/people/alice",
    )
    line = shlex.join(words)
    made = redact(
        report(result("fail", message=f"Run `{line}`.", rerun=line), command=words), ALICE
    )
    (found,) = made.results
    for shown in (found.rerun, summary.rerun(made), found.summary.split("`")[1]):
        script = f"printf '%s\\n' {shown}"
        said = subprocess.check_output(
            ["sh", "-c", script], env={"USER": "u", "HOME": "/h"}, text=True
        )
        assert said.splitlines()[-3:] == ["/scratch/u/k 1.cl", "/h/a b", "-I/x:/h"]


def test_the_other_nodes_of_a_job_are_hidden():
    private = identity.private({"SLURM_JOB_NODELIST": "tux[007-009],emu", "MASTER_ADDR": "yak.org"})
    made = redact(report(result("fail", message="tux008 lost emu and yak")), private)
    assert made.results[0].summary == "<host> lost <host> and <host>"


def test_explain_is_redacted_too(gpudiag):
    (log := gpudiag.home / "job.log").write_text("CUDA error: out of memory with hf_token=Zq7\n")
    hidden, open_ = (
        json.loads(gpudiag("explain", log, "--format", "json", *flag).out)["diagnoses"][0]
        for flag in ((), ("--no-redact",))
    )
    assert (hidden["file"], hidden["quote"][-9:]) == ("~/job.log", "=<secret>")
    assert (open_["file"], open_["quote"][-4:]) == (str(log), "=Zq7")
