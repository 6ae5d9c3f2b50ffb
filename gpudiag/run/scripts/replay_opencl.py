#!/usr/bin/env python3
"""Replays the kernel launch that launch.json describes. It needs pyopencl, and nothing else.

A buffer's "guard" says what lies beside it: on a CPU, pages that may not be touched right after its
"end" or before its "start"; "canary" bytes; or plenty of room ("none"). A buffer with no "data"
holds zeros. DEVICE=N chooses the device. A failure ends with exit code 1, or with SIGSEGV.
"""

import ctypes
import json
import mmap
import os
import sys
from pathlib import Path
from typing import Any

import pyopencl as cl

HERE = Path(__file__).parent
LAUNCH = json.loads((HERE / "launch.json").read_text(encoding="utf-8"))
GUARD, MARGIN, CANARY = 1 << 32, 4096, b"\xa5"
FLAGS = cl.mem_flags


def choose_device() -> Any:
    devices = [d for platform in dict.fromkeys(cl.get_platforms()) for d in platform.get_devices()]
    same = (n for n, d in enumerate(devices) if f"{d.platform.name}: {d.name}" == LAUNCH["device"])
    return devices[int(os.environ.get("DEVICE", next(same, 0)))]


def between_pages(queue: Any, buffer: Any, data: bytes) -> tuple[Any, Any]:
    """The argument, and a function that gives what lies before it and after it."""
    size, align, roomy = buffer["size"], buffer["align"], buffer["guard"] == "none"
    mapped = (size // mmap.PAGESIZE + 2) * mmap.PAGESIZE
    libc, writable = ctypes.CDLL(None), mmap.PROT_READ | mmap.PROT_WRITE
    libc.mmap.restype = ctypes.c_ssize_t
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000  # MAP_NORESERVE
    whole = ctypes.c_size_t(mapped + 2 * GUARD)
    start = libc.mmap(None, whole, writable * roomy, flags, -1, ctypes.c_long(0)) + GUARD
    if start < GUARD or libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(mapped), writable):
        raise MemoryError
    address = start if buffer["guard"] == "start" else start + (mapped - size) // align * align
    beside = (start, address - start), (address + size, start + mapped - address - size)
    ctypes.memset(start, 0 if roomy else CANARY[0], mapped)
    ctypes.memmove(address, data, size)
    memory = (ctypes.c_char * size).from_address(address)
    argument = cl.Buffer(queue.context, FLAGS.READ_WRITE | FLAGS.USE_HOST_PTR, hostbuf=memory)
    return argument, lambda: [ctypes.string_at(at, length) for at, length in beside]


def between_canaries(queue: Any, buffer: Any, data: bytes) -> tuple[Any, Any]:
    margin = 16 << 20 if buffer["guard"] == "none" else MARGIN
    host = bytearray(CANARY * margin + data + CANARY * margin)
    whole = cl.Buffer(queue.context, FLAGS.READ_WRITE, len(host))
    # With COPY_HOST_PTR, only the part that a kernel is given might reach the device.
    cl.enqueue_copy(queue, whole, host)

    def beside() -> list[bytearray]:
        cl.enqueue_copy(queue, host, whole)
        return [host[:margin], host[-margin:]]

    return whole.get_sub_region(margin, len(data)), beside


def main() -> int:
    if LAUNCH["format"] != 1:
        sys.exit("This script reads format 1 of launch.json.")
    print(LAUNCH["about"], flush=True)
    queue = cl.CommandQueue(cl.Context([choose_device()]))
    source = (HERE / LAUNCH["module"]).read_text(encoding="utf-8")
    kernel = cl.Kernel(cl.Program(queue.context, source).build(LAUNCH["options"]), LAUNCH["kernel"])
    paged = queue.device.type & cl.device_type.CPU and LAUNCH["guard_pages"]
    placed = []
    for buffer in LAUNCH["buffers"]:
        data = (HERE / buffer["data"]).read_bytes() if buffer["data"] else bytes(buffer["size"])
        placed.append((between_pages if paged else between_canaries)(queue, buffer, data))
    for number, argument in enumerate(LAUNCH["arguments"]):
        if argument["pointers"]:
            kernel.set_arg(number, placed[argument["pointers"][0][1]][0])
        elif argument["local"]:
            kernel.set_arg(number, cl.LocalMemory(argument["local"]))
        else:
            kernel.set_arg(number, bytes.fromhex(argument["bytes"]) or None)
    try:
        sizes = (LAUNCH[key] or None for key in ("threads", "block", "offset"))
        cl.enqueue_nd_range_kernel(queue, kernel, *sizes).wait()
        queue.finish()
    except cl.Error as error:
        name = cl.status_code.to_string(error.code, "%d")
        kind = "CL_" if name[0].isalpha() else "OpenCL error "
        print(f"FAILED: {error.routine} returned {kind}{name}")
        return 1
    for number, (buffer, (_, beside)) in enumerate(zip(LAUNCH["buffers"], placed)):
        for side, found in zip(("before", "after"), beside()):
            if buffer["guard"] != "none" and found.strip(CANARY):
                print(f"FAILED: the kernel wrote {side} buffer {number}")
                return 1
    print("The kernel ran, and nothing failed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
