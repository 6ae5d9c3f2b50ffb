"""Every text that can mean a failure, in one matcher.

Texts and logs are squeezed alike: lower case, with no white space, quotes or quoting marks. So a
message is still found when it is wrapped, quoted in Markdown, framed, or escaped for JSON.
"""

import functools
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass

import hyperscan

from gpudiag.explain.calls import apis
from gpudiag.explain.structure import Rule, rules
from gpudiag.knowledge import error_codes, signatures
from gpudiag.knowledge.advice import Role
from gpudiag.knowledge.error_codes import Error
from gpudiag.knowledge.signatures import Numbering, Signature

_LOWER = bytes.maketrans(b"\r", b"\n").lower()
_DROPPED = bytes(range(128, 256)) + bytes(range(33)).translate(None, b"\r\n") + b"\"'`\\>|"
_DROPPED_WITH_BREAKS = _DROPPED + b"\r\n"
_PREFIX = re.compile(r"^(?:[A-Z]+_(?:ERROR|STATUS)_|CL_|CUFFT_|(?:cuda|hip)Error|nccl)")
_SHORTEST_GIST = 9


def squeeze(text: bytes) -> bytes:
    return text.translate(_LOWER, _DROPPED_WITH_BREAKS)


def squeeze_lines(text: bytes) -> bytes:
    """Line breaks stay, and soft breaks become line breaks."""
    return text.translate(_LOWER, _DROPPED)


Hit = tuple[int, int, int]  # a text's number, its start and its end


class Finder:
    def __init__(self, texts: Mapping[int, bytes]) -> None:
        self._texts, self._database = texts, hyperscan.Database()
        self._database.compile(expressions=list(texts.values()), ids=list(texts), literal=True)

    def find(self, squeezed: bytes) -> list[Hit]:
        """Overlapping ones too."""
        hits: list[Hit] = []

        def found(text: int, _start: int, end: int, _flags: int, _context: object) -> None:
            hits.append((text, end - len(self._texts[text]), end))

        self._database.scan(squeezed, match_event_handler=found)
        return hits


@dataclass(frozen=True)
class Name:
    error: Error
    spelling: str


@dataclass(frozen=True)
class Message:
    error: Error
    short: bool = False  # it counts only beside a word of the API


Cue = Signature | Name | Message | Numbering | Rule


def _gist(error: Error) -> set[str]:
    """Its name without the prefix, as bindings spell it: INVALID_VALUE, or "invalid value"."""
    gist = _PREFIX.sub("", error.name)
    one_word = gist == error.name or not re.search("_|[a-z][A-Z]", gist)
    return set() if one_word or len(gist) < _SHORTEST_GIST else {gist, gist.replace("_", "")}


def _respelled(error: Error) -> list[str]:
    """As .NET's and Julia's bindings name the driver's errors."""
    if error.vendor != "cuda_driver" or error.advice.role is not Role.SPECIFIC:
        return []
    words = error.name.split("_")[1:]
    distinct = words[1] in ("ILLEGAL", "LAUNCH", "ECC", "CONTEXT") or words[-1] in (
        "CONTEXT",
        "GPU",
        "PTX",
    )
    return ["_".join(words), "".join(map(str.title, words))] * distinct


class Cues:
    def __init__(self) -> None:
        by_text: dict[bytes, list[Cue]] = {}

        def add(cue: Cue, *texts: str) -> None:
            for text in texts:
                by_text.setdefault(squeeze(text.encode()), []).append(cue)

        for signature in signatures.signatures():
            add(signature, *signature.texts)
        for numbering in (*signatures.numberings(), *(api.numbering() for api in apis())):
            add(numbering, *numbering.texts)
        for rule in rules():
            add(rule, *rule.texts)
        for error in error_codes.errors().values():
            if " " not in error.name:  # the others are named after their number
                add(Name(error, error.name), error.name)
            for name in _respelled(error):
                add(Name(error, name), name)
            add(Message(error, short=True), *_gist(error))
            add(Message(error), *error.texts)
            add(Message(error, short=True), *error.short_texts)
        self.of_text = list(by_text.values())
        self._texts = dict(enumerate(by_text))
        numberings = [
            (n, cue)
            for n, of in enumerate(self.of_text)
            for cue in of
            if isinstance(cue, Numbering)
        ]
        self.numbered = {number for number, _ in numberings}
        self.ruled = {n for n, of in enumerate(self.of_text) if Rule in map(type, of)}
        self.of_xids = {number for number, cue in numberings if "xid" in cue.vendors}
        self.finder = self.finder_without(())

    def finder_without(self, numbers: Container[int]) -> Finder:
        return Finder({n: text for n, text in self._texts.items() if n not in numbers})


cues = functools.cache(Cues)
