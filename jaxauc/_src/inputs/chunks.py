"""Cuts an aligned batch into chunks of one shape. The mask hides the rows that fill a chunk up."""

import itertools
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.inputs.conversion import Inputs, for_device
from jaxauc._src.inputs.shapes import count_rows

# Adding this many scores takes several times as long as a call from Python does.
HOST_CHUNK = 2**16
# The scratch arrays for this many scores take about 1.5 MB, and so stay in a CPU's cache.
LOOP_CHUNK = 2**16
# `jit(in_shardings=...)` can shard an axis without the trace seeing it, and a slice of that axis
# would gather it. So a chunk takes a piece from each of this many blocks of the axis.
_BLOCKS = 16


def on_host(batch: Inputs, size: int) -> Iterator[Inputs]:
    """Chunks of NumPy arrays, with at most about `size` scores.

    They have one of four lengths, so that batches of any lengths share four compilations.
    """
    (*leading, width), num_rows = batch.scores.shape, count_rows(batch.scores)
    lengths = [max(size // fraction // width, 1) for fraction in (1024, 64, 8, 1)]
    length = next((x for x in lengths if x >= num_rows), lengths[-1])

    def flat(x: np.ndarray) -> np.ndarray:
        if x.shape[:-1] != tuple(leading):
            x = np.broadcast_to(x, (*leading, x.shape[-1]))
        return x.reshape(num_rows, x.shape[-1])

    def chunk(x: np.ndarray, start: int) -> np.ndarray:
        rows = np.asarray(for_device(x[start : start + length]))
        if len(rows) == length:
            return rows
        return np.concatenate([rows, np.zeros((length - len(rows), x.shape[1]), rows.dtype)])

    mask = np.ones((*leading, 1), bool) if batch.mask is None else batch.mask
    arrays = [x if x is None else flat(np.asarray(x)) for x in batch._replace(mask=mask)]
    for start in range(0, max(num_rows, 1), length):
        yield Inputs._make(x if x is None else chunk(x, start) for x in arrays)


def fold[Carry](
    step: Callable[[Carry, Inputs], Carry], carry: Carry, batch: Inputs, size: int
) -> Carry:
    """Calls `step`, in a compiled loop, on chunks of about `size` scores of traced arrays."""
    batch = _with_fewest_axes(batch)
    shape = batch.scores.shape
    axis = int(np.argmax(shape[:-1]))
    blocks = math.gcd(shape[axis], _BLOCKS)
    per_block = shape[axis] // blocks
    length = max(size * per_block // batch.scores.size, 1)

    def visit(turn: jax.Array, carry: Carry) -> Carry:
        # The last chunk ends with the arrays, so it overlaps the one before.
        start = jnp.minimum(turn * length, per_block - length)

        def cut(x: jax.Array) -> jax.Array:
            if x.shape[axis] == 1:
                return jnp.expand_dims(x, axis)
            x = x.reshape(*x.shape[:axis], blocks, per_block, *x.shape[axis + 1 :])
            return lax.dynamic_slice_in_dim(
                x, start, length, axis + 1, allow_negative_indices=False
            )

        chunk = jax.tree.map(cut, batch)
        along = [length if i == axis + 1 else 1 for i in range(len(shape) + 1)]
        is_new = lax.broadcasted_iota(start.dtype, along, axis + 1) >= turn * length - start
        mask = True if chunk.mask is None else chunk.mask
        mask = jnp.where(is_new, mask, jnp.zeros_like(mask))
        return step(carry, chunk._replace(mask=mask))

    return lax.fori_loop(0, math.ceil(per_block / length), visit, carry)


def _with_fewest_axes(batch: Inputs) -> Inputs:
    """Joins neighbouring axes of rows, wherever the same arrays are broadcast along them."""
    arrays, rows = jax.tree.leaves(batch), range(batch.scores.ndim - 1)
    axes = [axis for axis in rows if batch.scores.shape[axis] > 1]
    runs = [
        list(run) for _, run in itertools.groupby(axes, lambda i: [x.shape[i] > 1 for x in arrays])
    ]
    return jax.tree.map(
        lambda x: x.reshape(*(math.prod(x.shape[i] for i in run) for run in runs), x.shape[-1]),
        batch,
    )
