"""A launch in which every thread proves that it ran, once."""

import math

import numpy as np

from gpudiag.backends.protocol import Context, Dim3, Kernel

MOST_BITS = 18


def expected_slots(threads: int, bits: int) -> "np.ndarray[tuple[int], np.dtype[np.uint32]]":
    rounds, rest = divmod(threads, 1 << bits)
    slots = np.full(1 << bits, rounds**2 % (1 << 32), np.uint32)
    slots[:rest] = (rounds + 1) ** 2 % (1 << 32)
    return slots


def all_ran(context: Context, kernel: Kernel, grid: Dim3, block: Dim3) -> bool:
    threads = math.prod(grid) * math.prod(block)
    bits = min(threads.bit_length(), MOST_BITS)
    slots = context.alloc(4 << bits)
    context.stream.write(slots, bytes(slots.nbytes))
    try:
        context.stream.launch(kernel, grid, block, slots, np.uint32(bits))
        return context.stream.read(slots) == expected_slots(threads, bits).tobytes()
    finally:
        slots.free()
