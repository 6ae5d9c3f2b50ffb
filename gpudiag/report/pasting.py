"""Quoting a redacted command line so that it can still be pasted into a shell."""

import re
import shlex
from collections.abc import Iterable

USER = "<user>"
_PLACEHOLDER = re.compile(rf"({USER}|(?:^|(?<=[=:,\s]))~(?=/|$))")


def _quote(word: str) -> str:
    if not _PLACEHOLDER.search(word):
        return shlex.quote(word)
    if word.startswith("~/"):
        return "~/" + (_quote(word[2:]) if word[2:] else "")
    variables = {USER: '"$USER"', "~": '"$HOME"'}
    parts = filter(None, _PLACEHOLDER.split(word))
    return "".join(variables.get(part) or shlex.quote(part) for part in parts)


def join_redacted(words: Iterable[str]) -> str:
    """Like shlex.join, but <user> and ~ expand to the reader's own name and home folder."""
    return " ".join(map(_quote, words))
