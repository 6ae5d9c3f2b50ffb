"""The `reproducer` metric: whole in Markdown, absent from other formats, and safe to redact."""

import ast
import base64
import random
from dataclasses import replace

import pytest

from gpudiag.report.diff import compare
from gpudiag.report.formats import FORMATS, Look, render
from gpudiag.report.read import read
from gpudiag.report.redact import Private, redact
from tests.report.test_formats import GITHUB
from tests.report.test_redact import ALICE, KEY, TOKEN
from tests.support.reports import SCRIPT, exported, report, result, uuid


def python_blocks(text):
    return [token.content for token in GITHUB.parse(text) if token.info == "python"]


def redacted(script, private=ALICE):
    return redact(report(exported(script)), private).results[0].metrics["reproducer"]


def test_markdown_holds_the_script_verbatim_after_the_findings():
    made = report(result("fail"), exported())
    text = render(made, "markdown", Look())
    assert python_blocks(text) == [SCRIPT]
    assert text.index("**Next:**") < text.index("`repro.py`") < text.index("| Device |")
    assert read(text.encode()) == made


@pytest.mark.parametrize("failures", [1, 150])
def test_the_largest_script_stays_whole_and_leaves_the_json_first(failures):
    rng = random.Random(1)
    script = f"# {base64.b64encode(rng.randbytes(17_997)).decode()}\n"
    results = [
        result("fail", f"stream.c{n}", message=rng.randbytes(100).hex()) for n in range(failures)
    ]
    packages = {f"p{n}": "1" for n in range(900)}
    made = report(*results, exported(script), environment={"packages": packages})
    text = render(made, "markdown", Look())
    assert len(text.encode()) <= 60_000
    assert python_blocks(text) == [script]
    back = read(text.encode())
    assert back == made or back.omitted[0] == "The reproducer is left out of the report data."
    assert failures == 1 or back.omitted[0] in text
    assert back.results[0].findings == results[0].findings


def test_a_script_that_cannot_fit_is_left_out_and_not_cut():
    text = render(report(exported("x = 1\n" * 20_000)), "markdown", Look())
    assert (python_blocks(text), "1 more reproducer" in text) == ([], True)


@pytest.mark.parametrize("name", ["markdown", "html"])
def test_a_script_cannot_control_the_terminal(name):
    text = render(report(exported("a = '\033[2J\ud800'\n")), name, Look())
    assert b"\\x1b[2J\\ud800" in text.encode()


@pytest.mark.parametrize("name", sorted(set(FORMATS) - {"json", "markdown", "html"}))
def test_other_formats_do_not_show_it(name):
    made = report(result("fail"), exported())
    assert "import base64" not in render(made, name, Look(verbose=True))
    assert compare(made, replace(made, results=(result("fail"), exported("other")))) == []


def test_redaction_leaves_code_and_data_alone():
    assert redacted(SCRIPT, Private(("al", "root", "key"), ("/root",), "token")) == SCRIPT


def test_redaction_leaves_any_encoded_buffer_alone():
    rng = random.Random(1)
    data = b"".join(rng.choice([b"\x10\0\0\0", bytes(4), rng.randbytes(4)]) for _ in range(3000))
    lines = "\n".join(f'    "{line}"' for line in base64.encodebytes(data).decode().split())
    script = f'A = (\n{lines}\n)\nB = b85decode("{base64.b85encode(data).decode()}")\n'
    assert redacted(script, Private(("al",), ("/a",))) == script


@pytest.mark.parametrize(
    ("line", "becomes"),
    [
        ('["-I/data/people/alice/x", "/home/bob"]', '["-I~/x", "/home/<user>"]'),
        (f'"/home/bob/cache/{"8f" * 20}"', f'"/home/<user>/cache/{"8f" * 20}"'),
        ('"""\n#line 1 "/scratch/alice/k.cl"\n"""', '"""\n#line 1 "/scratch/<user>/k.cl"\n"""'),
        ("1  # by alice, password: fish", "1  # by <user>, password: <secret>"),
        (
            '"""a; // alice\nalice /* token=x */"""',
            '"""a; // <user>\nalice /* token=<secret> */"""',
        ),
        (r"'a; // alice\nalice'", r"'a; // <user>\nalice'"),
        ('"carol@lab.example.org 10.2.3.4"', '"<address> <address>"'),
        (f'["{TOKEN}", "{KEY}"]', '["<secret>", "<secret>"]'),
        (f'"Bearer {"a1B2" * 12}"', '"Bearer <secret>"'),
        ('"https://me:fish@example.org/r"', '"https://<secret>@example.org/r"'),
        ('API_KEY = "sword fish"', 'API_KEY = "<secret>"'),
        ('{"token": "a8Xk2Lq9Zp"}', '{"token": "<secret>"}'),
        ("'#define PASSWORD \"fish\"'", "'#define PASSWORD \"<secret>\"'"),
        ('["-DHF_TOKEN=fish", "-DN=1"]', '["-DHF_TOKEN=<secret>", "-DN=1"]'),
    ],
)
def test_redaction_hides_what_is_private_and_leaves_valid_python(line, becomes):
    assert redacted(line) == becomes
    ast.parse(becomes)


def test_redaction_hides_a_uuid_in_a_string():
    assert uuid(0) not in redacted(f'DEVICE = "GPU-{uuid(0)}"')
