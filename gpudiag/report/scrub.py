"""Taking serial numbers and addresses out of free text, by their form alone."""

import ipaddress
import re

_RULES = [
    (
        r"""(?i)(\b(?:serial(?:[ _-]?(?:number|no\.?))?["']? *[=:]|serial number|S/N:?) *["']?)"""
        r"[\w-]*\d[\w-]*",
        r"\1<serial>",
    ),
    (r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}\b", "<address>"),
    (
        r"\bip(?:-\d{1,3}){4}[\w.-]*|(?<![\w./-])[\w-]+(?:\.[\w-]+)*\.(?:internal|lan|corp)\b",
        "<address>",
    ),
    (r"(?i)(?<![\w:])[0-9a-f]{2}(?:[:-][0-9a-f]{2}){5,}(?![\w:])", "<address>"),
]
_COMPILED = [(re.compile(pattern), replacement) for pattern, replacement in _RULES]
_IPV4 = re.compile(r"(?<![\w.])(?<!==)\d{1,3}(?:\.\d{1,3}){3}(?![\w]|\.\d)")
_IPV6 = re.compile(r"(?i)(?<![\w:])[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}(?![\w:])")
# NVIDIA's versions have four numbers too.
_BEFORE_A_VERSION = re.compile(
    r"(?i)(version|driver|cuda|rocm|nccl|tensorrt|nvrtc|nvjitlink|cu1\d"
    r"|cu(dnn|blas|fft|rand|solver|sparse|tensor)\w*)(-linux-\w+)?[ /:_-]{1,2}$"
)


def _hide_ip(match: re.Match[str]) -> str:
    before = match.string[max(0, match.start() - 32) : match.start()]
    try:
        address = ipaddress.ip_address(match[0])
    except ValueError:
        return match[0]
    harmless = address.is_loopback or address.is_unspecified or not re.search(r"\d", match[0])
    return match[0] if harmless or _BEFORE_A_VERSION.search(before) else "<address>"


def scrub(text: str, *, may_hold_addresses: bool = True) -> str:
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    if may_hold_addresses:
        text = _IPV6.sub(_hide_ip, _IPV4.sub(_hide_ip, text))
    return text
