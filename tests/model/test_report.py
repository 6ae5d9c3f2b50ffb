import json

import pytest

from gpudiag.model.codec import DecodeError, decode, encode
from gpudiag.model.report import Report, decide
from gpudiag.model.result import Result, SkipReason, Status


def result(word):
    reason = SkipReason(word) if word in set(SkipReason) else None
    status = Status.SKIP if reason else Status(word)
    return Result(node="", device=None, check="a.b", status=status, skip_reason=reason, summary="")


@pytest.mark.parametrize(
    ("words", "gaps", "verdict", "strictly"),
    [
        ("pass not-applicable", [], "pass", "pass"),
        ("pass warn", [], "warn", "fail"),
        ("pass blocked", [], "incomplete", "incomplete"),
        ("warn error", [], "incomplete", "fail"),
        ("pass", ["no GPU"], "incomplete", "incomplete"),
        ("fail error", ["stopped"], "fail", "fail"),
    ],
)
def test_the_worst_decides(words, gaps, verdict, strictly):
    results = [result(word) for word in words.split()]
    assert [decide(results, gaps, strict=strict) for strict in (False, True)] == [verdict, strictly]


def test_a_real_report_goes_both_ways(gpudiag, planted):
    written = gpudiag.check("launch.atomics", env=planted("clFinish crash")).report
    assert json.loads(json.dumps(encode(decode(Report, written)))) == written
    written["results"][0]["status"] = "fine"
    with pytest.raises(DecodeError, match=r"results\[0\].status"):
        decode(Report, written)


def test_a_key_that_an_older_report_lacks_is_written_with_its_default():
    old = {"node": "n", "device": None, "check": "a.b", "status": "pass", "summary": ""}
    old["findings"] = [{"code": "c", "blame": "code", "message": "", "action": ""}]
    written = encode(decode(Result, old))
    assert (written["peer"], written["findings"][0]["accepted"]) == (None, None)
