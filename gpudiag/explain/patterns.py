"""Every literal text that can mean a failure, compiled into one Hyperscan matcher.

Texts and logs are both "squeezed": lower-cased, without white space, quotes or quoting marks. So a
message is still found when it is wrapped, quoted in Markdown, framed, or escaped for JSON.
"""

import functools
import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

import hyperscan

from gpudiag.explain.calls import apis
from gpudiag.explain.structure import StructuralRule, rules
from gpudiag.knowledge import error_codes, signatures
from gpudiag.knowledge.advice import Role
from gpudiag.knowledge.error_codes import Error
from gpudiag.knowledge.signatures import Numbering, Signature

_LOWER = bytes.maketrans(b"\r", b"\n").lower()
_DROPPED = bytes(range(128, 256)) + bytes(range(33)).translate(None, b"\r\n") + b"\"'`\\>|"
_DROPPED_WITH_BREAKS = _DROPPED + b"\r\n"
_PREFIX = re.compile(r"^(?:[A-Z]+_(?:ERROR|STATUS)_|CL_|CUFFT_|(?:cuda|hip)Error|nccl)")
_MIN_UNPREFIXED = 9  # characters; a shorter name is too common without its prefix
_DISTINCTIVE_FIRST = ("ILLEGAL", "LAUNCH", "ECC", "CONTEXT")  # words after CUDA_ERROR_
_DISTINCTIVE_LAST = ("CONTEXT", "GPU", "PTX")


def squeeze(text: bytes) -> bytes:
    return text.translate(_LOWER, _DROPPED_WITH_BREAKS)


def squeeze_lines(text: bytes) -> bytes:
    """Squeeze, but keep line breaks. A soft break becomes a line break."""
    return text.translate(_LOWER, _DROPPED)


Hit = tuple[int, int, int]  # a text's id, and where the hit starts and ends


class LiteralMatcher:
    def __init__(self, texts: Mapping[int, bytes]) -> None:
        self._texts, self._database = texts, hyperscan.Database()
        self._database.compile(expressions=list(texts.values()), ids=list(texts), literal=True)

    def find(self, squeezed: bytes) -> list[Hit]:
        """Return every hit, including overlapping ones."""
        hits: list[Hit] = []

        def found(text: int, _start: int, end: int, _flags: int, _context: object) -> None:
            hits.append((text, end - len(self._texts[text]), end))

        self._database.scan(squeezed, match_event_handler=found)
        return hits


@dataclass(frozen=True)
class ErrorName:
    error: Error
    spelling: str


@dataclass(frozen=True)
class ErrorMessage:
    error: Error
    short: bool = False  # generic, like "invalid value": counts only where the API is named too


LogPattern = Signature | ErrorName | ErrorMessage | Numbering | StructuralRule


def _unprefixed(error: Error) -> set[str]:
    """An error's name without its prefix, as bindings spell it: INVALID_VALUE, InvalidValue."""
    bare = _PREFIX.sub("", error.name)
    one_word = bare == error.name or not re.search("_|[a-z][A-Z]", bare)
    return set() if one_word or len(bare) < _MIN_UNPREFIXED else {bare, bare.replace("_", "")}


def _binding_names(error: Error) -> list[str]:
    """The names that the .NET and Julia bindings give a driver error, if they are distinctive."""
    if error.vendor != "cuda_driver" or error.advice.role is not Role.SPECIFIC:
        return []
    words = error.name.split("_")[1:]
    if words[1] in _DISTINCTIVE_FIRST or words[-1] in _DISTINCTIVE_LAST:
        return ["_".join(words), "".join(map(str.title, words))]
    return []


class PatternSet:
    def __init__(self) -> None:
        by_text: dict[bytes, list[LogPattern]] = {}

        def add(pattern: LogPattern, *texts: str) -> None:
            for text in texts:
                by_text.setdefault(squeeze(text.encode()), []).append(pattern)

        for signature in signatures.signatures():
            add(signature, *signature.texts)
        for numbering in (*signatures.numberings(), *(api.numbering() for api in apis())):
            add(numbering, *numbering.texts)
        for rule in rules():
            add(rule, *rule.texts)
        for error in error_codes.errors().values():
            if " " not in error.name:  # the others are named after their number
                add(ErrorName(error, error.name), error.name)
            for name in _binding_names(error):
                add(ErrorName(error, name), name)
            add(ErrorMessage(error, short=True), *_unprefixed(error))
            add(ErrorMessage(error), *error.texts)
            add(ErrorMessage(error, short=True), *error.short_texts)
        self.of_text = list(by_text.values())  # by text id
        self._texts = dict(enumerate(by_text))
        self.numbered_ids = self._ids(lambda each: isinstance(each, Numbering))
        self.structural_ids = self._ids(lambda each: isinstance(each, StructuralRule))
        self.xid_ids = self._ids(lambda each: isinstance(each, Numbering) and "xid" in each.vendors)
        self.matcher = self.matcher_without(())

    def _ids(self, wanted: Callable[[LogPattern], bool]) -> set[int]:
        return {n for n, patterns in enumerate(self.of_text) if any(map(wanted, patterns))}

    def matcher_without(self, ids: Container[int]) -> LiteralMatcher:
        return LiteralMatcher({n: text for n, text in self._texts.items() if n not in ids})


pattern_set = functools.cache(PatternSet)
