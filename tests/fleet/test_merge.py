"""`gpudiag report merge`, on simulated fleets."""

import json
import random
import shlex

import pytest
import yaml
from junitparser import JUnitXml
from prometheus_client.parser import text_string_to_metric_families

from gpudiag.fleet.digest import digests
from gpudiag.fleet.merge import Merger
from gpudiag.fleet.scheduler import not_tested
from gpudiag.model.codec import encode
from gpudiag.report import formats
from gpudiag.report.read import read
from tests.support import fleet
from tests.support.fleet import outcomes
from tests.support.product import ROOT

FINDING = {
    "code": "memory-error",
    "blame": "hardware",
    "action": "Replace it.",
    "fingerprint": "f1",
}


def nodes(count, seed=1, **options):
    rng = random.Random(seed)
    return [fleet.node(f"n{number:03}", rng, **options) for number in range(count)]


def result(report, check, device="cuda:0"):
    return next(r for r in report["results"] if (r["check"], r["device"]) == (check, device))


def break_memory(report, message="A word was wrong."):
    result(report, "memory.patterns").update(
        status="fail", findings=[{**FINDING, "message": message}]
    )


def merged(reports):
    merger = Merger()
    for report in reports:
        merger.add(digests(json.dumps(report).encode())[0])
    return merger.report(("gpudiag", "report", "merge"))


def flagged(reports):
    return {
        name: said for name, said in outcomes(encode(merged(reports))).items() if said != "pass"
    }


def save(gpudiag, reports):
    (folder := gpudiag.folder / "reports").mkdir(exist_ok=True)
    for number, report in enumerate(reports):
        (folder / f"{number}.json").write_text(json.dumps(report))
    return folder


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("count", "gpus"), [(1, 8), (12, 1), (30, 4)])
def test_a_slow_card_stands_out_and_ordinary_spread_does_not(seed, count, gpus):
    reports = nodes(count, seed, gpus=gpus)
    assert flagged(reports) == {}
    reports[0] = fleet.node("n000", random.Random(seed), gpus=gpus, slow=[0])
    assert flagged(reports) == {"n000": "warn slower-than-peers"}


def test_one_slow_rate_is_enough_where_peers_are_alike():
    reports = nodes(10, gpus=1, noise=0.005)
    result(reports[3], "link.device")["metrics"]["copy_gbps"] *= 0.9
    assert flagged(reports) == {"n003": "warn slower-than-peers"}


@pytest.mark.parametrize("reason", ["model", "busy", "level", "faster"])
def test_only_comparable_gpus_are_compared(reason):
    reports = nodes(10, gpus=1, noise=0.005)
    metrics = result(reports[0], "memory.patterns")["metrics"]
    metrics["bandwidth_gbps"] *= 1.3 if reason == "faster" else 0.7
    metrics["passes"] += reason == "level"
    reports[0]["devices"][0].update(
        {"model": {"name": "A100"}, "busy": {"busy": True}}.get(reason, {})
    )
    assert flagged(reports) == {}


def test_drift():
    reports = nodes(8, gpus=2, noise=0)
    reports[0]["nodes"][0]["environment"]["nvidia_module"] = "570.1"
    reports[1]["devices"][0]["vbios"] = "1.2"
    result(reports[2], "link.host")["metrics"] |= {"pcie_width": 8, "to_device_gbps": 26}
    reports[3] = fleet.node("n003", random.Random(0), gpus=1, noise=0)
    kinds = ("driver", "vbios", "link-width", "gpu-count")
    assert flagged(reports) == {f"n00{n}": f"warn {kind}-drift" for n, kind in enumerate(kinds)}
    assert formats.render(merged(reports), "hostlist", formats.Look()) == "n002,n003\n"


def test_a_link_of_an_older_generation():
    reports = nodes(8, gpus=1, noise=0)
    result(reports[2], "link.host")["metrics"] |= {"pcie_generation": 3, "to_device_gbps": 13}
    assert flagged(reports) == {"n002": "warn link-generation-drift"}


def test_a_second_build_of_machine_is_not_drained():
    reports = nodes(10, gpus=2, noise=0)[:6] + nodes(10, gpus=1, noise=0)[6:]
    assert formats.render(merged(reports), "hostlist", formats.Look()) == "\n"


@pytest.mark.parametrize("order", [1, -1])
def test_the_newer_report_of_a_node_counts(order):
    (old,) = nodes(1, gpus=1, started_at="2024-01-01T13:00:00+02:00")
    (new,) = nodes(1, gpus=1, started_at="2024-01-01T12:00:00+00:00")
    break_memory(old)
    assert flagged([old, new][::order]) == {}


def test_a_merged_report_merges_again_and_an_outlier_can_recover():
    reports = nodes(6, gpus=2)
    reports[0] = fleet.node("n000", random.Random(0), gpus=2, slow=[1], started_at="2020-01-01")
    break_memory(reports[1])
    first = merged(reports)
    second = merged([encode(first)])
    assert (second.nodes, second.results, second.totals) == (
        first.nodes,
        first.results,
        first.totals,
    )
    assert flagged([encode(first), *nodes(1, gpus=2, started_at="2021-01-01")]) == {"n001": "fail"}


@pytest.mark.parametrize(
    "change", [{"results": []}, {"verdict": "incomplete"}, {"gaps": ["The run was stopped."]}]
)
def test_a_node_that_was_not_tested_in_full_does_not_pass(change):
    assert flagged([nodes(1, gpus=1)[0] | change])["n000"].startswith("incomplete")


def test_being_unreachable_clears_no_failure():
    break_memory(report := nodes(1, gpus=1, started_at="2020-01-01")[0])
    merger = Merger()
    merger.add(
        [not_tested("n000", "unavailable", "drained"), *digests(json.dumps(report).encode())[0]]
    )
    assert outcomes(encode(merger.report(()))) == {"n000": "fail unavailable"}


def test_a_report_from_the_future_is_not_trusted():
    assert merged(nodes(1, gpus=1, started_at="2999-01-01")).verdict == "incomplete"


def test_no_name_drains_the_whole_cluster_and_no_input_is_replaced(gpudiag):
    break_memory(report := fleet.node("ALL", random.Random(0), gpus=1))
    done = gpudiag("report", "merge", folder := save(gpudiag, [report]), "--format", "hostlist")
    assert (done.out, "suspect too: ALL" in done.err) == ("\n", True)
    assert gpudiag("report", "merge", folder, "-o", folder / "0.json").code == 2


def test_damaged_files_are_named_and_the_rest_are_merged(gpudiag):
    folder = save(gpudiag, reports := nodes(2, gpus=1))
    whole = json.dumps(reports[0])
    damaged = {
        "cut": whole[:999],
        "empty": "",
        "list": "[1]",
        "nan": whole.replace('"seed": 7', '"seed": NaN'),
    }
    damaged["time"] = json.dumps(reports[0] | {"started_at": "yesterday"})
    damaged["totals"] = json.dumps(reports[0] | {"totals": {}})
    for name, text in damaged.items():
        (folder / f"{name}.json").write_text(text)
    done = gpudiag("report", "merge", folder, "missing.json", "--format", "json")
    assert (done.code, outcomes(done.report)) == (3, {"n000": "pass", "n001": "pass"})
    named = [gap.split(".json")[0].rpartition("/")[2] for gap in done.report["gaps"]]
    assert named == [*damaged, "missing"]
    assert gpudiag("report", "merge", folder / "cut.json").code == 2


def test_a_thousand_nodes_fit_one_screen():
    reports = nodes(1000, gpus=1)
    for number in range(0, 1000, 9):
        break_memory(reports[number], f"Word {number} was wrong. " * 30)
    for number in range(1, 30):
        reports[number]["devices"][0]["vbios"] = str(number)
    lines = formats.render(merged(reports), "text", formats.Look()).splitlines()
    assert len(lines) <= 40
    assert sum("(memory-error) on 112 nodes" in line for line in lines) == 1


def test_every_format_names_the_nodes_and_keeps_text_as_text(gpudiag):
    reports = nodes(5, gpus=1)
    break_memory(reports[1], "<b>\x1b[31m")
    break_memory(hostile := fleet.node("x;rm <i>", random.Random(0), gpus=1))
    outputs = [
        word
        for end in ("json", "md", "html", "xml", "prom", "hosts")
        for word in ("-o", f"f.{end}")
    ]
    done = gpudiag("report", "merge", save(gpudiag, [*reports, hostile]), *outputs)
    texts = {path.suffix: path.read_text() for path in gpudiag.folder.glob("f.*")}
    assert (done.code, texts[".hosts"]) == (1, "n001\n")
    assert "scontrol update NodeName=n001 State=DRAIN" in done.out
    assert "are suspect too: x;rm <i>." in done.words
    assert all("n001" in text and "\x1b" not in text for text in (*texts.values(), done.out))
    assert all(
        mark in texts[".html"] for mark in ('id="heat"', 'id="distributions"', "rm &lt;i&gt;")
    )
    assert read(texts[".html"].encode()) == read(texts[".json"].encode())
    assert (
        JUnitXml.fromstring(texts[".xml"].encode()).failures,
        texts[".xml"].count("fleet.node"),
    ) == (2, 4)
    families = {each.name: each for each in text_string_to_metric_families(texts[".prom"])}
    assert len(families["gpudiag_node_verdict"].samples) == 6
    assert "n001" in gpudiag("report", "show", "f.json").out
    assert "n001" not in gpudiag("report", "show", "f.json", "--redact").out
    assert "n001" not in gpudiag("report", "merge", "f.json", "--redact", "--format", "json").out


def test_the_log_of_the_kubernetes_manifests_command_is_merged(gpudiag):
    manifest = yaml.safe_load((ROOT / "docs/kubernetes.yaml").read_text())
    (container,) = manifest["spec"]["template"]["spec"]["initContainers"]
    script = container["command"][-1].replace("$NODE_NAME", "worker-7").removesuffix(" || true")
    done = gpudiag(*shlex.split(script)[1:], "launch.atomics")
    (gpudiag.folder / "pod.json").write_text(f"A banner of the image\n{done.out}{done.err}")
    report = gpudiag("report", "merge", "pod.json", "--format", "json").report
    assert outcomes(report)["worker-7"].startswith("fail")  # it has none of its 8 GPUs
