"""Finding passwords, tokens and keys in free text and in command lines, by their form alone."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

SECRET = "<secret>"

# How issuers begin their tokens, from the rule set of gitleaks (github.com/gitleaks/gitleaks,
# config/gitleaks.toml, MIT licence), and NVIDIA's own.
_PREFIXES = """
    A3- ABSK AGE-SECRET-KEY-1 AIza AKCp API- CLOJARS_ EAAA EAAC EAAM EZAK EZTK FLWSECK_ GR1348941
    HRKU- LTAI PMAK- SG. api_org_ bedrock-api-key- cmVmd dapi doo_v1_ dop_v1_ dor_v1_ dp.pt. dt0c01.
    duffel_ eyJ fio-u- fm1a_ fm1r_ fm2_ fo1_ gho_ ghp_ ghr_ ghs_ ghu_ github_pat_ glagent- glc_
    glcbt- gldt- glffct- glft- glimt- gloas- glpat- glptt- glrt- glsa_ glsoat- hf_ hvb. hvs. ico-
    lin_api_ npm_ ntn_ nvapi- ops_eyJ p8e- pnu_ pplx- pscale_ pul- pypi- rdme_ rk_live_ rk_prod_
    rk_test_ rubygems_ s-s4t2 sgp_ sha256~ shippo_ shpat_ shpca_ shppa_ shpss_ sk- sk_live_ sk_prod_
    sk_test_ sm_aat_ sm_pat_ sm_sat_ sntrys_ sntryu_ sq0atp- tk-us- xapp- xkeysib- xoxa- xoxb- xoxe-
    xoxe. xoxo- xoxp- xoxr- xoxs- ZXlK
"""
# The part of a name that marks its value as secret, and the rest of that name.
_NAME = (
    r"(?:token(?!iz|is)|secret|passw(?:or)?d|passphrase|credential"
    r"|(?:api|access|private|auth|account|licen[cs]e|encryption|master) ?key"
    r"|[_.-](?:key|pass|pwd|pw|pat|auth)(?![a-z])"
    r"|(?<![a-z])(?:key|sig|signature|pwd(?!=/))(?![a-z]| =))[\w.-]{0,30}?"
)
_GAP = r"[ \t]{0,99}"
_QUOTE = r"""\\{0,3}["']"""
_VALUE = (
    r"(?P<value>[bruf]{0,2}(?:"
    r"""(?P<escaped>\\{1,3}["']).*?(?:(?<!\\)(?P=escaped)|$)"""
    r"""|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)[^\s,;)\]}"'\\]*"""
    r"""|\[[^\]\n]{0,999}\]|[^\s"]*[^\s,;"')\]}\\])"""
)
_TO_THE_QUOTE = r"""(?P<value>[^\n\t"']*[^\s"'\\])"""
_EMPTY_VALUE = re.compile(r"(?i)none|null|true|false|<secret>|\[?\]?|''|\"\"|\*+|--\w.*")
# Settings of a language model: max_new_tokens=512, pad_token_id: 0, eos_token='</s>'.
_MODEL_SETTING = re.compile(
    r"(?i)(?:token(?:s\w*|[_-]?ids?)?\W+\d{1,7}(?:\.\d+)?"
    r"|(?:bos|eos|pad|unk|sep|cls|mask)_token\W+\S{1,30})$"
)
_UUID = re.compile(r"(?i)(?:GPU-|MIG-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LONGEST_NAME = 60
_SCRIPT_OPTION = re.compile(r"-\w*c|--wrap")  # the next word is a shell's or Python's text


@dataclass(frozen=True)
class Secret:
    context: int  # where the text that marks it as a secret starts
    start: int
    end: int


def _is_a_value(match: re.Match[str]) -> bool:
    with_its_name = match.string[max(0, match.start() - len("mask_")) : match.end()]
    return not (_EMPTY_VALUE.fullmatch(match["value"]) or _MODEL_SETTING.search(with_its_name))


def _is_not_prose(match: re.Match[str]) -> bool:
    """Whether the value mixes digits with letters, or keeps changing case, as no word does."""
    value = match["value"]
    mixed = re.search(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z].*[a-z][A-Z]", value)
    return len(value) >= 6 and bool(mixed) and not value.startswith(("/", "--"))


def _is_not_identifier(match: re.Match[str]) -> bool:
    """Names such as hf_hub_download_with_retry are words in one case, joined by punctuation."""
    return not re.fullmatch(
        r"(?:[a-z]{1,18}\d{0,3}(?:[_./-]+|$)|\d{1,4}(?:[_./-]+|$))+", match["tail"]
    )


def _is_random(match: re.Match[str]) -> bool:
    """Names made of words change between letters and digits, or between cases, far less often."""
    word = match["value"]
    changes = len(re.findall(r"(?=[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z])", word))
    random = changes >= len(word) / 5 and len(re.findall(r"\d", word)) > 1
    return random and not _UUID.fullmatch(word)


def _is_token_in_code(match: re.Match[str]) -> bool:
    """An identifier such as hf_rmsNormKernel starts as a token does, but is made of words."""
    unbroken = re.search(r"[A-Za-z0-9]{28}", match["tail"])
    return _is_not_identifier(match) and bool(unbroken or _is_random(match))


def _is_secret_literal(match: re.Match[str]) -> bool:
    """A plain `key` or `token` is often a number or a type, so its value must look random too."""
    is_number = re.fullmatch(r"(?i)(?:0x[\da-f]+|[\d.e+-]+)[ulf]*", match["value"])
    is_random = len(match["value"]) >= 8 and _is_random(match) and not is_number
    return bool(match["certain"]) or is_random


_Test = Callable[[re.Match[str]], object]
_NAMED = "token|secret|pass|pw|credential|key|pat|auth|sig"
_PREFIXED = "|".join(map(re.escape, _PREFIXES.split()))
_PREFIXED_TOKEN = (
    rf"(?<![A-Za-z0-9])(?P<value>(?:{_PREFIXED})"
    r"(?P<tail>[\w+=~-](?:[\w+=~-]|[./](?=[\w-]{6})){15,}))"
)
# A rule is a hint that the text must hold, which saves compiling most patterns; a pattern whose
# group `value` is the secret; and a test of the match.
_Rules = tuple[tuple[str, str, _Test], ...]
# Forms that no ordinary source code has.
_UNMISTAKABLE: _Rules = (
    (
        "private key",
        r"(?P<value>-----BEGIN[ A-Z0-9]* PRIVATE KEY[ A-Z]*-----"
        r"(?s:.*?)(?:-----END[ A-Z0-9]*-----|\Z))",
        bool,
    ),
    # A password in a URL may hold @ and /. An image's digest also follows an @.
    (
        "://",
        r"""://(?P<value>[^\s/:@"']*:[^\s"]{0,200}(?=@(?!sha256:)[\w\[])|[^\s/"']+(?=@))""",
        bool,
    ),
    (
        r"hooks\.|webhook",
        r"(?:hooks\.slack\.com/\w+|webhook\.office\.com/\w+|/api/webhooks)/(?P<value>[\w/@+-]+)",
        bool,
    ),
    ("ia|acca|a3t", r"(?<![A-Za-z0-9])(?P<value>(?:A[KSB]IA|ACCA|A3T\w)[A-Z0-9]{16})\b", bool),
    ("bearer", r"(?i)\bbearer +(?P<value>[\w.~+/=-]{6,})", bool),
)
_TEXT_RULES: _Rules = (
    *_UNMISTAKABLE,
    # name=value, "name": "value", name ...... value
    (
        _NAMED,
        rf"(?im){_NAME}(?:{_QUOTE}\]?)?{_GAP}(?:=>|:=|==?|:(?!:)|\.{{3,}}){_GAP}{_VALUE}",
        _is_a_value,
    ),
    # --name value, ['--name', 'value']
    (
        _NAMED,
        rf"(?im)(?<![\w-])(?=-)[\w.-]{{0,60}}?{_NAME}"
        rf"(?:{_QUOTE},?{_GAP}|[ \t]+(?:\\\n{_GAP})?){_VALUE}",
        _is_a_value,
    ),
    # ENV NAME value, ("name", "value"), | name | value |, <name>value</name>
    (
        _NAMED,
        rf"""(?i){_NAME}(?:["'],{_GAP}b?["']|>|[ \t|│┃]+)(?=(?P<value>[^\s"'<]*[^\s"'<.,;:)]))""",
        _is_not_prose,
    ),
    (
        "authorization|cookie",
        rf"(?i)(?:authorization|cookie)(?:{_QUOTE})?{_GAP}[:=,]{_GAP}(?:b?{_QUOTE})?"
        rf"(?:(?:basic|bearer|token|digest|negotiate|apikey) +)?{_TO_THE_QUOTE}",
        _is_a_value,
    ),
    # Programs that take a secret under no such name: curl -u, docker login -p, wandb login.
    (
        "-u|-proxy-user",
        r"""(?<![\w-])(?:-u|-U|--user|--proxy-user)(?:["'],)?[ \t=]*["']?[^\s:"']+:(?!\d+\b)"""
        r"""(?P<value>[^\s"']+)""",
        bool,
    ),
    (
        "login|sshpass|mysql|mongo|redis-cli",
        r"""(?m)\b(?:(?:login|sshpass|mysql\w*|mongo\w*)\b[^\n;|&]{0,200}?[ \t"']-p"""
        rf"""|redis-cli\b[^\n;|&]{{0,200}}?[ \t"']-a)(?:["'],)?{_GAP}{_VALUE}""",
        _is_a_value,
    ),
    (
        "login",
        r"""\b(?:wandb|swanlab|comet)\W{1,4}login(?:\W{1,4}-[\w=:/.-]+)*\W{1,4}(?P<value>\w[\w-]+)""",
        _is_not_prose,
    ),
    (r"[\w.~+/-]{19}", _PREFIXED_TOKEN, _is_not_identifier),
    # A long run of letters and digits that is not part of a path, as hashes in caches are.
    (
        r"[\w/+-]{32}",
        r"(?<![\w/.+-])(?!_Z|/)(?P<value>[\w/+-]{32,}={0,2})(?![\w/+-]|\.\w)",
        _is_random,
    ),
    # The same in parts that dots join, unless the last part could be a file's extension.
    (
        r"[\w.~=-]{36}",
        r"(?<![\w/.~=+-])(?!_Z)(?=[\w.~=-]{36})"
        r"(?P<value>(?:[\w~=-]+\.){1,4}[\w~=-]{12,})(?![\w/~=-]|\.\w)",
        _is_random,
    ),
)
# In source code `token = x` is an assignment, so a name marks only a literal or an option's value.
_CODE_NAME = (
    r"(?:(?P<certain>secret|passw(?:or)?d|passphrase|credentials?"
    r"|(?:api|access|private|auth|licen[cs]e|hf|github)[_-]?(?:key|token))|token|key)"
)
_CODE_RULES: _Rules = (
    *_UNMISTAKABLE,
    (r"[\w.~+/-]{19}", _PREFIXED_TOKEN, _is_token_in_code),
    # NAME = "value", "name": "value", char name[] = "value", #define NAME "value"
    (
        _NAMED,
        rf"""(?i){_CODE_NAME}(?:{_QUOTE}\]?(?= *[=:])|\[\d*\])?(?: *[=:] *| +)b?{_QUOTE}"""
        r"""(?P<value>[^\n"'\\]{4,200})(?=\\*["'])""",
        _is_secret_literal,
    ),
    # "NAME=value", -DNAME=value, --name=value, ?name=value
    (
        _NAMED,
        rf"""(?i)(?:["'?]|-[D-])[\w-]{{0,60}}?{_CODE_NAME}=(?P<value>[\w+/.-]{{4,200}})""",
        _is_secret_literal,
    ),
)
_compiled = functools.cache(re.compile)


def find(text: str, *, in_code: bool = False) -> Iterator[Secret]:
    lowered = text.lower()
    for hint, pattern, test in _CODE_RULES if in_code else _TEXT_RULES:
        position = 0 if _compiled(hint).search(lowered) else len(text)
        while position < len(text) and (match := _compiled(pattern).search(text, position)):
            if test(match):
                yield Secret(match.start(), *match.span("value"))
            # The end of a value may be the name of another, as in `credentials: password: x`.
            position = max(match.start() + 1, match.start("value"), match.end() - _LONGEST_NAME)


def _replace_spans(text: str, spans: Sequence[tuple[int, int]]) -> str:
    parts, position = list[str](), 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += [text[position:start], SECRET]
        position = max(position, end)
    return "".join(parts) + text[position:]


def hide(text: str) -> str:
    return _replace_spans(text, [(secret.start, secret.end) for secret in find(text)])


def hide_in_code(source: str, data: Sequence[tuple[int, int]]) -> str:
    """Hide secrets in source code, except those that only seem to start inside a span of `data`."""
    found = find(source, in_code=True)
    kept = (each for each in found if not any(a <= each.context < b for a, b in data))
    return _replace_spans(source, [(secret.start, secret.end) for secret in kept])


def hide_in_command(words: Sequence[str]) -> list[str]:
    """Hide secrets that an earlier word announces, or that hold spaces or quotes."""
    scripts = [bool(_SCRIPT_OPTION.fullmatch(before)) for before in ("", *words)]
    masked = [re.sub(r"""[\s"',;)\]}\\]""", "?", word) for word in words]
    found, hidden, offset = list(find("\t".join(masked))), [], 0
    for word, is_script in zip(words, scripts, strict=False):
        end = offset + len(word)
        spans = [
            (max(secret.start, offset) - offset, min(secret.end, end) - offset)
            for secret in found
            if secret.start < end and secret.end > offset and not is_script
        ]
        hidden.append(_replace_spans(word, spans))
        offset = end + 1
    return hidden
