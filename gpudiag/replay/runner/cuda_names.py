"""The kernels in PTX or a cubin, by the names that their author gave them."""

import ctypes
import re

from gpudiag.model.wording import did_you_mean
from gpudiag.replay.case import BadCase, Role
from gpudiag.replay.protocol import Parameter


def demangled(symbol: str) -> str:
    try:
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        simple = re.match(r"_Z(\d+)", symbol)
        return symbol[simple.end() :][: int(simple[1])] if simple else symbol
    demangle.restype = ctypes.c_char_p
    spelled = demangle(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    plain = re.sub(r"\[abi:\w+\]", "", (spelled or b"").decode())  # Numba's tags are long hashes
    return plain.removeprefix("void ") or symbol


def _forms(symbol: str) -> set[str]:
    """ns::k<4>(float*) answers to that, to ns::k<4>, ns::k and k, and to its mangled name."""
    whole = demangled(symbol).replace("(anonymous namespace)::", "")
    name = whole.rpartition("(")[0] or whole
    bare = name.partition("<")[0]
    return {form.replace(" ", "") for form in (symbol, whole, name, bare, bare.split("::")[-1])}


def symbol_for(name: str, image: bytes) -> str:
    pattern = rb"\0\.text\.([\w$]+)" if image.startswith(b"\x7fELF") else rb"\.entry\s+([\w$]+)"
    symbols: list[str] = [symbol.decode() for symbol in dict.fromkeys(re.findall(pattern, image))]
    fitting = [symbol for symbol in symbols if name.replace(" ", "") in _forms(symbol)]
    if len(fitting) == 1:
        return fitting[0]
    spelled = [demangled(symbol) for symbol in fitting or symbols]
    if fitting:
        raise BadCase(f"Several kernels are called {name}; give one of: {'; '.join(spelled)}.")
    hint = did_you_mean(name, [each.partition("(")[0] for each in spelled])
    there = "; ".join(spelled[:20]) or "none. Name a template with its arguments, as in k<float>"
    raise BadCase(f"There is no kernel called {name}.{hint} The file has: {there}.")


def _ptx_parameters(ptx: str, symbol: str) -> list[tuple[str, int]]:
    entry = re.search(rf"\.entry\s+{re.escape(symbol)}\s*\(([^)]*)\)", ptx)
    found = re.findall(
        r"\.[bsuf](\d+)\s[^,]*?([\w$]+)(?:\[(\d+)\])?\s*(?:,|$)", entry[1] if entry else ""
    )
    return [(name, int(bits) // 8 * int(count or 1)) for bits, name, count in found]


def sizes_in_ptx(ptx: str, symbol: str) -> list[int]:
    return [nbytes for _, nbytes in _ptx_parameters(ptx, symbol)]


def parameters(text: str, symbol: str, sizes: list[int]) -> tuple[Parameter, ...]:
    """Named from the source where its declaration is plain enough, and else numbered from 1."""
    bare = demangled(symbol).partition("(")[0].partition("<")[0].split("::")[-1]
    code = re.sub(r"//.*|/\*(?s:.*?)\*/", " ", text)
    lists = re.findall(rf"\bvoid\b[^;{{}}]*?\b{re.escape(bare)}\s*\(([^()]*)\)\s*{{", code)
    declared = (
        [
            re.fullmatch(r"\s*(.*?)(\w+)\s*(\[[^\]]*\])?\s*(?:=.*)?", each, re.DOTALL)
            for each in lists[0].split(",")
        ]
        if len(lists) == 1
        else []
    )
    if len(declared) == len(sizes) and all(declared):
        found = []
        for match, nbytes in zip(filter(None, declared), sizes, strict=True):
            kind = " ".join(match[1].split()) + "*" * bool(match[3])
            # What looks like a scalar of 8 bytes may be a typedef of a pointer.
            plain = nbytes != 8 or re.search(r"\b(long|double|size_t|u?int64_t)\b", kind)
            role = Role.BUFFER if "*" in kind else Role.SCALAR if plain else None
            found.append(Parameter(match[2], kind, role, nbytes))
        return tuple(found)
    names = [name for name, _ in _ptx_parameters(text, symbol) if "_param_" not in name]
    if len(names) != len(sizes):
        names = [f"arg{number}" for number in range(1, len(sizes) + 1)]
    return tuple(Parameter(name, nbytes=n) for name, n in zip(names, sizes, strict=True))
