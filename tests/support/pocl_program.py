"""Stands for a user's program: builds and runs a kernel for each number that it is given."""

import sys

import numpy as np
import pyopencl as cl

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context)
for number in sys.argv[1:]:
    source = f"__kernel void put(__global int *out) {{ *out = {number}; }}"
    buffer, out = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4), np.zeros(1, np.int32)
    cl.Program(context, source).build(cache_dir=False).put(queue, (1,), (1,), buffer)
    cl.enqueue_copy(queue, out, buffer)
    assert out[0] == int(number)
