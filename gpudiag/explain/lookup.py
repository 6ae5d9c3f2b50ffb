"""Look up an error by the name or number that is typed on the command line."""

import re
from dataclasses import replace

from gpudiag.explain.diagnosis import Diagnosis, Relation, of_advice
from gpudiag.knowledge import error_codes, signatures
from gpudiag.knowledge.error_codes import Error

_NUMBER = re.compile(
    r"(?ai)([a-z][a-z_ ]{0,40}?)?(?:[ _:=(#]*|(?<=[a-z])-)(-?\d{1,9}|0x[0-9a-f]{1,8})\)?"
)
_FILLERS = {"error", "code", "status", "failure", "t"}
_PREFIXES = ("", "CUDA_ERROR_", "CUDA_", "CL_")  # as pyopencl and CUDA.jl leave them off
SUCCESS = re.compile(
    r"(?i)(?:cuda|cl|hip|nccl|nvml|nvrtc|cu\w+_status|cufft)_?success"
    r"|(?:(?:cuda|opencl|error|status|code) )*0"
)


def _named(text: str) -> list[Error]:
    by_name = {name.lower(): error for name, error in error_codes.errors().items()}
    return [by_name[name] for prefix in _PREFIXES if (name := (prefix + text).lower()) in by_name]


def _numbered(text: str) -> list[Error] | None:
    if not (match := _NUMBER.fullmatch(text)):
        return None
    typed = re.split(r"[ _]+", (match[1] or "").lower())
    words = [word for word in typed if word and word not in _FILLERS]
    vendors = [
        vendor
        for numbering in signatures.numberings()
        if not words or words[-1] in numbering.words
        for vendor in numbering.vendors
    ]
    if not vendors:
        return None
    number = int(match[2], 16 if "x" in match[2].lower() else 10)
    if words:  # OpenCL's error codes are all negative, and no other API's are
        number = -abs(number) if vendors == ["opencl"] else abs(number)
    current = error_codes.by_number(vendors, number)
    return current if current and words else current + error_codes.by_old_number(vendors, number)


def look_up(text: str) -> list[Diagnosis] | None:
    """None if `text` is no error name or number. The same error in two APIs is one diagnosis."""
    text = text.strip(" \t\n`'\"")
    if SUCCESS.fullmatch(text):
        return []
    errors = _named(text) or _numbered(text)
    if errors is None:
        return None
    equivalents: dict[str, list[Error]] = {}
    for error in errors:
        equivalents.setdefault(error.same_as or error.name, []).append(error)
    relation = Relation.CANDIDATE if len(equivalents) > 1 else Relation.ROOT
    diagnoses = []
    for same in equivalents.values():
        names = ", ".join(dict.fromkeys(error.name for error in same))
        diagnoses.append(replace(of_advice(same[0].advice, names), relation=relation))
    return diagnoses
