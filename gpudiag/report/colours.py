"""Terminal escape sequences in captured output, which would hide words from any pattern."""

import re

# Colours and cursor moves, titles and links, and character sets.
ESCAPES = r"\x1b(?:\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][^\a\x1b\n]{0,500}(?:\a|\x1b\\)|[()][0-B])"
# Colours as JSON, repr(), syslog, `cat -v` and GitHub spell them.
SPELLED = "(?:\\\\u001[bB]|\\\\x1[bB]|\\\\033|#033|\\^\\[|\N{SYMBOL FOR ESCAPE})\\[[0-9;]{0,40}[mK]"
_EITHER = re.compile(f"{ESCAPES}|{SPELLED}")


def strip_colours(text: str) -> str:
    return _EITHER.sub("", text)
