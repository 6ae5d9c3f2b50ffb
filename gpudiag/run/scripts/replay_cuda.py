#!/usr/bin/env python3
"""Replays the kernel launch that launch.json describes. It needs cuda-python, and nothing else.

A buffer's "guard" says where unmapped addresses lie: right after its "end", right before its
"start", in its place ("freed"), or nowhere near it ("none"). A buffer with no "data" holds zeros.
CUDA_VISIBLE_DEVICES chooses the GPU. The exit code is 1 if the launch fails.
"""

import ctypes
import json
import sys
from pathlib import Path
from typing import Any

from cuda.bindings import driver as cu

HERE = Path(__file__).parent
LAUNCH = json.loads((HERE / "launch.json").read_text(encoding="utf-8"))
GUARD, SCRAP, CANARY, WIDTH = 1 << 30, 64 << 20, b"\xa5", 256


def call(function: Any, *args: Any, during: str = "Setting up failed") -> Any:
    code, *results = function(*args)
    if int(code):
        print(f"{during}: {function.__name__} returned {code.name}")
        sys.exit(1 if during == "FAILED" else 2)
    return results[0] if len(results) == 1 else results


def relocated(data: bytes, pointers: Any, addresses: list[int]) -> Any:
    """Each pointer is its place in the data, a buffer's number, and an offset into that."""
    moved = bytearray(data)
    for at, number, offset in pointers:
        moved[at : at + 8] = (addresses[number] + offset).to_bytes(8, "little")
    return ctypes.create_string_buffer(bytes(moved), len(moved))


def place(device: Any, buffer: Any) -> tuple[int, list[tuple[int, int]]]:
    """The buffer's address, and the address and length of the canaries beside it."""
    kind, access = cu.CUmemAllocationProp(), cu.CUmemAccessDesc()
    kind.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    for location in (kind.location, access.location):
        location.type, location.id = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, int(device)
    granule = call(cu.cuMemGetAllocationGranularity, kind, cu.CUmemAllocationGranularity_flags(0))
    size, align, guard = buffer["size"], buffer["align"], buffer["guard"]
    mapped = (size + WIDTH) // granule * granule + granule
    start = int(call(cu.cuMemAddressReserve, mapped + 2 * GUARD, 0, 0, 0)) + GUARD
    address = start if guard == "start" else start + (mapped - size) // align * align
    if guard == "freed":
        return address, []
    pieces = [(start, mapped, call(cu.cuMemCreate, mapped, kind, 0))]
    if guard == "none":
        scrap = call(cu.cuMemCreate, SCRAP, kind, 0)
        for side in (start - GUARD, start + mapped):
            pieces += [(side + at, SCRAP, scrap) for at in range(0, GUARD, SCRAP)]
    for at, length, memory in pieces:
        call(cu.cuMemMap, at, length, 0, memory, 0)
        call(cu.cuMemSetAccess, at, length, [access], 1)
    for at, length, _ in pieces[:2]:
        call(cu.cuMemsetD8, at, 0, length)
    front, back = min(WIDTH, address - start), min(WIDTH, start + mapped - address - size)
    beside = [] if guard == "none" else [(address - front, front), (address + size, back)]
    for at, length in beside:
        if length:
            call(cu.cuMemsetD8, at, CANARY[0], length)
    return address, beside


def launch(kernel: Any, values: list[Any]) -> None:
    config, attributes = cu.CUlaunchConfig(), []
    config.gridDimX, config.gridDimY, config.gridDimZ = LAUNCH["grid"]
    config.blockDimX, config.blockDimY, config.blockDimZ = LAUNCH["block"]
    config.sharedMemBytes = LAUNCH["shared"]
    if LAUNCH["cooperative"]:
        attributes.append(each := cu.CUlaunchAttribute())
        each.id, each.value.cooperative = cu.CUlaunchAttributeID(2), 1
    if LAUNCH["cluster"]:
        attributes.append(each := cu.CUlaunchAttribute())
        each.id, cluster = cu.CUlaunchAttributeID(4), each.value.clusterDim
        cluster.x, cluster.y, cluster.z = LAUNCH["cluster"]
    if attributes:
        config.attrs, config.numAttrs = attributes, len(attributes)
    if LAUNCH["shared_opt_in"]:
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        cu.cuFuncSetAttribute(kernel, limit, LAUNCH["shared"])
    if LAUNCH["cluster_opt_in"]:  # a GPU without clusters refuses, which does no harm
        cu.cuFuncSetAttribute(kernel, cu.CUfunction_attribute(14), 1)
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    call(cu.cuLaunchKernelEx, config, kernel, ctypes.addressof(pointers), 0, during="FAILED")
    call(cu.cuCtxSynchronize, during="FAILED")


def main() -> int:
    if LAUNCH["format"] != 1:
        sys.exit("This script reads format 1 of launch.json.")
    print(LAUNCH["about"], flush=True)
    call(cu.cuInit, 0)
    device = call(cu.cuDeviceGet, 0)
    call(cu.cuCtxSetCurrent, call(cu.cuDevicePrimaryCtxRetain, device))
    image = (HERE / LAUNCH["module"]).read_bytes()
    module = call(cu.cuModuleLoadData, image)
    kernel = call(cu.cuModuleGetFunction, module, LAUNCH["kernel"].encode())
    placed = [place(device, buffer) for buffer in LAUNCH["buffers"]]
    addresses = [address for address, _ in placed]
    for buffer, address in zip(LAUNCH["buffers"], addresses):
        if buffer["data"] or buffer["pointers"]:
            data = (HERE / buffer["data"]).read_bytes() if buffer["data"] else bytes(buffer["size"])
            data = relocated(data, buffer["pointers"], addresses)
            call(cu.cuMemcpyHtoD, address, ctypes.addressof(data), buffer["size"])
    arguments = LAUNCH["arguments"]
    launch(
        kernel, [relocated(bytes.fromhex(a["bytes"]), a["pointers"], addresses) for a in arguments]
    )
    for number, (_, beside) in enumerate(placed):
        for side, (at, length) in zip(("before", "after"), beside):
            found = bytearray(length)
            if length:
                call(cu.cuMemcpyDtoH, found, at, length)
            if found.strip(CANARY):
                print(f"FAILED: the kernel wrote {side} buffer {number}")
                return 1
    print("The kernel ran, and nothing failed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
