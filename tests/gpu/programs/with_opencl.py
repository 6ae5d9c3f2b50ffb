"""Faulty pyopencl programs for a GPU, and a sound one."""

import sys

import numpy as np
import pyopencl as cl

gpus = [d for p in cl.get_platforms() for d in p.get_devices() if d.type & cl.device_type.GPU]
queue = cl.CommandQueue(cl.Context(gpus[:1]))
SOURCE = """
kernel void count(global int *y, int n) { int i = get_global_id(0); if (i < n) y[i] = i; }
kernel void mark(global int *y, global const int *at) { y[at[get_global_id(0)]] = 1; }
"""
program = cl.Program(queue.context, SOURCE).build()


def guard(n=1024):
    y = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4000)  # guard buffer
    program.count(queue, (1024,), (64,), y, np.int32(n))  # guard launch
    cl.enqueue_copy(queue, result := np.empty(1000, "int32"), y)
    print(result.sum())


def index(bad=1010):
    y = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4000)  # index buffer
    at = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.int32([3, bad]))
    program.mark(queue, (2,), None, y, at)  # index launch # wild launch
    queue.finish()


def wild():
    index(2_000_000_000)


def sound():
    guard(1000)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
