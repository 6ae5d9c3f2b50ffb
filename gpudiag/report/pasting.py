"""Command lines that can be pasted into a shell, although redaction has left its marks in them."""

import re
import shlex
from collections.abc import Iterable

USER = "<user>"
_MARK = re.compile(rf"({USER}|(?:^|(?<=[=:,\s]))~(?=/|$))")


def _word(word: str) -> str:
    if not _MARK.search(word):
        return shlex.quote(word)
    if word.startswith("~/"):
        return "~/" + (_word(word[2:]) if word[2:] else "")
    variables = {USER: '"$USER"', "~": '"$HOME"'}
    parts = filter(None, _MARK.split(word))
    return "".join(variables.get(part) or shlex.quote(part) for part in parts)


def join_redacted(words: Iterable[str]) -> str:
    """As shlex.join, and the shell puts the reader's own name and home in place of the marks."""
    return " ".join(map(_word, words))
