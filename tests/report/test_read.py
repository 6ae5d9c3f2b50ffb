import base64
import json
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudiag.model.codec import encode
from gpudiag.report import embedded
from gpudiag.report.diff import compare
from gpudiag.report.formats import FORMATS, Look, render
from gpudiag.report.read import MOST_BYTES, MOST_UNPACKED, Unreadable, read
from tests.support.reports import HOSTILE, of_every_kind, report, result

MADE = of_every_kind(f'é {HOSTILE} {{"schema_version": 1}}')
JSON = render(MADE, "json", Look())
FORMS = {name: render(MADE, name, Look()) for name in ("json", "markdown", "html")}
FORMS["packed"] = f"```\n{embedded.packed(MADE)}\n```"
SAVED = {
    "as it is": str.encode,
    "with a BOM": lambda text: text.encode("utf-8-sig"),
    "by PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "as UTF-16 with no BOM": lambda text: text.encode("utf-16-le"),
    "by an old Notepad": lambda text: f"Grüße\n{text}".encode("cp1252", "replace"),
    "in an issue": lambda text: f"It fails {{here}}:\n\n{text}\nThanks!".encode(),
    "and quoted again": lambda text: (text + "\n> ".join(["", *text.splitlines()])).encode(),
    "in a CI log": lambda text: "".join(
        f"2026-01-02T03:04:05.678Z {x}\n" for x in text.splitlines()
    ).encode(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("how", SAVED)
def test_a_report_is_read_however_it_was_saved(form, how):
    assert read(SAVED[how](FORMS[form])) == MADE


def test_keys_may_be_sorted_or_new():
    assert read(json.dumps({**encode(MADE), "added": 1}, sort_keys=True).encode()) == MADE


def bomb():
    packed = base64.b64encode(zlib.compress(b" " * (MOST_UNPACKED + 1))).decode()
    return f"{embedded.BEGIN}\n{packed}\n{embedded.END}"


REFUSED = {
    "is empty": lambda: " \n",
    "holds no gpudiag report": lambda: render(report(), "text", Look()),
    "not a gpudiag report": lambda: '{"name": "a package"}',
    "cut off or damaged at line": lambda: JSON[: len(JSON) // 2],
    "packed report in it is cut off": lambda: FORMS["packed"][:300],
    "upgrade gpudiag": lambda: JSON.replace('"schema_version": 1', '"schema_version": 2', 1),
    r"\$.seed: expected int": lambda: JSON.replace('"seed": 7', '"seed": "7"'),
    "NaN is not a number": lambda: JSON.replace("20.5", "NaN"),
    "nested deeper": lambda: '{"schema_version": 1, "x": ' + "[" * 100_000,
    "limit of 32 levels": lambda: JSON.replace('"variables"', f'"x": {"[" * 40}{"]" * 40}, "y"'),
    "larger than the limit": lambda: " " * (MOST_BYTES + 1),
    "in it is larger than the limit": bomb,
    "is cut off or damaged": lambda: render(report(), "markdown", Look()) + JSON[:900],
    "2 different reports": lambda: JSON + render(report(), "markdown", Look()),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_read_is_refused_with_the_reason(reason):
    with pytest.raises(Unreadable, match=reason):
        read(REFUSED[reason]().encode())


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["apis", "cuda", "note"]), inner)
    ),
    max_leaves=6,
)


@given(key=st.sampled_from(["apis", "variables", "driver"]), value=ANY_JSON, started=st.text())
def test_whatever_is_read_can_be_shown_and_compared(key, value, started):
    back = read(
        render(
            report(gpus=0, environment={key: value}, started_at=started), "json", Look()
        ).encode()
    )
    assert all(render(back, name, Look()) for name in FORMATS if name != "github")
    assert compare(back, back) == []


@pytest.mark.parametrize("name", ["json", "markdown", "html"])
@pytest.mark.parametrize(
    "quoted",
    [JSON[:200], embedded.plain(report())[:300], FORMS["packed"][:200], embedded.packed(report())],
    ids=["json", "one line", "packed", "a whole one"],
)
def test_a_report_whose_output_quotes_another_is_read(name, quoted):
    made = report(result("fail", output=f"it said\n{quoted}"))
    text = render(made, name, Look())
    assert read(text.encode()) == made
    with pytest.raises(Unreadable, match="cut off"):
        read(f"{text}\n{JSON[:999]}".encode())


def test_a_report_after_very_many_false_starts_is_not_passed_over():
    with pytest.raises(Unreadable, match="more than 200 places"):
        read((JSON + '{"schema_version": 1} ' * 200 + embedded.plain(report())).encode())
