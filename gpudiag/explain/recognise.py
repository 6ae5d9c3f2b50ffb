"""What one message of a log means, if it tells of a GPU failure."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum, auto

from gpudiag.explain.context import Passage
from gpudiag.explain.patterns import Cue, Message, Name, cues, squeeze
from gpudiag.explain.structure import Rule
from gpudiag.knowledge import error_codes, signatures
from gpudiag.knowledge.advice import Advice, Role
from gpudiag.knowledge.signatures import Numbering, Signature
from gpudiag.report import excerpt

# A message as common as "invalid argument" is a vendor's only if one of these is beside it.
_CUDA = (
    r"(?:cuda|gpu)[ _]?(?:runtime|driver|api|kernel|call)?[ _]?"
    r"(?:err|fail|exception|assert|check|status)"
    r"|\b(?-i:(?:cuda|cu)[A-Z][a-z])(?!.*\.(?:so|dll))"
    r"|\[cuda\]|\b(?-i:CUDA)(?:: |\()|\.cu[:(,]|pycuda\._driver"
)
_HIP = (
    r"\b(?:hip|rocm)[ _]?(?:runtime|api)?[ _]?(?:err|fail|check|status)"
    r"|\b(?-i:hip[A-Z][a-z])|\[hip\]|rocblas|hipblas"
)
_CALLERS = {
    "cuda_driver": f"{_CUDA}|{_HIP}",
    "cuda_runtime": f"{_CUDA}|{_HIP}",
    "hip": _HIP,
    "opencl": r"opencl(?:\S*error| err| fail)|\b(?-i:cl[A-Z][a-z])|pyopencl",
}
_COMPLAINT = r"^(?!.*\[Errno).*(?:err|fail|exception|assert|abort|fatal|\bin cu|\(\):)"
_SURVIVED = r"(?<!NCCL )\b(?-i:WARN(?:ING)?)\b|\bretrying\b|\bskipping (?:this )?batch"
_QUOTE = 200


class Weight(IntEnum):
    GENERAL = auto()
    NUMBER = auto()
    MESSAGE = auto()
    OWN_MESSAGE = auto()
    NAME = auto()
    SIGNATURE = auto()
    SIGNATURE_IN_CONTEXT = auto()


@dataclass(frozen=True)
class Match:
    advice: Advice
    error: str | None  # the vendor's name for it, where the log gives that or its number
    weight: Weight
    span: range  # in the squeezed message

    def overrides(self, other: "Match") -> bool:
        """Of two readings of the same words, the more particular holds."""
        if max(self.span.start, other.span.start) >= min(self.span.stop, other.span.stop):
            return False
        return self._particularity(other) > other._particularity(self)

    def _particularity(self, other: "Match") -> tuple[int, ...]:
        inside = (
            len(self.span) < len(other.span)
            and self.span[0] in other.span
            and self.span[-1] in other.span
        )
        decisive = self.weight is Weight.SIGNATURE_IN_CONTEXT and not (
            inside and self.advice.role is Role.VAGUE
        )
        return self.weight is not Weight.GENERAL, decisive, not inside, self.weight, len(self.span)


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


def _search(pattern: str, passage: Passage) -> re.Match[str] | None:
    return next(filter(None, map(_compiled(pattern).search, passage.readings)), None)


def _holds(signature: Signature, passage: Passage) -> bool:
    return bool(
        (not signature.line or _search(signature.line, passage))
        and not (signature.unless and _search(signature.unless, passage))
        and (not signature.near or any(map(_compiled(signature.near).search, passage.nears)))
    )


def _in_context(error: error_codes.Error, passage: Passage) -> Advice:
    """A number means what its name would mean beside the same call."""
    named = (
        s for s in signatures.signatures() if error.name in s.texts and s.line and not s.general
    )
    return next((s.advice for s in named if _holds(s, passage)), error.advice)


def _numbered(numbering: Numbering, passage: Passage) -> Iterator[Match]:
    patterns = map(_compiled, numbering.patterns)
    # A number that ends its line still does so where the next line only seems to go on with it.
    texts = passage.readings if passage.is_wrapped else [*passage.readings, passage.own]
    for found in (each for p in patterns for text in texts for each in p.finditer(text)):
        number = int(found.groups()[-1])
        errors = error_codes.by_number(numbering.vendors, number) or error_codes.by_old_number(
            numbering.vendors, number
        )
        if errors:
            yield Match(_in_context(errors[0], passage), errors[0].name, Weight.NUMBER, range(0))
        elif "NVRM" in found.string and "xid" in numbering.vendors:
            yield Match(error_codes.xid(number), f"Xid {number}", Weight.NUMBER, range(0))


def _matches(cue: Cue, span: range, passage: Passage) -> Iterator[Match]:
    if isinstance(cue, Signature):
        if _holds(cue, passage):
            weight = Weight.SIGNATURE_IN_CONTEXT if cue.line or cue.near else Weight.SIGNATURE
            yield Match(cue.advice, None, Weight.GENERAL if cue.general else weight, span)
    elif isinstance(cue, Name):
        if found := _search(rf"([=!]= ?)?(?<![a-z0-9_]){cue.spelling}(?![a-z0-9]|_[a-z])", passage):
            asks = found[1] and found.string.lower().count(cue.spelling.lower()) == 1  # x == NAME
            advice = replace(cue.error.advice, role=Role.HARMLESS) if asks else cue.error.advice
            yield Match(advice, None if asks else cue.error.name, Weight.NAME, span)
    elif isinstance(cue, Message):
        vendor = cue.error.vendor
        caller = _CALLERS.get(vendor, rf"{vendor}(?![-.\d]|_?cu\d)")
        if not cue.short or (_search(caller, passage) and _search(_COMPLAINT, passage)):
            # "invalid value" beside "cublas" is that library's, even where CUDA is named too.
            weight = Weight.MESSAGE if cue.short and vendor in _CALLERS else Weight.OWN_MESSAGE
            yield Match(cue.error.advice, None, weight, span)
    elif isinstance(cue, Numbering):
        yield from _numbered(cue, passage)


def _squeezed(lines: list[str]) -> bytes:
    return squeeze("".join(lines).encode(errors="replace"))


def _cues_in(passage: Passage) -> Iterator[tuple[Cue, range, bool]]:
    """Each cue in its message, where it stands, and whether it starts in the passage's own line."""
    lines, index, extent = passage.lines, passage.index, passage.extent
    lead, own = _squeezed(lines[extent.start : index]), _squeezed([passage.own])
    message = lead + own + _squeezed(lines[index + 1 : extent.stop])
    hits = cues().finder.find(message + _squeezed(lines[extent.stop :][:3])[:200])
    once_each: dict[tuple[int, bool], range] = {}
    for text, start, end in hits:
        if start < len(message):
            once_each.setdefault((text, 0 <= start - len(lead) < len(own)), range(start, end))
    for (text, in_own), span in once_each.items():
        yield from ((cue, span, in_own) for cue in cues().of_text[text])


def _by_structure(passage: Passage, present: list[tuple[Cue, range, bool]]) -> list[Match]:
    """Only where nothing else is made of the message, in any of its lines."""
    for cue, span, in_own in present:
        if in_own and isinstance(cue, Rule) and (advice := cue.read(passage)):
            known = any(any(_matches(other, where, passage)) for other, where, _ in present)
            return [] if known else [Match(advice, None, Weight.GENERAL, span)]
    return []


def _readings(passage: Passage) -> list[Match]:
    found: list[Match] = []
    present = list(_cues_in(passage))
    for cue, span, in_own in present:
        if isinstance(cue, Signature) and cue.advice.role is Role.HARMLESS:
            if _holds(cue, passage):
                return []
        elif in_own:
            found += _matches(cue, span, passage)
    in_words = (m for m in found if Weight.MESSAGE <= m.weight <= Weight.NAME)
    if any(match.advice.role is not Role.HARMLESS for match in in_words):
        # Numbers have changed their meaning between versions, and words have not.
        return [m for m in found if m.weight is not Weight.NUMBER or "Xid" in (m.error or "")]
    return found or _by_structure(passage, present)


def recognise(passage: Passage) -> Match | None:
    """Only what starts in the passage's own line, though it may go on in the next."""
    found = _readings(passage)
    standing = [
        match
        for match in found
        if match.advice.role is not Role.HARMLESS
        and not any(other.overrides(match) for other in found)
    ]
    if not standing or passage.only_quotes:
        return None
    best = min(standing, key=lambda m: (list(Role).index(m.advice.role), -m.weight, -len(m.span)))
    named = (match for match in found if match.error)
    surest = max(named, key=lambda m: (m is best, m.weight, len(m.span)), default=best)
    survived = best.advice.role is Role.SPECIFIC and _search(_SURVIVED, passage)
    advice = replace(best.advice, role=Role.WARNING) if survived else best.advice
    return replace(best, advice=advice, error=surest.error)


def quote(passage: Passage, match: Match) -> str:
    """The message, or of a long one the part that matched."""
    text = " ".join(passage.readings[0].split())
    if len(text) <= _QUOTE:
        return text
    kept = [at for at, character in enumerate(text) if _squeezed([character])]
    start = kept[min(match.span.start, len(kept) - 1)] if kept else 0
    first = max(0, min(start - _QUOTE // 3, len(text) - _QUOTE))
    rest = excerpt.tail(text, len(text) - first)
    shown = excerpt.head(rest, _QUOTE)
    return f"{'...' if first else ''}{shown.strip()}{'...' if shown != rest else ''}"
