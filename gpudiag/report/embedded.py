"""The JSON of a report as Markdown and HTML carry it, so that they can be read back."""

import base64
import json
import re
import zlib

from gpudiag.model.codec import encode
from gpudiag.model.report import Report

BEGIN, END = "-----BEGIN GPUDIAG REPORT-----", "-----END GPUDIAG REPORT-----"


class Damaged(Exception):
    """A packed report is cut off, changed, or too large."""


def plain(report: Report) -> str:
    """The JSON on one line, with no character that could end a code fence or an HTML element."""
    text = json.dumps(encode(report), separators=(",", ":"))
    return re.sub("[`<>&]", lambda match: f"\\u{ord(match[0]):04x}", text)


def packed(report: Report) -> str:
    return f"{BEGIN}\n{base64.encodebytes(zlib.compress(plain(report).encode(), 9)).decode()}{END}"


def unpack(text: str, most: int) -> str:
    """Unpack the JSON from the text that follows BEGIN, up to `most` bytes of it."""
    body, ended, _ = text.partition(END)
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(base64.b64decode(body), most + 1) if ended else b""
    except (ValueError, zlib.error) as error:
        raise Damaged("the packed report in it was changed") from error
    if len(data) > most:
        raise Damaged(f"the packed report in it is larger than the limit of {most >> 20} MiB")
    if not inflater.eof:
        raise Damaged("the packed report in it is cut off")
    return data.decode(errors="replace")
