"""Adds a batch to a store, given each row's slots. This is the hot path of `update`."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src import limbs, store, sums
from jaxauc._src.arrays import Array
from jaxauc._src.batch import Batch, check_rows
from jaxauc._src.limbs import Limbs

# Scratch arrays for this many scores stay in a CPU's cache, and need no fresh pages.
_CHUNK = 2**20


def in_chunks(
    add: Callable[..., Limbs], counts: Limbs, labels: Array, scores: Array, *rest: Array | None
) -> Limbs:
    """`add(counts, labels, scores, *rest)`, on a CPU for one chunk of the first axis at a time.

    With several devices the batch may be sharded, and cutting it up would gather it.
    """
    arrays = labels, scores, *rest
    most = max(_CHUNK, counts[0].size)
    several = jax.device_count() > 1 or jax.sharding.get_abstract_mesh().manual_axes
    if scores.size < 2 * most or scores.shape[:1] != labels.shape[:1] or several:
        return add(counts, *arrays)
    # A power of two, as XLA does not vectorise over a dynamic slice of odd length.
    length = 2 ** (max(most * len(scores) // scores.size, 1).bit_length() - 1)
    chunks = len(scores) // length

    def add_slice(counts: Limbs, start: jax.Array | int, length: int) -> Limbs:
        def cut(x: Array) -> Array:
            if x.shape[:1] != scores.shape[:1]:
                return x
            return lax.dynamic_slice_in_dim(x, start, length, allow_negative_indices=False)

        return add(counts, *jax.tree.map(cut, arrays))

    def loop() -> Limbs:
        body = lax.fori_loop(0, chunks, lambda i, sums: add_slice(sums, i * length, length), counts)
        return add_slice(body, chunks * length, len(scores) % length)

    # Traced first, so that an error names the shapes that the user gave.
    whole = add(counts, *arrays)
    return lax.platform_dependent(cpu=loop, default=lambda: whole)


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

    amounts = _amounts(batch)
    plain = batch.present is None

    def through_a_histogram(*, on_cpu: bool) -> Limbs:
        places = _places(word, len(slots), shape, on_cpu=on_cpu)
        if batch.weights is None:
            table = sums.histogram(places, amounts, math.prod(shape))
            table = _with_totals(table, shape, amounts, plain=plain)
            return store.add(counts, limbs.from_int32(store.psum(table, axis_name)))
        rounded, remainder = sums.weighted_histogram(places, amounts, math.prod(shape))
        addend = _with_totals(rounded, shape, amounts, plain=False), remainder.reshape(shape)
        return store.add(counts, store.psum(addend, axis_name))

    def in_place() -> Limbs:
        places = _places(word, len(slots), shape, on_cpu=True)
        if batch.weights is None:
            front, back = _make_room(counts, rows)
            return _accumulate(front, places, amounts, plain=plain), back
        with jax.enable_x64(True):
            front, back, weights = (x.astype(jnp.float64) for x in (*counts, amounts))
            total = _accumulate(front + back, places, weights, plain=False)
            return store.arrange(limbs.from_float64(total))

    # On a CPU, a two-limb addition over every slot costs more than a whole small batch. On an
    # accelerator it is cheap, and deciding whether to carry would cost a trip to the host.
    direct = not mapped and (batch.weights is not None or rows <= store.ROOM)
    return lax.platform_dependent(
        cpu=in_place if direct else functools.partial(through_a_histogram, on_cpu=True),
        default=functools.partial(through_a_histogram, on_cpu=False),
    )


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


def _amounts(batch: Batch) -> jax.Array:
    """What each row adds: int32 with no weights, and else float32."""
    if batch.present is None:
        return jnp.ones(batch.scores.shape, jnp.int32)
    if batch.weights is None:
        return jnp.asarray(batch.present, jnp.int32)
    return jnp.where(batch.present, jnp.where(batch.invalid(), 1, batch.weights), 0)


def _with_totals(
    table: jax.Array, shape: tuple[int, ...], amounts: jax.Array, *, plain: bool
) -> jax.Array:
    """Adds each label's total to its last slots, and gives a flat table the store's shape.

    `plain` says that every amount is 1.
    """
    if plain:
        return table.reshape(shape).at[..., -1].add(math.prod(amounts.shape[:-1]))
    totals = amounts.sum(tuple(range(amounts.ndim - 1)), dtype=amounts.dtype).astype(table.dtype)
    # A scatter, so that a sharded label axis in the batch does not spread to the store.
    last = jnp.arange(shape[-1] - 1, table.size, shape[-1], dtype=jnp.int32).reshape(shape[:2])
    return table.at[last].add(totals[:, None]).reshape(shape)


def _accumulate(
    table: jax.Array, places: list[jax.Array], amounts: jax.Array, *, plain: bool
) -> jax.Array:
    """Adds a batch to one array of the store's shape, which must have the digits to hold it."""
    if 2 * amounts.size > table.size:
        flat = table.ravel() + sums.histogram(places, amounts, table.size).astype(table.dtype)
    else:
        flat = sums.scatter_add(table.ravel(), places, amounts.astype(table.dtype))
    return _with_totals(flat, table.shape, amounts, plain=plain)


def _make_room(counts: Limbs, rows: int) -> Limbs:
    """Carries, if the front limb could not count this many more rows exactly."""
    full = (jnp.abs(counts[0][:, 0, -1]) > store.ROOM - rows).any()
    # Unlike `lax.cond`, a loop of at most one turn does not copy the store.
    carried, _ = lax.while_loop(
        lambda loop: loop[1], lambda loop: (store.add(loop[0], ()), jnp.bool(False)), (counts, full)
    )
    return carried
