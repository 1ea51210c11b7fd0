"""Adds a batch to a store, given each row's slots. This is the hot path of `update`."""

import functools
import math
from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src import limbs, store, sums
from jaxauc._src.arrays import Array
from jaxauc._src.batch import Batch, check_rows
from jaxauc._src.limbs import Limbs


def add_rows(
    counts: Limbs, batch: Batch, slots: Sequence[jax.Array], axis_name: Hashable | None
) -> Limbs:
    """For each of `slots`, adds a row's weight to its slot, or 1 to its cause if it is invalid."""
    shape = counts[0].shape
    rows = math.prod(batch.scores.shape[:-1])
    check_rows(rows * (1 if axis_name is None else lax.axis_size(axis_name)))
    word = _route(batch, slots, shape[-1])
    # Inside `shard_map`, both limbs must depend on the batch, so that they vary over the same axes.
    mapped = axis_name is not None or jax.sharding.get_abstract_mesh().manual_axes

    def add(*, on_cpu: bool) -> Limbs:
        places = _places(word, len(slots), shape, on_cpu=on_cpu)
        # On a CPU, a carry over every slot costs more than a whole small batch. On an accelerator
        # it is cheap, and deciding whether to carry would cost a trip to the host.
        if on_cpu and batch.weights is None and rows <= store.ROOM and not mapped:
            return _count_in_place(counts, places, batch.present)
        if batch.weights is None:
            table = sums.histogram(places, _ones(word, batch.present), math.prod(shape))
            table = _with_totals(table, shape, rows, batch.present)
            return store.add(counts, limbs.from_int32(store.psum(table, axis_name)))
        return store.add(counts, store.psum(_weigh(batch, places, shape), axis_name))

    return lax.platform_dependent(cpu=lambda: add(on_cpu=True), default=lambda: add(on_cpu=False))


def _route(batch: Batch, slots: Sequence[jax.Array], width: int) -> jax.Array:
    """Each row's place among the slots of its label. An invalid row goes to its cause.

    The default grid's two places are the halves of one word, and are routed together.
    """
    word, one = ((slots[0] << 16) | slots[1], 0x10001) if len(slots) == 2 else (slots[0], 1)
    for cause, fault in reversed(batch.faults.items()):
        word = jnp.where(fault, np.uint32(one * (width - store.SHARED_SLOTS + cause)), word)
    return word + jnp.where(batch.positive, np.uint32(one * width), np.uint32(0))


def _places(
    word: jax.Array, count: int, shape: tuple[int, ...], *, on_cpu: bool
) -> list[jax.Array]:
    """The places in the flattened store that each word stands for."""
    if count == 2 and on_cpu and word.size:
        # This changes nothing, but XLA then works out the word once and not for each half. In
        # JAX 0.10, it fuses straight through `lax.optimization_barrier`.
        word = word.at[(0,) * word.ndim].max(0)
    start = lax.broadcasted_iota(jnp.uint32, word.shape, word.ndim - 1) * math.prod(shape[1:])
    # The CPU backend writes the places to memory, so narrow ones are faster.
    dtype = np.uint16 if on_cpu and math.prod(shape) < 2**16 else np.int32
    places = [word >> 16, word & 0xFFFF] if count == 2 else [word]
    return [(start + place).astype(dtype) for place in places]


def _ones(like: jax.Array, present: Array | None) -> jax.Array:
    return jnp.ones(like.shape, jnp.int32) if present is None else jnp.asarray(present, jnp.int32)


def _with_totals(
    table: jax.Array, shape: tuple[int, ...], rows: int, present: Array | None
) -> jax.Array:
    """Adds each label's rows to its last slots, and gives a flat table the store's shape."""
    if present is None:
        return table.reshape(shape).at[..., -1].add(rows)
    seen = present.sum(tuple(range(present.ndim - 1)), dtype=jnp.int32).astype(table.dtype)
    # A scatter, so that a sharded label axis in the batch does not spread to the store.
    last = jnp.arange(shape[-1] - 1, table.size, shape[-1], dtype=jnp.int32).reshape(shape[:2])
    return table.at[last].add(seen[:, None]).reshape(shape)


def _count_in_place(counts: Limbs, places: list[jax.Array], present: Array | None) -> Limbs:
    """Counts straight into the front limb, after a carry only if it is short of room."""
    shape, rows = counts[0].shape, math.prod(places[0].shape[:-1])
    full = (jnp.abs(counts[0][:, 0, -1]) > store.ROOM - rows).any()
    # Unlike `lax.cond`, a loop of at most one turn does not copy the store.
    (front, back), _ = lax.while_loop(
        lambda loop: loop[1], lambda loop: (store.add(loop[0], ()), jnp.bool(False)), (counts, full)
    )
    ones = _ones(places[0], present)
    if rows > shape[-1]:
        table = front.ravel() + sums.histogram(places, ones, front.size).astype(jnp.float32)
    else:
        table = sums.scatter_add(front.ravel(), places, ones.astype(jnp.float32))
    return _with_totals(table, shape, rows, present), back


def _weigh(batch: Batch, places: list[jax.Array], shape: tuple[int, ...]) -> Limbs:
    assert batch.weights is not None and batch.present is not None
    invalid = functools.reduce(jnp.logical_or, batch.faults.values())
    weights = jnp.where(batch.present, jnp.where(invalid, 1, batch.weights), 0)
    flat = sums.weighted_histogram(places, weights, math.prod(shape))
    rounded, remainder = (limb.reshape(shape) for limb in flat)
    return rounded.at[..., -1].set((rounded / len(places)).sum((1, 2))[:, None]), remainder
