"""A multi-phase compaction stays right, and inside its buffers, as shapes follow one another."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpudiag.backends import breadcrumbs
from gpudiag.backends.protocol import Context, Edge, Fence, Fenced, Kernel
from gpudiag.model.result import Blame, Finding
from gpudiag.probe.bench import Bench
from gpudiag.probe.declaration import Check, Isolation, Step
from gpudiag.probe.level import Level
from gpudiag.probe.outcome import TRY_ANOTHER_DEVICE, Outcome, failed, passed

KERNELS = ("flag", "scan_blocks", "scan_sums", "scatter")
ROOMY = 15_360 * 5 * 4  # bytes: the largest that any shape needs


@dataclass(frozen=True)
class Round:
    count: int
    width: int
    block: int
    reuses_buffers: bool  # larger ones that earlier shapes used, in place of an exact fit
    reuses_module: bool
    edge: Edge
    seed: int


@dataclass(frozen=True)
class Mistake:
    where: str
    buffer: str
    element: int | None  # None where the canary bytes beside the buffer changed
    length: int


@dataclass(frozen=True)
class Compacted:
    fence: Fence
    shapes: int
    launches: int
    mistake: Mistake | None


def rounds(rng: random.Random, largest_block: int) -> Iterator[Round]:
    blocks = sorted({min(size, largest_block) for size in (32, 256)})
    shapes = [(*shape, block) for shape in ((15_360, 5), (2_500, 6)) for block in blocks]
    shapes += [(0, 5, blocks[0]), (1, 6, blocks[-1]), (rng.randrange(2, 12_000), 6, blocks[-1])]
    edges = [(block, block) for block in blocks] + [(blocks[0] ** 2, blocks[0])]
    shapes += [(edge + by, 5, block) for edge, block in edges for by in (-1, 0, 1)]
    sequence = [(shape, reuse) for shape in shapes for reuse in (False, True)]
    rng.shuffle(sequence)
    exact_fits = 0
    for number, (shape, reuse) in enumerate(sequence):
        exact_fits += not reuse
        edge = Edge.END if exact_fits % 4 else Edge.START
        yield Round(*shape, reuse, number % 11 > 0, edge, rng.getrandbits(64))


def probe(bench: Bench) -> Compacted:
    from gpudiag.checks.workloads import compaction

    context, launches = bench.context(), 0
    names = ("boxes", *compaction.SCRATCH)
    roomy = {name: context.alloc_fenced(ROOMY, Edge.END) for name in names}
    module = context.load("compact.cl")
    kernels = {name: module.kernel(name) for name in KERNELS}
    largest = min(context.limits.block[0], *(kernel.max_threads for kernel in kernels.values()))
    plan = list(rounds(bench.rng(), largest))
    for number, this in enumerate(plan):
        if number and not this.reuses_module:
            module.unload()
            module = context.load("compact.cl")
            kernels = {name: module.kernel(name) for name in KERNELS}
        if mistake := _run(context, kernels, this, roomy, launches):
            return Compacted(context.fence, number + 1, launches, mistake)
        launches += 2 * len(KERNELS)
    for fenced in roomy.values():
        fenced.buffer.free()
    return Compacted(context.fence, len(plan), launches, None)


def _run(
    context: Context,
    kernels: Mapping[str, Kernel],
    this: Round,
    roomy: Mapping[str, Fenced],
    launch: int,
) -> Mistake | None:
    """First a phase at a time, to name the guilty one; then all at once, as programs do."""
    from gpudiag.checks.workloads import compaction as work

    stream, shape = context.stream, f"1x{this.count}x{this.width}"
    breadcrumbs.at(f"preparing shape {shape}")
    arrays = work.reference(this.count, this.width, this.block, this.seed)
    wanted = {name: array.tobytes() for name, array in arrays.items()}
    fenced = roomy
    if not this.reuses_buffers:
        fenced = {n: context.alloc_fenced(max(4, len(wanted[n])), this.edge) for n in wanted}
    buffers = {name: each.buffer for name, each in fenced.items()}
    for each in fenced.values():
        for margin in each.margins.values():
            stream.write(margin, work.poisoned(b"", margin.nbytes))
    stream.write(buffers["boxes"], work.poisoned(wanted["boxes"], buffers["boxes"].nbytes))

    def inspect(where: str, *names: str) -> Mistake | None:
        for name in names:
            length, content = len(wanted[name]) // 4, stream.read(buffers[name])
            element = work.first_difference(content, work.poisoned(wanted[name], len(content)))
            margins = [stream.read(margin) for margin in fenced[name].margins.values()]
            if element is not None or any(m != work.poisoned(b"", len(m)) for m in margins):
                return Mistake(where, name, element, length)
        return None

    for stepwise in (True, False):
        for name in work.SCRATCH:
            stream.write(buffers[name], work.poisoned(b"", buffers[name].nbytes))
        for phase in work.phases(this.count, this.width, this.block, buffers):
            launch += 1
            what = f"phase {phase.kernel}" if stepwise else "the phases back to back"
            where = f"{what}, shape {shape}, launch {launch}"
            breadcrumbs.at(where)
            stream.launch(kernels[phase.kernel], phase.blocks, this.block, *phase.arguments)
            if stepwise and (mistake := inspect(where, *phase.writes)):
                return mistake
    if mistake := inspect(where, *wanted):
        return mistake
    if not this.reuses_buffers:
        for buffer in buffers.values():
            buffer.free()
    return None


def judge(seen: Compacted) -> Outcome:
    if (mistake := seen.mistake) is None:
        summary = f"{seen.launches} launches over {seen.shapes} shapes, fenced by {seen.fence}"
        return passed(summary, launches=seen.launches, fence=str(seen.fence))
    buffer = f"`{mistake.buffer}` ({mistake.length:,} elements)"
    if mistake.element is not None and mistake.element < mistake.length:
        code, what = "wrong-result", f"Element {mistake.element:,} of {buffer} is wrong"
    else:
        code, what = "out-of-bounds", f"Memory beside {buffer} was written"
    message = f"{what} after {mistake.where}. The kernels are correct, so this is not your code."
    return failed(Finding(code, Blame.UNKNOWN, message, TRY_ANOTHER_DEVICE))


CHECK = Check(
    "access.compaction",
    "A four-phase compaction is exact, and stays in its fenced buffers, over a sequence of shapes.",
    (Step(probe),),
    judge,
    level=Level.GATE,
    isolation=Isolation.SHARED,
)
