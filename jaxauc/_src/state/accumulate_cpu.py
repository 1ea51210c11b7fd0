"""The same sums as `accumulate`, by means that are faster on a CPU. It is for speed only.

There, a two-limb addition over every slot costs more than a whole small batch, so rows are counted
in place. On an accelerator that addition is cheap, and deciding whether to carry is not.
"""

import functools
from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.inputs import shapes
from jaxauc._src.inputs.batch import Batch
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.numerics import chunks, dispatch, kernels, limbs, scatters
from jaxauc._src.numerics.backends import Array
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.numerics.scatters import Entries
from jaxauc._src.state import accumulate
from jaxauc._src.state import store as stores
from jaxauc._src.state.entries import are_few, batch_of, entries_of, joined, send_if_few
from jaxauc._src.state.layout import Layout
from jaxauc._src.state.spec import Spec

# Scratch arrays for this many scores stay in cache, and need no fresh pages.
CHUNK_SIZE = 2**20


def add(spec: Spec, store: Limbs, inputs: Inputs, axis_name: Hashable | None) -> Limbs:
    """As `accumulate.add`."""
    if not kernels.is_known(inputs.scores.size):
        return accumulate.add(spec, store, inputs, axis_name)
    aligned = shapes.align(spec.task, inputs)

    def add_chunk(store: Limbs, chunk: Inputs) -> Limbs:
        return _add_chunk(spec, store, chunk, axis_name)

    is_weighted = spec.task.soft or aligned.weights is not None
    # Weights and slices take more scratch arrays. So do several tables, which also fill the cache.
    chunk_size = CHUNK_SIZE // (4 if is_weighted or spec.task.num_slices else 1)
    if len(spec.layout.table_sizes) > 1:
        chunk_size = CHUNK_SIZE // 16
    if is_weighted or axis_name is not None:
        # Each chunk then makes a pass over the state.
        chunk_size = max(chunk_size, spec.layout.size)
    # Cutting up a sharded batch can gather it.
    if (
        dispatch.may_be_sharded(aligned)
        or dispatch.under_manual_axes()
        or aligned.scores.size < 2 * chunk_size
    ):
        return add_chunk(store, aligned)
    return chunks.fold(add_chunk, store, aligned, aligned.scores.shape, chunk_size)


def _add_chunk(spec: Spec, store: Limbs, aligned: Inputs, axis_name: Hashable | None) -> Limbs:
    batch, layout = batch_of(spec, aligned), spec.layout
    if accumulate.has_few_bins(spec):
        return accumulate.add_by_reductions(
            spec, store, batch, axis_name, functools.partial(_count, spec, aligned)
        )
    places = _places(layout, layout.slots_of(spec.bins(batch)), batch)
    entries = entries_of(spec, batch, places)
    devices = 1 if axis_name is None else lax.axis_size(axis_name)
    num_rows = devices * shapes.count_rows(batch.scores)
    entries, axis_name = send_if_few(entries, layout, axis_name)
    are_counts = entries[0].amounts.dtype == jnp.int32
    # Inside `shard_map`, both limbs must depend on the batch, so that they vary over the same axes.
    can_add_in_place = axis_name is None and not dispatch.under_manual_axes()
    if can_add_in_place and are_counts and num_rows <= stores.ROOM:
        front, back = _make_room(store, num_rows)
        return _add_in_place(front, entries), back
    if axis_name is None and are_few(entries, layout.size):
        return stores.add_at(store, joined(entries))
    if can_add_in_place and not are_counts:
        with jax.enable_x64(True):
            front, back = (limb.astype(jnp.float64) for limb in store)
            return stores.arrange(limbs.from_float64(_add_in_place(front + back, entries)))
    return accumulate.add_histogram(layout, store, entries, axis_name)


def _count(spec: Spec, aligned: Inputs, flags: list[Array]) -> list[jax.Array]:
    """Counts the flags, and only if there are invalid rows, those of each cause."""
    batch = batch_of(spec, aligned)
    is_invalid = batch.invalid() if batch.present is None else batch.present & batch.invalid()
    *counts, num_invalid = accumulate.count_each([*flags, is_invalid])

    def by_cause() -> list[jax.Array]:
        # Judged again, or every batch's faults would be written to memory for this branch.
        return accumulate.count_each(list(batch_of(spec, aligned).first_faults().values()))

    return counts + dispatch.if_needed(
        num_invalid > 0, by_cause, lambda: [num_invalid] * len(batch.faults)
    )


def _places(layout: Layout, slots: Sequence[jax.Array], batch: Batch) -> list[jax.Array]:
    """Each row's place in each table."""
    if len(slots) == 1:
        # The places are written to memory, so narrow ones are faster.
        dtype = np.uint16 if layout.size < 2**16 else np.int32
        return [layout.place(layout.route(slots[0], batch), batch, dtype)]
    # Rows are judged once for all tables. The low bit says whether the row's slot is to be added.
    start = layout.place(layout.route(jnp.zeros_like(slots[0]), batch), batch)
    word = kernels.own_kernel(start << 1 | (~batch.invalid()).astype(np.int32))
    return [(word >> 1) + (word & 1) * slot.astype(np.int32) for slot in slots]


def _add_in_place(slots: jax.Array, entries: list[Entries]) -> jax.Array:
    """Adds entries to one array of the layout's shape, which must have the digits to hold them."""
    flat = slots.ravel()
    for each in entries:
        if each.places.size > 2 * flat.size:
            # Integers are quicker to scatter, and with a table each, scatters run side by side.
            dtype = jnp.int32 if each.amounts.dtype == jnp.int32 else flat.dtype
            flat += scatters.scatter_add(jnp.zeros(flat.size, dtype), [each]).astype(flat.dtype)
        else:
            flat = scatters.scatter_add(flat, [each])
    return flat.reshape(slots.shape)


def _make_room(store: Limbs, num_rows: int) -> Limbs:
    """Carries, if the front limb could not count this many more rows exactly."""
    full = (jnp.abs(Layout.total(store[0])[:, 0]) > stores.ROOM - num_rows).any()
    # Unlike `lax.cond`, a loop of at most one turn does not copy the store.
    carried, _ = lax.while_loop(
        lambda loop: loop[1], lambda loop: (stores.carry(loop[0]), jnp.bool(False)), (store, full)
    )
    return carried
