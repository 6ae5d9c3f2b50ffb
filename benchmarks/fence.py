"""What fencing costs a kernel, beside compute-sanitizer (CUDA) or Oclgrind (OpenCL).

    python benchmarks/fence.py cuda|opencl

One 5x5 stencil is timed from its launch to its end: on plain buffers and on the fenced ones of
`gpudiag kernel` by turns, and on plain buffers under the peer. Exits with 1 if a target is missed.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from gpudiag import kernels
from gpudiag.backends.entry import list_devices, open_context
from gpudiag.backends.protocol import Edge
from gpudiag.model.device import Backend
from gpudiag.replay import probes
from gpudiag.replay.case import Arg, Case, Program, Role
from gpudiag.replay.protocol import Placement

PEERS = {"cuda": ["compute-sanitizer"], "opencl": ["oclgrind"]}
SIDES = {"cuda": 8192, "opencl": 512}


def measure(backend, *, under_peer):
    device = list_devices(Backend(backend)).devices[0]
    context, side = open_context(device, fresh=False), SIDES[backend]
    text = (Path(__file__).parent / "stencil.cl").read_text()
    if backend == "cuda":
        program = Program("stencil.cu", "stencil", kernels.read("opencl_on_cuda.cu").text + text)
    else:
        program = Program("stencil.cl", "stencil", text)
    rig, image = probes.rig_for(context, program), np.ones(side * side, np.float32).tobytes()
    args = (Arg(Role.BUFFER, "float32", 4),) * 2 + (Arg(Role.SCALAR, "int32", 4),)
    case = Case(program, (side, side, 1), (32, 8, 1), 2, args)

    plain = [context.alloc(len(image)) for _ in range(2)]
    context.stream.write(plain[0], image)
    buffers = {"plain": [getattr(each, "memory", each) for each in plain]}
    if not under_peer:
        placed = [rig.place(len(image), Placement(after=0, exact=Edge.END)) for _ in range(2)]
        placed[0].write(0, image)
        buffers["fenced"] = [each.argument for each in placed]
    times = {name: [] for name in buffers}
    for _ in range(2 if under_peer else 300):
        for name, pair in buffers.items():
            started = time.perf_counter()
            rig.launch(case, [*pair, np.int32(side)], mirrored=False)
            rig.finish()
            times[name].append(time.perf_counter() - started)
    return device.name, {name: statistics.median(each[1:]) for name, each in times.items()}


def main(backend):
    name, times = measure(backend, under_peer=False)
    command = [*PEERS[backend], sys.executable, __file__, backend, "--under-peer"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    peer = json.loads(next(line for line in said.splitlines() if line.startswith("{")))["plain"]
    cost, lead = times["fenced"] / times["plain"], peer / times["fenced"]
    print(name)
    print(f"plain   {times['plain'] * 1e3:9.3f} ms")
    print(f"fenced  {times['fenced'] * 1e3:9.3f} ms  {cost:.3f}x of plain (target 1.05x)")
    print(f"peer    {peer * 1e3:9.3f} ms  {lead:,.0f}x of fenced (target 30x)")
    return 0 if cost <= 1.05 and lead >= 30 else 1


if __name__ == "__main__":
    if "--under-peer" in sys.argv:
        print(json.dumps(measure(sys.argv[1], under_peer=True)[1]))
    else:
        sys.exit(main(sys.argv[1]))
