"""Gives a reader the default grid's estimate, and skips the steps that the counts do not need.

Smooth scores divide no bin, and their tally is half as long. Outside jit, each step is compiled
once for all readers, and only if it is taken.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.grids.estimate import Estimate, estimate
from jaxauc._src.numerics import dispatch
from jaxauc._src.readers.averaging import Measured
from jaxauc._src.state.auc import Counts

Measure: TypeAlias = Callable[[Counts, Estimate], Measured]

# A CPU reads this many slots at a time, so that its scratch arrays need no fresh pages.
BLOCK_SIZE = 2**19


def apply(measure: Measure, counts: Counts, *, keep_length: bool) -> Measured:
    """With `keep_length`, the tally has room for divided bins whether or not there are any."""
    if not dispatch.can_fetch((measure, counts)):
        return _traced(measure, counts, keep_length=keep_length)
    read = functools.partial(_read, measure, keep_length=keep_length)
    starts, size = _blocks(counts)
    if len(starts) == 1 or not dispatch.is_on_one_cpu(counts):
        return read(counts)
    blocks = [read(_block(counts, dispatch.to_device(start), size=size)) for start in starts]
    return _joined(counts, blocks)


@dispatch.compiled
def _traced(measure: Measure, counts: Counts, *, keep_length: bool) -> Measured:
    # Or XLA would spend seconds on folding what is read from a state that a function closes over.
    counts = lax.optimization_barrier(counts)
    read = functools.partial(_read, measure, keep_length=keep_length)
    starts, size = _blocks(counts)
    if len(starts) == 1 or dispatch.may_be_sharded(counts):
        return read(counts)

    def by_block() -> Measured:
        return _joined(
            counts, lax.map(lambda start: read(_block(counts, start, size=size)), starts)
        )

    return lax.platform_dependent(cpu=by_block, default=lambda: read(counts))


def _read(measure: Measure, counts: Counts, *, keep_length: bool) -> Measured:
    survey, grid = counts.survey(), counts.default_grid

    def with_slots(slots: int) -> Measured:
        return measure(counts, estimate(grid, survey, slots))

    if keep_length:
        return with_slots(grid.estimated_bins)
    return dispatch.if_needed(
        survey.may_divide, lambda: with_slots(grid.estimated_bins), lambda: with_slots(0)
    )


def _blocks(counts: Counts) -> tuple[np.ndarray, int]:
    """The first label of each block, and their one size. The last may overlap the one before."""
    labels = len(counts.store[0])
    size = -(-labels // -(-counts.store[0].size // BLOCK_SIZE))
    return np.arange(0, labels, size, dtype=np.int32).clip(max=labels - size), size


@functools.partial(jax.jit, static_argnames="size")
def _block(counts: Counts, start: jax.Array, *, size: int) -> Counts:
    return jax.tree.map(lambda limb: lax.dynamic_slice_in_dim(limb, start, size), counts)


@jax.jit
def _joined(counts: Counts, blocks: list[Measured] | Measured) -> Measured:
    """From a list of blocks, or from one stack of them."""
    stack = jax.tree.map(lambda *x: jnp.stack(x), *blocks) if isinstance(blocks, list) else blocks
    starts, size = _blocks(counts)
    overlap = len(starts) * size - len(counts.store[0])
    return jax.tree.map(
        lambda x: jnp.concatenate([lax.collapse(x[:-1], 0, 2), x[-1, overlap:]]), stack
    )
