"""CUDA core dumps around real cubins from NVRTC, laid out as driver 580 writes them."""

import functools
import io
import struct

from elftools.elf.elffile import ELFFile

from gpudiag.backends.cuda import nvrtc
from gpudiag.kernels import Source

SMS, GRIDS, BLOCKS, WARPS, THREADS, IMAGE = (0x80000000 + n for n in (11, 12, 13, 14, 15, 7))
_LOADED_AT, _SH_ADDR = 0x7F0000000000, 16


@functools.cache
def loaded(source, *options):
    """Compile and relocate a module. Return it, and each kernel's addresses."""
    image = bytearray(nvrtc.compile_for(Source("k.cu", source), 90, *options))
    cubin, kernels, starts = ELFFile(io.BytesIO(bytes(image))), {}, {}
    for index, section in enumerate(cubin.iter_sections()):
        if section.name.startswith(".text."):
            starts[index] = start = _LOADED_AT + (index << 16)
            kernels[section.name[6:]] = range(start, start + section["sh_size"], 16)
            struct.pack_into("<Q", image, cubin["e_shoff"] + 64 * index + _SH_ADDR, start)
    if relocations := cubin.get_section_by_name(".rela.debug_line"):
        table = cubin.get_section_by_name(".debug_line")["sh_offset"]
        for each in relocations.iter_relocations():
            symbol = cubin.get_section_by_name(".symtab").get_symbol(each["r_info_sym"])
            if symbol["st_shndx"] in starts:
                address = starts[symbol["st_shndx"]] + symbol["st_value"] + each["r_addend"]
                struct.pack_into("<Q", image, table + each["r_offset"], address)
    return bytes(image), kernels


def first_access(image, addresses, opcode=0x981):
    """Return the address of a kernel's first global load (LDG on sm_90), or another opcode."""
    sections = ELFFile(io.BytesIO(image)).iter_sections()
    (code,) = (each.data() for each in sections if each["sh_addr"] == addresses[0])
    words = (word for word, _ in struct.iter_unpack("<QQ", code))
    return next(at for at, word in zip(addresses, words, strict=True) if word & 0xFFF == opcode)


def dump(
    image, entry, address, exception=14, lanes=range(32), *, exact=True, growth=0, stopped_at=None
):
    """One warp of block 5 has faulted; with no lanes, it has exited. `growth` widens each row."""
    at_error, stopped_at = address if exact else 0, stopped_at or address + 16
    threads = [struct.pack("<QQ5I", stopped_at, 0, n, 32 + n, 0, 0, exception) for n in lanes]
    tables = [  # kind, parent, rows, size of a row
        (SMS, 0, [struct.pack("<4IQ", 0, 0, exception, exact, at_error)], 48),
        (GRIDS, 0, [struct.pack("<7Q10I", 1, 0, 0, entry, *[0] * 7, 8, 1, 1, 64, 1, 1)], 136),
        (BLOCKS, 1, [struct.pack("<Q3I", 1, 5, 0, 0)], 56),
        (WARPS, 3, [struct.pack("<Q5I", at_error, 1, 0, 0, 0, exact)], 64),
        (THREADS, 4, threads, 56),
    ]
    body, headers = bytearray(64), bytearray(64)
    sections = [
        (kind, parent, b"".join(row.ljust(size + growth, b"\0") for row in rows), size + growth)
        for kind, parent, rows, size in tables
    ]
    for kind, parent, data, size in [*sections, (IMAGE, 0, image, 0)]:
        headers += struct.pack("<2I4Q2I2Q", 0, kind, 0, 0, len(body), len(data), parent, 0, 0, size)
        body += data
    header = (
        b"\x7fELF\2\1\1\x33",
        4,
        190,
        1,
        0,
        0,
        len(body),
        0,
        64,
        0,
        0,
        64,
        len(headers) // 64,
        0,
    )
    struct.pack_into("<16s2HI3QI6H", body, 0, *header)
    return bytes(body + headers)


def of_a_load(source, kernel, *options, **fault):
    image, kernels = loaded(source, *options)
    return dump(image, kernels[kernel][0], first_access(image, kernels[kernel]), **fault)
