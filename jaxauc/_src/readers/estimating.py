"""Gives a reader the default grid's estimate, and skips the steps that the counts do not need.

Scores that are not smooth are called rough. Outside jit, each step for them is compiled once for
all readers, and only if it is taken.
"""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.grids import estimate
from jaxauc._src.grids.estimate import Estimate
from jaxauc._src.grids.glance import Glance, Needs
from jaxauc._src.numerics import dispatch
from jaxauc._src.readers.averaging import Measured
from jaxauc._src.state.auc import Counts

Measure: TypeAlias = Callable[[Counts, Estimate], Measured]

# A CPU reads this many slots at a time, so that its scratch arrays need no fresh pages.
BLOCK_SIZE = 2**18


def apply(measure: Measure, counts: Counts) -> Measured:
    if not dispatch.can_fetch((measure, counts)):
        return _traced(measure, counts)
    is_large = counts.store[0].size > BLOCK_SIZE and dispatch.is_on_one_cpu(counts)
    return (_in_blocks if is_large else _at_once)(measure, counts)


@dispatch.compiled
def _traced(measure: Measure, counts: Counts) -> Measured:
    # Or XLA would spend seconds on folding what is read from a state that a function closes over.
    counts = lax.optimization_barrier(counts)
    if counts.store[0].size <= BLOCK_SIZE or dispatch.may_be_sharded(counts):
        return _at_once(measure, counts)
    return lax.platform_dependent(measure, counts, cpu=_in_blocks, default=_at_once)


def _at_once(measure: Measure, counts: Counts) -> Measured:
    glance = counts.glance()
    return dispatch.if_needed(
        glance.needs.leans,
        lambda: _of_any(measure, counts, glance),
        lambda: _of_smooth(measure, counts, glance),
    )


def _of_any(measure: Measure, counts: Counts, glance: Glance) -> Measured:
    tables = counts.default_grid, glance, counts.survey(glance)
    return dispatch.if_needed(
        glance.needs.divides,
        lambda: measure(counts, estimate.divided(*tables)),
        lambda: measure(counts, estimate.undivided(*tables)),
    )


@dispatch.compiled
def _of_smooth(measure: Measure, counts: Counts, glance: Glance) -> Measured:
    """Compiled as a whole, so that what the reader does not use is dropped."""
    found = measure(counts, estimate.smooth(counts.default_grid, glance, counts.survey(glance)))
    return found._replace(margin=jax.tree.map(jnp.zeros_like, found.margin))


def _in_blocks(measure: Measure, counts: Counts) -> Measured:
    """Reads every label as if it were smooth, and then the rough ones again."""
    found, order, turns = _as_if_smooth(measure, counts)
    size = _labels_in_block(counts)

    def correct(turn: jax.Array | int, found: Measured) -> Measured:
        labels, block = _take(counts, order, turn, size=size)
        return _put(found, labels, _of_any(measure, block, block.glance()))

    if dispatch.is_traced(turns):
        return lax.fori_loop(0, turns, correct, found)
    for turn in range(jax.device_get(turns)):
        found = correct(dispatch.to_device(np.int32(turn)), found)
    return found


def _labels_in_block(counts: Counts) -> int:
    num_blocks = math.ceil(counts.store[0].size / BLOCK_SIZE)
    return math.ceil(len(counts.store[0]) / num_blocks)


@jax.jit
def _as_if_smooth(measure: Measure, counts: Counts) -> tuple[Measured, jax.Array, jax.Array]:
    """Also the labels, with the roughest first, and how many blocks the rough ones fill."""
    num_labels, size = len(counts.store[0]), _labels_in_block(counts)

    def read(start: jax.Array) -> tuple[Measured, Needs]:
        cut = functools.partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
        block = jax.tree.map(lambda limb: cut(limb, start, size), counts)
        glance = block.glance()
        return _of_smooth(measure, block, glance), glance.needs

    # The last block may overlap the one before.
    stack = lax.map(read, np.arange(0, num_labels, size, dtype=np.int32))
    found, needs = jax.tree.map(
        lambda x: jnp.concatenate([lax.collapse(x[:-1], 0, 2), x[-1, -num_labels % size :]]), stack
    )
    return found, jnp.lexsort((~needs.divides, ~needs.leans)), -(-needs.leans.sum() // size)


@functools.partial(jax.jit, static_argnames="size")
def _take(
    counts: Counts, order: jax.Array, turn: jax.Array, *, size: int
) -> tuple[jax.Array, Counts]:
    labels = lax.dynamic_slice_in_dim(order, turn * size, size)
    return labels, jax.tree.map(lambda limb: limb[labels], counts)


@functools.partial(jax.jit, donate_argnums=0)
def _put(whole: Measured, labels: jax.Array, part: Measured) -> Measured:
    return jax.tree.map(lambda x, values: x.at[labels].set(values), whole, part)
