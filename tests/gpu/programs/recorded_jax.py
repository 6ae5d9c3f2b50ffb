"""JAX programs for the recorder. `# NAME launch` marks the line to be named.

XLA clamps a gather's indexes and drops a scatter's bad ones, even with `promise_in_bounds`, so the
guilty kernel is written in Pallas, which checks nothing. Its cubin has no line information.
"""

import os
import sys

os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.1"

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas
from jax.experimental.pallas import triton

BATCH, WIDTH, BAD_POSITION = 64, 128, 40
# Pallas has 64-bit offsets only in an array of over 4 GiB. A 32-bit one could stay in JAX's pool.
ROWS = (1 << 23) + 8
FAR_ROW = 1 << 29  # 256 GiB into the table


def lookup_rows(table, rows, out):
    i = pallas.program_id(0)
    row = rows[i]
    out[i, :] = table[row, :]


def layers(x, weight):
    for _ in range(4):
        x = jnp.tanh(x @ weight)
    return x


@jax.jit
def model(table, rows, x, weight):
    """XLA makes a CUDA graph of five or more kernels in a row."""
    x = layers(x, weight)
    rows = rows + (x[:, 0] > 2)  # adds 0, and makes the lookup wait for the layers
    found = pallas.pallas_call(
        lookup_rows,
        out_shape=jax.ShapeDtypeStruct((BATCH, WIDTH), jnp.float32),
        grid=(BATCH,),
        compiler_params=triton.CompilerParams(),
    )(table, rows)
    return layers(x + found, weight).sum()


def run(odd_rows):
    table = jnp.ones((ROWS, WIDTH), jnp.float32)
    random = np.random.default_rng(1)
    x = jnp.asarray(random.standard_normal((BATCH, WIDTH), np.float32))
    weight = jnp.asarray(random.standard_normal((WIDTH, WIDTH), np.float32) / 16)
    kept = []  # with new addresses at each call, XLA has to update its graph
    for row in odd_rows:
        rows = np.arange(BATCH, dtype=np.int32)
        rows[BAD_POSITION] = row
        kept.append(jnp.asarray(rows))
        total = model(table, kept[-1], x, weight)  # index launch
        print(f"{float(total):.0f}")  # XLA's autotuner may pick kernels that round differently


def index():
    run([0, 1, FAR_ROW])


def sound():
    run([0, 1, ROWS - 1])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
