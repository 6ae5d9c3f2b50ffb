import json
import re
import shlex
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudiag.report import excerpt, secrets
from gpudiag.report.redact import Private, redact
from gpudiag.workers.pipes import HEAD, TAIL, Transcript
from tests.report.test_redact import redacted
from tests.support.reports import report

NAMES = """
    hf_token HF_TOKEN token password passwd s3-secret-access-key trainer.logger.api_key wandb_key
    apiKey client_secret db_pass AWS_SECRET_ACCESS_KEY auth-token2 x-api-key db.pwd use_auth_token
    credentials license_key
""".split()  # noqa: SIM905
# {n} is a name and {v} its value.
AS_A_PAIR = [
    *("{n}={v}", "{n} = {v}", "{n}: {v}", "{n}:\t{v}", "export {n}='{v}'", '{n}="{v}"'),
    *(
        "--{n} {v}",
        "--{n}={v}",
        "-{n} {v}",
        "--{n} \\\n  {v}",
        "+{n}={v}",
        "secret: {n}: {v}",
        "-D{n}={v}",
    ),
    *("['x.py', '--{n}', '{v}']", '["--{n}","{v}"]', "{n}=b'{v}'", "{n}=['{v}']"),
    *("{{'{n}': '{v}'}}", '{{\\"{n}\\": \\"{v}\\"}}', "os.environ['{n}'] = '{v}'"),
    *("  {n} ........... {v}", "?a=1&{n}={v}", "\x1b[1m{n}\x1b[0m: \x1b[32m{v}\x1b[0m"),
    "\\u001b[1m{n}\\u001b[0m={v}",
]
BY_PLACE = [
    *("postgres://app:pa@{v}/x@db/main", "https://{v}@example.org/r", "redis://:{v}@db:6379"),
    *("curl -u app:{v} x", "curl --user='app:{v}'", "['curl', '-u', 'app:{v}']"),
    *("-H 'Cookie: a=1; session={v}'", "Set-Cookie: s={v}", "{{'Authorization': 'Basic {v}=='}}"),
    *("Proxy-Authorization: {v}", "Bearer {v}", "docker login -u me -p {v} r.io", "mysql -p{v}"),
    *("sshpass -p {v} ssh x", "redis-cli -a {v}", "https://hooks.slack.com/services/T0/B0/{v}"),
]
# With only a space or a table's rule before it, a value is taken for a secret if it is no word.
NO_WORD = ["ENV {n} {v}", "('{n}', '{v}')", "| {n} | {v} |", "<{n}>{v}</{n}>", "wandb login {v}"]
values = st.text(string.ascii_letters + string.digits, min_size=4, max_size=40).map("Zq7{}".format)
prose = st.text(string.ascii_lowercase + " \n", max_size=30)


@pytest.mark.parametrize("form", AS_A_PAIR + BY_PLACE + NO_WORD)
def test_no_spelling_leaks(form):
    for name in NAMES:
        hidden = redacted(f"before {form.format(n=name, v='Zq7xw9')}\nafter")
        assert "Zq7xw9" not in hidden
        assert (hidden[:6], hidden[-5:]) == ("before", "after")


@given(prose, st.sampled_from(AS_A_PAIR + BY_PLACE), st.sampled_from(NAMES), values, st.data())
def test_no_cut_uncovers_any_part_of_a_secret(before, form, name, value, data):
    text = f"{before} {form.format(n=name, v=value)} {before}"
    most = data.draw(st.integers(0, len(text)))
    for shown in (text, excerpt.head(text, most), excerpt.tail(text, most)):
        words = re.findall(r"\w+", redacted(shown))
        known = f"{before} {form} {name} secret address"
        assert [w for w in words if w[2:] and w in value and w not in known] == []


@given(st.sampled_from(NAMES), st.text(string.printable.strip() + " ", min_size=1), st.booleans())
def test_any_value_of_an_option_is_hidden_whole(name, tail, joined):
    value = f"Zq7{tail}Zq7"
    option = [f"--{name}={value}"] if joined else [f"--{name}", value]
    made = report(command=("gpudiag", "run", "--", "train", *option, "--lr", "3"))
    command = redact(made, Private()).command
    assert (command[-3].rpartition("=")[2], command[-2:]) == ("<secret>", ("--lr", "3"))


@given(st.sampled_from(NAMES), st.text(string.printable, max_size=20), st.integers(0, 2))
def test_a_quoted_value_is_hidden_whole(name, middle, spelling):
    pair = {name: f"Zq7{middle}Zq7"}
    assert "Zq7" not in secrets.hide(
        [repr(pair), json.dumps(pair), json.dumps(repr(pair))][spelling]
    )


@pytest.mark.parametrize(
    "line",
    [
        "curl -u app:Zq7 x",
        "docker login -p Zq7",
        "env 'DB_PASS=a Zq7' x",
        "sh -c 'HF_TOKEN=Zq7 x'",
        "curl -H 'Authorization: Basic Zq7' x",
    ],
)
def test_secrets_in_a_command_line(line):
    command = redact(report(command=tuple(shlex.split(f"{line} last"))), Private()).command
    assert ("Zq7" in str(command), command[-1]) == (False, "last")


def test_a_private_key_is_hidden_though_its_first_line_is_cut_off():
    key = "-----BEGIN RSA PRIVATE KEY-----\n" + "Zq7abc\n" * 99 + "-----END RSA PRIVATE KEY-----"
    transcript = Transcript()
    transcript.add(f"{'a ' * HEAD * 20}\n{key}\n{'b ' * (TAIL // 2 - 99)}".encode())
    assert "Zq7" not in redacted(str(transcript))


@pytest.mark.parametrize("prefix", ["hf_", "npm_", "glpat-", "sk-ant-api03-", "dp.pt.", "xoxb-"])
def test_a_token_is_known_by_its_issuers_mark(prefix):
    assert secrets.hide(f"/x/{prefix}{'aBcDeFgHi' * 4}/y") == "/x/<secret>/y"


@pytest.mark.parametrize(
    "text",
    [
        "max_new_tokens=512, pad_token_id: 0, eos_token='</s>', --max-num-batched-tokens 8192",
        "--tokenizer meta-llama/Llama-3.1-8B tokenizer_mode=auto token=None --hf_token --fp16",
        "HF_TOKEN is not set. Unexpected token in line 3. KeyError: 'layers.0.weight'",
        "in hf_hub_download_with_retry2 and hf_raise_for_status_code",
        "docker run -u 1000:1000 -p 8080:80 docker://nvcr.io:443/pytorch@sha256:ab PWD=/work",
        "model.layers.10.q_proj.lora_embedding_A torch-2.4.0+cu121-cp310.manylinux2014_x86_64",
        "git+https://github.com/a/b@v1 at::Token::next()",
    ],
)
def test_what_only_resembles_a_secret_stays(text):
    assert secrets.hide(text) == text
