"""A launch that uses every word of the shared memory that it asks for."""

import random

import numpy as np

from gpudiag.backends.protocol import Context, Kernel


def mirrors(context: Context, kernel: Kernel, shared: int, rng: random.Random) -> bool:
    words = np.frombuffer(rng.randbytes(shared // 4 * 4), np.uint32)
    source, target = context.alloc(words.nbytes), context.alloc(words.nbytes)
    context.stream.write(source, words.tobytes())
    context.stream.write(target, bytes(words.nbytes))
    try:
        block = min(64, kernel.max_threads)
        count = np.uint32(len(words))
        context.stream.launch(kernel, 1, block, source, target, count, shared=shared)
        return context.stream.read(target) == words[::-1].tobytes()
    finally:
        source.free()
        target.free()
