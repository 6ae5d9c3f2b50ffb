"""How far a kernel's buffers must be aligned. The less, the closer they can lie to the fence."""

from __future__ import annotations

import functools
import re

_VECTOR = re.compile(r"(?:\b|=)u?(char|short|half|int|float|long|double)(2|3|4|8|16)\b")
_BYTES = {"char": 1, "short": 2, "half": 2, "int": 4, "float": 4, "long": 8, "double": 8}
_WIDEST_LOAD = 64
_COMMENT_OR_LITERAL = re.compile(r"""//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""")
_KERNEL = re.compile(r"(?m)^[ \t]*(?:__)?kernel\s+void\s+(\w+)\s*\([^;{}]*\{")


@functools.lru_cache(256)
def needed(source: str, options: str, kernel: str) -> int:
    """Return the size of the widest vector that `kernel` may use: the compiler counts on it."""
    if not source or re.search(r"##|#\s*include", source):
        return _WIDEST_LOAD
    code = _COMMENT_OR_LITERAL.sub(" ", source)
    vectors = _VECTOR.findall(f"{_without_other_kernels(code, options, kernel)} {options}")
    return max((_BYTES[kind] * int(count.replace("3", "4")) for kind, count in vectors), default=1)


def _without_other_kernels(code: str, options: str, kernel: str) -> str:
    """Cut out the kernels that nothing calls. One with a preprocessor line may affect the rest."""
    if not re.search(rf"\bvoid\s+{re.escape(kernel)}\s*\(", code):  # a macro gives it its name
        return code
    for head in reversed(list(_KERNEL.finditer(code))):
        end = _end_of_block(code, head.end())
        mentions = len(re.findall(rf"\b{head[1]}\b", f"{code} {options}"))
        if end and head[1] != kernel and mentions == 1 and "#" not in code[head.start() : end]:
            code = code[: head.start()] + code[end:]
    return code


def _end_of_block(code: str, start: int) -> int | None:
    depth = 1
    for brace in re.compile("[{}]").finditer(code, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    return None
