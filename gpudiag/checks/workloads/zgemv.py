"""Complex128 products in stream-ordered memory that two streams take turns to reuse."""

import random
from collections.abc import Callable

import numpy as np

from gpudiag.backends import breadcrumbs
from gpudiag.backends.cuda.context import CudaContext
from gpudiag.backends.cuda.stream import CudaStream
from gpudiag.backends.errors import Absent
from gpudiag.backends.protocol import Buffer, Context
from gpudiag.checks.workloads.chain import Chain

ROWS, COLUMNS, ROUNDS = 100, 128, 8
Product = Callable[[CudaStream, Buffer, Buffer, Buffer], None]  # stream, A, x, y


def in_pooled_memory(
    context: Context, product: Product, rng: random.Random
) -> tuple[tuple[bool, ...], int]:
    """Return whether each round was right, and how many reused the other stream's memory.

    Every other round waits for the one before it, and may be given its memory. The rest do not
    wait, so memory that the pool hands them too early spoils the round that still uses it.
    """
    assert isinstance(context, CudaContext)
    if not context.attribute("MEMORY_POOLS_SUPPORTED"):
        raise Absent("this device has no stream-ordered allocation")
    numbers = np.random.default_rng(rng.getrandbits(64))
    rounds = []
    for _ in range(ROUNDS):
        a, x = (
            numbers.integers(-99, 100, shape) + 1j * numbers.integers(-99, 100, shape)
            for shape in ((ROWS, COLUMNS), COLUMNS)
        )
        resident = []
        for array in (a.T, x, np.zeros(ROWS, np.complex128)):
            resident.append(context.alloc(array.nbytes))
            context.stream.write(resident[-1], array.tobytes())
        rounds.append((resident, (a * x).sum(axis=1)))

    streams = context.new_stream(), context.new_stream()
    delays = Chain(context, rng), Chain(context, rng)
    steps = delays[0].steps_for(0.002)
    owners: dict[int, int] = {}
    reused = 0
    for number, ((a_at_rest, x_at_rest, y_at_rest), _) in enumerate(rounds):
        breadcrumbs.at(f"round {number + 1}")
        turn = number % 2
        stream = streams[turn]
        if number % 4 in (1, 2):
            stream.wait(streams[1 - turn].record())
        pooled = [stream.alloc(buffer.nbytes) for buffer in (a_at_rest, x_at_rest, y_at_rest)]
        reused += any(owners.get(buffer.address, turn) != turn for buffer in pooled)
        owners.update((buffer.address, turn) for buffer in pooled)
        stream.copy(pooled[0], a_at_rest)
        stream.copy(pooled[1], x_at_rest)
        delays[turn].advance(stream, steps)
        product(stream, *pooled)
        stream.copy(y_at_rest, pooled[2])
        for buffer in pooled:
            buffer.free()
    for stream in streams:
        stream.synchronize()

    found = (np.frombuffer(context.stream.read(r[-1]), np.complex128) for r, _ in rounds)
    right = tuple(np.array_equal(y, wanted) for y, (_, wanted) in zip(found, rounds, strict=True))
    for resident, _ in rounds:
        for at_rest in resident:
            at_rest.free()
    return right, reused
