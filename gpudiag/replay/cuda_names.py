"""The kernels in PTX or a cubin, by the names that their author gave them."""

import io
import re

from gpudiag.host.symbols import demangled
from gpudiag.launch.record import POINTER_BYTES, BadLaunch
from gpudiag.model.wording import did_you_mean
from gpudiag.replay.protocol import Parameter, ParameterKind


def _forms(symbol: str) -> set[str]:
    """Return the names for a kernel: mangled, ns::k<4>(float*), ns::k<4>, ns::k and k."""
    whole = demangled(symbol).replace("(anonymous namespace)::", "")
    name = whole.rpartition("(")[0] or whole
    bare = name.partition("<")[0]
    return {form.replace(" ", "") for form in (symbol, whole, name, bare, bare.split("::")[-1])}


def _kernels_in(image: bytes) -> list[str]:
    if not image.startswith(b"\x7fELF"):
        return re.findall(r"\.entry\s+([\w$]+)", image.decode(errors="replace"))
    from elftools.elf.elffile import ELFFile

    names = (section.name for section in ELFFile(io.BytesIO(image)).iter_sections())
    return [name.removeprefix(".text.") for name in names if name.startswith(".text.")]


def symbol_for(name: str, image: bytes) -> str:
    symbols = _kernels_in(image)
    fitting = [symbol for symbol in symbols if name.replace(" ", "") in _forms(symbol)]
    if len(fitting) == 1:
        return fitting[0]
    spelled = [demangled(symbol) for symbol in fitting or symbols]
    if fitting:
        raise BadLaunch(f"Several kernels are called {name}; give one of: {'; '.join(spelled)}.")
    hint = did_you_mean(name, [each.partition("(")[0] for each in spelled])
    there = "; ".join(spelled[:20]) or "none. Name a template with its arguments, as in k<float>"
    raise BadLaunch(f"There is no kernel called {name}.{hint} The file has: {there}.")


def _ptx_parameters(ptx: str, symbol: str) -> list[tuple[str, int]]:
    entry = re.search(rf"\.entry\s+{re.escape(symbol)}\s*\(([^)]*)\)", ptx)
    found = re.findall(
        r"\.[bsuf](\d+)\s[^,]*?([\w$]+)(?:\[(\d+)\])?\s*(?:,|$)", entry[1] if entry else ""
    )
    return [(name, int(bits) // 8 * int(count or 1)) for bits, name, count in found]


def sizes_in_ptx(ptx: str, symbol: str) -> list[int]:
    return [nbytes for _, nbytes in _ptx_parameters(ptx, symbol)]


def _declared(text: str, symbol: str) -> list[tuple[str | None, str]]:
    """Return each parameter's name and type, where `text` declares the kernel once and plainly."""
    bare = demangled(symbol).partition("(")[0].partition("<")[0].split("::")[-1]
    code = re.sub(r"//.*|/\*(?s:.*?)\*/", " ", text)
    lists = re.findall(rf"\bvoid\b[^;{{}}]*?\b{re.escape(bare)}\s*\(([^()]*)\)\s*{{", code)
    found: list[tuple[str | None, str]] = []
    for each in lists[0].split(",") if len(lists) == 1 else ():
        if not (match := re.fullmatch(r"(?s)\s*(.*?)(\w+)\s*(\[[^\]]*\])?\s*(?:=.*)?", each)):
            return []
        found.append((match[2], " ".join(match[1].split()) + ("*" if match[3] else "")))
    return found


def _types_in_symbol(symbol: str) -> list[str]:
    """A C++ symbol has the types, with templates and typedefs resolved."""
    text = demangled(symbol)
    while (shorter := re.sub(r"<[^<>]*>", "_", text)) != text:
        text = shorter
    listed = re.search(r"\(([^()]+)\)$", text)
    return listed[1].split(", ") if listed else []


def parameters(text: str, symbol: str, sizes: list[int]) -> tuple[Parameter, ...]:
    """Name and type the parameters from the source, the PTX or the symbol, as far as they tell."""
    in_ptx = [(name, "") for name, _ in _ptx_parameters(text, symbol) if "_param_" not in name]
    in_symbol = [(None, c_type) for c_type in _types_in_symbol(symbol)]
    sources = (_declared(text, symbol), in_symbol, in_ptx, [(None, "")] * len(sizes))
    known = next(each for each in sources if len(each) == len(sizes))
    return tuple(
        Parameter(name, c_type, _kind(c_type, nbytes), nbytes)
        for (name, c_type), nbytes in zip(known, sizes, strict=True)
    )


def _kind(c_type: str, nbytes: int) -> ParameterKind | None:
    if "*" in c_type:
        return ParameterKind.BUFFER
    # What looks like a scalar of 8 bytes may be a typedef of a pointer.
    plain = nbytes != POINTER_BYTES or re.search(r"\b(long|double|size_t|u?int64_t)\b", c_type)
    return ParameterKind.SCALAR if c_type and plain else None
