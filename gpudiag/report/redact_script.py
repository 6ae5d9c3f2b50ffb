"""Redacting a reproducer so that it still runs: Python, with OpenCL C or CUDA C in its strings.

Comments are redacted as any text is. Elsewhere a word that equals a user's name is an identifier,
and a long random string is data, so only paths, addresses and evident secrets are hidden.
"""

import re
from collections.abc import Callable

from gpudiag.report import secrets

_COMMENT_OR_STRING = re.compile(
    r"#(?P<comment>[^\n]*)"
    r"""|(?P<decoded>decode\(\s*b?)?(?P<quote>"{3}|'{3}|["'])(?P<body>(?:\\.|[^\\])*?)(?P=quote)""",
    re.DOTALL,
)
_BASE64 = re.compile(r"(?!/(?:[a-z]{3,}\d?|Users)/)(?:[A-Za-z0-9+/=]|\n *|\\[n\n]){44,}")  # no path
_PATH_PART = r"/[\w.@+~-]+(?: [A-Z]\w+(?=/))?"
# In a string: a C comment, an absolute path or a URL (but no division), or an address.
_TEXT_IN_STRING = re.compile(
    r"(?<=(?<!:)//)(?:(?!\\n)[^\n])*|(?<=/\*)(?s:.*?)(?=\*/)"
    rf"|(?:(?:(?<![\w)\]])|(?<=-[IL])|(?<=\\n))(?:{_PATH_PART}){{2,}}|\A{_PATH_PART}"
    r"|(?<=://)[\w.-]+|(?<![\w.+-])[\w.+-]*@[\w-]+(?:\.[\w-]+)+|\b\d{1,3}(?:\.\d{1,3}){3}\b"
    r"|\bGPU-[0-9a-f-]{8,36})"
)


def _is_data(match: re.Match[str]) -> bool:
    return bool(match["decoded"] or _BASE64.fullmatch(match["body"] or ""))


def redact_script(script: str, redact_text: Callable[[str], str]) -> str:
    def redacted(match: re.Match[str]) -> str:
        if match["comment"] is not None:
            return "#" + redact_text(match["comment"])
        if _is_data(match):
            return match[0]
        body = _TEXT_IN_STRING.sub(lambda text: redact_text(text[0]), match["body"])
        return match["quote"] + body + match["quote"]

    data = [match.span("body") for match in _COMMENT_OR_STRING.finditer(script) if _is_data(match)]
    return _COMMENT_OR_STRING.sub(redacted, secrets.hide_in_code(script, data))
