"""Shortening text that is redacted later.

A cut never parts a secret from the name that marks it, and never splits a word: the redactor
would not recognise what is left.
"""

import re

from gpudiag.report import secrets
from gpudiag.report.colours import strip_colours

CONTEXT = 16 << 10  # how much text beyond a cut is searched; a private key fits into it
_WORD = re.compile(r"[\w.@:/+=~-]{0,300}")


def _safe_cut(text: str, cut: int, *, forward: bool) -> int:
    """The nearest place for a cut, at or after `cut`, or at or before it."""
    first = max(0, cut - CONTEXT)
    found = secrets.find(text[first : cut + CONTEXT])
    spans = [(first + secret.context, first + secret.end) for secret in found]
    while True:
        before, after = (_WORD.match(part) for part in (text[:cut][:-301:-1], text[cut:][:300]))
        assert before and after
        word = (cut - before.end(), cut + after.end())
        short = word[1] - word[0] < 300
        around = [(a, b) for a, b in (*spans, *([word] if short else [])) if a < cut < b]
        if not around:
            return cut
        cut = max(end for _, end in around) if forward else min(start for start, _ in around)


def head(text: str, most: int) -> str:
    """At most the first `most` characters, without colours."""
    text = strip_colours(text)
    return text if len(text) <= most else text[: _safe_cut(text, most, forward=False)]


def tail(text: str, most: int) -> str:
    """At most the last `most` characters, without colours."""
    text = strip_colours(text)
    return text if len(text) <= most else text[_safe_cut(text, len(text) - most, forward=True) :]
