"""Faulty CuPy programs, and a sound one."""

import sys
import time

import cupy as cp

blur = cp.RawKernel(
    """extern "C" __global__ void blur(const float *x, float *out, int width) {
        const int i = blockIdx.x * width + threadIdx.x;
        out[i] = x[i] + x[i + width];
    }""",
    "blur",
)
pick = cp.ElementwiseKernel("raw float32 table, int32 j", "float32 y", "y = (&table[0])[j]", "pick")


def row():
    image = cp.ones((30, 64), "float32")  # row buffer
    blur((30,), (64,), (image, out := cp.empty_like(image), cp.int32(64)))  # row launch
    print(out.sum())


def index():
    table = cp.ones(1000, "float32")  # index buffer
    print(pick(table, cp.array([3, 70_000, 5], "int32")).sum())  # index launch


def freed():
    out = cp.empty((30, 64), "float32")
    address = cp.uint64(cp.ones((31, 64), "float32").data.ptr)  # freed buffer
    blur((30,), (64,), (address, out, cp.int32(64)))  # freed launch
    print(out.sum())


def refused():
    image = cp.ones((30, 64), "float32")
    time.sleep(1.5)  # for the memory to be read
    blur((1,), (2500, 6), (image, image, cp.int32(64)))


def tall():
    image = cp.ones((30, 64), "float32")
    blur((1, 70_000), (64,), (image, image, cp.int32(64)))


def unasked():
    image = cp.ones((30, 64), "float32")
    blur((1,), (64,), (image, image, cp.int32(64)), shared_mem=60_000)


def greedy():
    image = cp.ones((30, 64), "float32")
    blur((1,), (64,), (image, image, cp.int32(64)), shared_mem=1_000_000)


def pooled():
    cp.cuda.set_allocator(cp.cuda.MemoryPool().malloc)
    print(cp.ones(1001).sum())


def sound():
    for n in (7, 1001, 65_537, 1_000_003):
        x = cp.sin(cp.arange(n, dtype="float32") ** 2 % 1009)
        with cp.cuda.Stream():
            spectrum = cp.abs(cp.fft.fft(x)).max()
        print(spectrum, cp.sort(x)[n // 3], cp.argsort(x)[n // 2], cp.cumsum(x > 0)[-1])
    a = cp.random.default_rng(1).random((129, 67))
    print(cp.linalg.norm(a @ a.T), cp.abs(cp.fft.rfft2(a)).sum(), len(cp.unique((99 * a).round())))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
