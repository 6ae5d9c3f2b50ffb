"""Each format, read by a real consumer of it."""

import random
import re
import shutil
from dataclasses import replace

import junitparser
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from gpudiag.report import summary
from gpudiag.report.formats import Look, render
from gpudiag.report.page import printable
from gpudiag.report.read import read
from tests.support.product import ROOT
from tests.support.reports import HOSTILE, SCRIPT, exported, of_every_kind, report, result

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def junit_cases(made):
    xml = junitparser.JUnitXml.fromstring(render(made, "junit", Look()).encode())
    return xml, [case for suite in xml for case in suite]


def test_junit_keeps_skip_failure_and_error_apart():
    made = of_every_kind(HOSTILE)
    xml, cases = junit_cases(replace(made, results=made.results + made.results[:1]))
    assert (xml.tests, xml.failures, xml.errors, xml.skipped) == (13, 2, 2, 4)
    assert len({case.name for case in cases}) == 13
    kinds = {case.name: [type(each).__name__ for each in case.result] for case in cases}
    assert kinds["stream.fail [cuda:0]"] == ["Failure"]
    assert kinds["stream.error [cuda:0]"] == ["Error"]
    assert kinds["stream.blocked [cuda:0]"] == ["Skipped"]
    assert kinds["stream.warn [cuda:0]"] == []


@pytest.mark.parametrize("made", [report(result("blocked")), report(gaps=("No GPU was found.",))])
def test_an_incomplete_run_is_not_green_in_junit(made):
    assert junit_cases(made)[0].errors == 1


def test_prometheus():
    text = render(of_every_kind(HOSTILE), "prometheus", Look())
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    by_name = {(s.name, *s.labels.values()): s.value for s in samples}
    assert len(by_name) == len(samples)
    assert by_name["gpudiag_verdict", "fail"] == 1
    assert by_name["gpudiag_verdict", "pass"] == 0
    assert by_name["gpudiag_check_status", "rack7", "cuda:0", "stream.blocked", "blocked"] == 1
    assert by_name["gpudiag_measurement", "rack7", "cuda:0", "stream.pass", "median_us"] == 20.5
    assert printable(HOSTILE) in {s.labels.get("name") for s in samples}


def test_nagios_has_one_bar_and_valid_performance_data():
    text = render(of_every_kind(HOSTILE), "nagios", Look())
    status, data = text.splitlines()[0].split(" | ")
    assert status.startswith("GPUDIAG CRITICAL - stream.fail on cuda:0: ")
    assert text.count("|") == 1
    assert all(
        re.fullmatch(r"('[^'=]+'|\w+)=-?[\d.]+(s|us|B)?(;;;0)?", each) for each in data.split()
    )
    assert "'cuda:0.stream.pass.median_us'=20.5us" in data


@given(message=st.text(max_size=200))
def test_npd_is_one_line_of_at_most_80_bytes(message):
    line = render(report(result("fail", message=message)), "npd", Look()).encode()
    assert line.startswith(b"FAIL: stream.wait on cuda:0")
    assert len(line) <= 80
    assert line.splitlines() == [line[:-1]]


def test_a_message_cannot_add_a_github_command():
    lines = render(report(result("fail", message=f"100% {HOSTILE}")), "github", Look()).splitlines()
    assert [line.partition(" ")[0] for line in lines] == ["::error"]
    assert "::100%25 " in lines[0]


def structure(made):
    tokens = GITHUB.parse(render(made, "markdown", Look()))
    inline = [child for token in tokens for child in token.children or ()]
    markup = [t.type for t in tokens + inline if t.type not in ("text", "fence")]
    return markup, "".join(child.content for child in inline).replace("\u200b", "")


@given(
    text=st.text("#-+=.)1 *_`[]<>&|\\~!a@$\n", min_size=1).map(str.strip).filter(bool)
    | st.just(HOSTILE)
)
def test_text_never_becomes_markdown(text):
    markup, shown = structure(of_every_kind(text))
    assert markup == structure(of_every_kind())[0]
    assert printable(text) in shown


def test_markdown_leads_with_the_verdict_and_the_findings():
    text = render(of_every_kind(), "markdown", Look())
    assert text.startswith("## gpudiag: FAIL\n\n2 of 6 checks found a fault.")
    assert text.index("0123456789ab") < text.index("It crashed.") < text.index("<details>")
    assert "gpudiag check --seed 7" in text
    assert "@all" not in render(of_every_kind("@all"), "markdown", Look()).split("```")[0]


@pytest.mark.parametrize(("noise", "whole"), [(0, True), (4000, False)])
def test_markdown_fits_github_with_eight_failing_gpus(noise, whole):
    rng = random.Random(1)
    results = [
        result("fail", f"stream.c{n}", f"{api}:{gpu}", f"{n} \u4e16" + rng.randbytes(noise).hex())
        for api in ("cuda", "opencl")
        for gpu in range(8)
        for n in range(40)
    ]
    made = report(*results, gpus=8, environment={"packages": {f"p{n}": "1" for n in range(900)}})
    text = render(made, "markdown", Look())
    assert len(text.replace("\n", "\r\n").encode()) < 65_536
    assert "Cut to fit" in text
    back = read(text.encode())
    assert (back == made, bool(back.omitted), back.verdict) == (whole, not whole, "fail")
    assert back.results


def test_the_fingerprint_ignores_which_and_how_many_devices_failed():
    one, two = (
        [result("fail", device="cuda:3")],
        [result("fail", device=f"cuda:{n}") for n in (0, 1)],
    )
    assert summary.failure_fingerprint(report(*one)) == summary.failure_fingerprint(report(*two))


def test_fingerprints_tell_faults_apart_and_not_machines(gpudiag, planted):
    def mark(fault, seed):
        done = gpudiag.check("launch.atomics", "--seed", seed, env=planted(fault))
        return done.result("launch.atomics")["findings"][0]["fingerprint"]

    assert mark("clFinish crash", 1) == mark("clFinish crash", 2) != mark("clBuildProgram crash", 1)


def shown_in_html(made):
    return render(made, "html", Look()).partition("<body>")[2].partition("<script")[0]


def test_html_leads_with_the_rates_and_invents_no_limit():
    made = read((ROOT / "tests/recordings/h100-report.json").read_bytes())
    unfolded = shown_in_html(made).partition("<details")[0]
    assert unfolded.count('class="badge') == 1
    assert all(rate in unfolded for rate in ("2,878.6 GB/s", "52.3 GB/s", "PCIe 5.0 x16"))
    assert re.findall(r"\d+% of the peak, [^\n<]*", unfolded) == ["86% of the peak, 3,352.3 GB/s"]


def test_html_shows_the_curves_under_load_unfolded():
    series = {"time_s": (0.0, 1.0), "power_watts": (100.0, 700.0)}
    shown = shown_in_html(report(result("pass", "compute.stress", series=series)))
    assert "<polyline" in shown.partition("<details")[0]


def test_html_renders_code_spans_and_nothing_else():
    shown = shown_in_html(report(result("fail", message="Run `a <b>\0` or <i>, not ``` `.")))
    assert "<p>Run <code>a &lt;b&gt;\\x00</code> or &lt;i&gt;, not ``` `.</p>" in shown


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium, which .ci/run installs")
def test_html_in_a_real_browser(tmp_path):
    path, made = tmp_path / "report.html", of_every_kind(HOSTILE)
    made = replace(made, results=(*made.results, exported()))
    path.write_text(render(made, "html", Look()))
    requests, complaints = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        assert not page.locator("#grid").is_visible()
        for folded in ("#checks", "#metrics", ".reproducer"):
            page.locator(f"{folded} summary").click()
        assert page.locator(".reproducer pre").text_content() == SCRIPT
        assert page.locator("#grid thead th").all_inner_texts() == ["Check", "cuda:0", "opencl:0"]
        assert page.locator("script").count() == 1
        assert "<script>alert(1)</script>" in page.locator(".finding").first.inner_text()
        bars = page.locator("figure").first.locator("rect").all()
        short, long = (bar.bounding_box()["width"] for bar in bars)
        assert long / short == pytest.approx(4, rel=0.02)
        page.locator("#grid a.fail").first.click()
        assert "stream.fail on cuda:0" in page.locator(":target").inner_text()
    assert (requests, complaints) == ([path.as_uri()], [])
    assert read(path.read_bytes()) == made
