import json
from dataclasses import replace

from gpudiag.report.diff import compare, matters
from gpudiag.report.formats import Look, render
from tests.support.reports import report, result, uuid


def timed(us, word="pass", **fields):
    return report(result(word, metrics={"median_us": us}), **fields)


def test_the_likeliest_cause_comes_first():
    def environment(n):
        libraries = {"libcublas.so.12": {"loads": f"/{n}"}}
        return {"os": n, "variables": {"X": n}, "nvidia_module": n, "libraries": libraries}

    found = compare(
        timed(20, environment=environment("a")), timed(90, "fail", environment=environment("b"))
    )
    kinds = ["status", "status", "library", "driver", "variable", "environment", "measurement"]
    assert [difference.kind for difference in found] == kinds


def test_measurements_count_only_beyond_noise_and_never_matter():
    assert compare(timed(20), timed(35)) == []
    (slower,) = compare(timed(20), timed(50))
    assert (slower.a, slower.b, matters([slower])) == ("20", "50", False)


def test_a_gpu_is_followed_to_its_new_number():
    a = report(result("fail", device="cuda:0"), result("pass", device="cuda:1"), gpus=2)
    b = report(result("pass", device="cuda:0"), result("fail", device="cuda:1"), gpus=2)
    swapped = tuple(replace(device, uuid=uuid(1 - device.index)) for device in b.devices)
    assert compare(a, replace(b, devices=swapped)) == []


def test_a_gpu_that_has_gone_does_not_bury_the_reason():
    a = report(
        *(result("pass", f"stream.c{n}") for n in range(30)), result("pass", "setup.driver", None)
    )
    b = report(result("fail", "setup.driver", None), gpus=0)
    assert [difference.what for difference in compare(a, b)] == [
        "verdict",
        "setup.driver on host",
        "30 checks on cuda:0",
        "cuda:0",
        "opencl:0",
    ]


def test_two_real_runs(gpudiag):
    for name, env in {"a.json": {}, "b.md": {}, "c.html": {"CUDA_LAUNCH_BLOCKING": "1"}}.items():
        gpudiag("check", "setup", "stream.latency", "--allow-cpu", "-o", name, env=env)
    assert gpudiag("report", "diff", "a.json", "b.md").code == 0
    done = gpudiag("report", "diff", "b.md", "c.html")
    assert done.code == 1
    assert "CUDA_LAUNCH_BLOCKING: (not set) -> 1" in done.out
    assert json.loads(gpudiag("report", "diff", "a.json", "c.html", "--format", "json").out)[
        "differ"
    ]


def test_show_exits_with_0_whatever_the_verdict_and_2_if_unreadable(gpudiag):
    path = gpudiag.folder / "failed.json"
    path.write_text(render(timed(20, "fail"), "json", Look()))
    with path.open() as file:
        done = gpudiag("report", "show", "-", "--format", "json", stdin=file)
    assert (done.code, done.report["verdict"], "rack7" in done.out) == (0, "fail", False)
    assert [gpudiag("report", "show", name).code for name in ("nothing", "home", "/dev/zero")] == [
        2
    ] * 3
