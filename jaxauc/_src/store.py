"""The arrays that a state stores, and how a batch is added to them.

A store is two float32 limbs, `(front, back)`, of shape `(labels, classes, slots)`. A row of slots
has its metric's own, then one for each `Cause`, then the total mass of the label.

While that total is under `_ROOM`, the front limb holds the rounded sums and the back limb their
remainders. From then on it is the other way round. Either way the front limb is small, so rows can
be counted straight into it, and its last slot says when a carry must come first.
"""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src import limbs, sums
from jaxauc._src.arrays import Array
from jaxauc._src.batch import Batch, check_rows
from jaxauc._src.causes import Cause
from jaxauc._src.limbs import Limbs

Tree = TypeVar("Tree")

SHARED_SLOTS = len(Cause) + 1
CAUSES = slice(-SHARED_SLOTS, -1)

# A remainder is at most 2**23, and at most twice this many rows join it before the next carry.
_ROOM = 2**22


def add(store: Limbs, addend: tuple[jax.Array, ...]) -> Limbs:
    """Adds limbs of the store's shape, and carries."""
    return arrange(limbs.add(store, addend))


def arrange(sums: Limbs) -> Limbs:
    """Puts rounded sums and their remainders in the limbs where they belong."""
    rounded, remainder = sums
    small = rounded[..., -1:] < _ROOM
    return jnp.where(small, rounded, remainder), jnp.where(small, remainder, rounded)


def psum(tree: Tree, axis_name: Hashable | None) -> Tree:
    return tree if axis_name is None else lax.psum(tree, axis_name)


def add_rows(
    store: Limbs, batch: Batch, slots: Sequence[jax.Array], axis_name: Hashable | None
) -> Limbs:
    """For each of `slots`, adds a row's weight to its slot, or 1 to its cause if it is invalid."""
    rows = math.prod(batch.scores.shape[:-1])
    check_rows(rows * (1 if axis_name is None else lax.axis_size(axis_name)))
    places = _route(batch, slots, store[0].shape)
    if batch.weights is None:
        return _count(store, places, batch.present, axis_name)

    invalid = functools.reduce(jnp.logical_or, batch.faults.values())
    weights = jnp.where(jnp.asarray(batch.present), jnp.where(invalid, 1, batch.weights), 0)
    flat = sums.weighted_histogram(places, weights, store[0].size)
    rounded, remainder = (limb.reshape(store[0].shape) for limb in flat)
    rounded = rounded.at[..., -1].set(rounded.sum((1, 2))[:, None] / len(places))
    return add(store, psum((rounded, remainder), axis_name))


def _count(
    store: Limbs, places: list[jax.Array], present: Array | None, axis_name: Hashable | None
) -> Limbs:
    shape, size = store[0].shape, store[0].size
    *row_shape, labels = places[0].shape
    rows = math.prod(row_shape)
    ones = (
        jnp.ones(places[0].shape, jnp.int32) if present is None else jnp.asarray(present, jnp.int32)
    )

    def with_totals(table: jax.Array) -> jax.Array:
        """Adds each label's rows to its last slots, and gives a flat table the store's shape."""
        if present is None:
            return table.reshape(shape).at[..., -1].add(rows)
        # A scatter, so that the sharding of the batch's label axis does not spread to the store.
        seen = ones.sum(tuple(range(len(row_shape))), dtype=jnp.int32)
        last = jnp.arange(shape[-1] - 1, size, shape[-1], dtype=jnp.int32).reshape(labels, 2)
        return table.at[last].add(seen.astype(table.dtype)[:, None]).reshape(shape)

    def with_a_carry() -> Limbs:
        counts = with_totals(sums.histogram(places, ones, size))
        return add(store, limbs.from_int32(psum(counts, axis_name)))

    def into_the_front() -> Limbs:
        front, back = _make_room(store, rows)
        if rows > shape[-1]:
            table = front.ravel() + sums.histogram(places, ones, size).astype(jnp.float32)
        else:
            table = sums.scatter_add(front.ravel(), places, ones.astype(jnp.float32))
        return with_totals(table), back

    # On a CPU, a carry over every slot costs more than a whole small batch. On an accelerator it is
    # cheap, and deciding whether to carry would cost a trip to the host. Inside `shard_map`, both
    # limbs must depend on the batch, so that they vary over the same axes.
    if axis_name is not None or jax.sharding.get_abstract_mesh().manual_axes or rows > _ROOM:
        return with_a_carry()
    return lax.platform_dependent(cpu=into_the_front, default=with_a_carry)


def _route(batch: Batch, slots: Sequence[jax.Array], shape: tuple[int, ...]) -> list[jax.Array]:
    """Each row's places in the flattened store. An invalid row goes to the slot of its cause."""
    labels, _, width = shape
    # The default grid's two slots fit in the halves of one word, and are routed together.
    paired = len(slots) == 2
    word, one = ((slots[0] << 16) | slots[1], 0x10001) if paired else (slots[0], 1)
    for cause, fault in reversed(batch.faults.items()):
        word = jnp.where(fault, np.uint32(one * (width - SHARED_SLOTS + cause)), word)
    word += jnp.where(batch.positive, np.uint32(one * width), np.uint32(0))
    places = [word]
    if paired:
        word = lax.platform_dependent(word, cpu=_pin, default=lambda word: word)
        places = [word >> 16, word & 0xFFFF]
    start = lax.broadcasted_iota(jnp.uint32, word.shape, word.ndim - 1) * (2 * width)
    # The compiler writes the places to memory, so narrow ones are faster.
    dtype = np.uint16 if labels * 2 * width <= 2**16 else np.int32
    return [(start + place).astype(dtype) for place in places]


def _pin(x: jax.Array) -> jax.Array:
    """An unsigned array, unchanged but held in memory, or XLA would work it out for each use.

    The CPU backend of JAX 0.10 fuses through `lax.optimization_barrier`, but not through a scatter.
    """
    return x.at[(0,) * x.ndim].max(0) if x.size else x


def _make_room(store: Limbs, rows: int) -> Limbs:
    """Carries if need be. Unlike `lax.cond`, a loop of at most one turn does not copy the store."""
    full = (jnp.abs(store[0][:, 0, -1]) > _ROOM - rows).any()
    carried, _ = lax.while_loop(
        lambda loop: loop[1], lambda loop: (add(loop[0], ()), jnp.bool(False)), (store, full)
    )
    return carried
