"""Faulty uses of a PyTorch extension, and a sound one."""

import sys
from pathlib import Path

import torch
from torch.utils import cpp_extension

SHIFT, CLEAR, MARK, COPY, IN_CLUSTER, TOGETHER, STAGED, PORTABLE = range(8)
SOURCES = [str(Path(__file__).with_name(name)) for name in ("binding.cpp", "extension.cu")]
cpp_extension.load("faulty", SOURCES, is_python_module=False)
ops = torch.ops.faulty


def build():
    pass


def neighbour():
    x = torch.rand(1000, device="cuda")  # neighbour buffer
    ops.launch(SHIFT, x, out := torch.empty_like(x), 1000)  # neighbour launch
    print(out.sum().item())


def struct():
    rows = torch.rand(10, 32, device="cuda")  # struct buffer
    ops.launch(CLEAR, rows, rows, 10)  # struct launch
    print(rows.sum().item())


def gap():
    flags = torch.zeros(100, dtype=torch.int8, device="cuda")  # gap buffer
    ops.launch(MARK, flags, flags, 100)  # gap launch
    print(flags.sum().item())


def freed():
    out = torch.empty(256, device="cuda")
    ops.remember(torch.rand(256, device="cuda"))  # freed buffer
    ops.launch(COPY, out, out, 256)  # freed launch
    print(out.sum().item())


def refused():
    x = torch.rand(2500, device="cuda")
    ops.launch(COPY, x, x, 2500)  # refused launch
    print(x.sum().item())


def cluster():
    x = torch.rand(15 * 32, device="cuda")  # cluster buffer
    ops.launch(IN_CLUSTER, x, x, 16)  # cluster launch
    print(x.sum().item())


def cooperative():
    x = torch.rand(3 * 32, device="cuda")  # cooperative buffer
    ops.launch(TOGETHER, x, x, 4)  # cooperative launch
    print(x.sum().item())


def shared():
    x = torch.rand(28, device="cuda")  # shared buffer
    ops.launch(STAGED, x, x, 15_000)  # shared launch
    print(x.sum().item())


def uneven():
    ops.launch(IN_CLUSTER, x := torch.rand(1000, device="cuda"), x, 3)


def wide():
    ops.launch(PORTABLE, x := torch.rand(1000, device="cuda"), x, 16)


def crowded():
    ops.launch(TOGETHER, x := torch.rand(1000, device="cuda"), x, 100_000)


def sound():
    x = torch.arange(256.0, device="cuda")
    ops.launch(COPY, x, out := torch.empty_like(x), 256)
    ops.keep(x)
    print(out.sum().item())
    for which, n in ((IN_CLUSTER, 2), (TOGETHER, 8), (STAGED, 15_000)):
        ops.launch(which, ones := torch.zeros_like(x), x, n)
        print(ones.sum().item())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
