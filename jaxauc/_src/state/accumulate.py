"""Adds a batch to a store, on any platform: a histogram of the batch, then one two-limb sum."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.inputs import shapes
from jaxauc._src.inputs.batch import Batch
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.numerics import collectives, dispatch, limbs, scatters
from jaxauc._src.numerics.backends import Array
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.numerics.scatters import Entries
from jaxauc._src.state import store as stores
from jaxauc._src.state.entries import (
    amounts_of,
    are_few,
    batch_of,
    entries_of,
    joined,
    send_if_few,
    side_sums,
    sum_each,
)
from jaxauc._src.state.layout import Layout
from jaxauc._src.state.spec import Spec

# An accelerator passes over this many slots in the time that it takes to start a few kernels.
_FREE_SLOTS = 2**21

Count: TypeAlias = Callable[[list[Array]], list[jax.Array]]


def add(spec: Spec, store: Limbs, inputs: Inputs, axis_name: Hashable | None) -> Limbs:
    """The store with a batch added, from every device along `axis_name`."""
    batch, layout = batch_of(spec, shapes.align(spec.task, inputs)), spec.layout
    if has_few_bins(spec):
        faults = list(batch.first_faults().values())
        return add_by_reductions(spec, store, batch, axis_name, lambda x: count_each(x + faults))
    # Stacked, the tables take one kernel.
    slots = jnp.stack(layout.slots_of(spec.bins(batch)))
    places = jax.vmap(lambda slot: layout.place(layout.route(slot, batch), batch))(slots)
    if batch.present is not None:
        # On a GPU, even a 0 would queue at its slot.
        places = jnp.where(batch.present[None], places, layout.size)
    entries, axis_name = send_if_few(entries_of(spec, batch, [places]), layout, axis_name)
    if axis_name is None and are_few(entries, layout.size - _FREE_SLOTS):
        return stores.add_at(store, joined(entries))
    return add_histogram(layout, store, entries, axis_name)


def add_histogram(
    layout: Layout, store: Limbs, entries: Sequence[Entries], axis_name: Hashable | None
) -> Limbs:
    if entries[0].amounts.dtype == jnp.int32:
        counts = scatters.scatter_add(jnp.zeros(layout.size, jnp.int32), entries)
        addend = limbs.from_int32(collectives.psum(counts, axis_name))
    else:
        addend = collectives.psum(scatters.histogram(entries, layout.size), axis_name)
    return stores.add(store, tuple(limb.reshape(layout.shape) for limb in addend))


def has_few_bins(spec: Spec) -> bool:
    """Whether the table is too small for a scatter to pay."""
    return spec.layout.table_sizes == (2,) and spec.task.num_slices is None


def add_by_reductions(
    spec: Spec, store: Limbs, batch: Batch, axis_name: Hashable | None, count: Count
) -> Limbs:
    """`count` is given flags. It counts each kind, and then the batch's `first_faults`."""
    layout, (bins,) = spec.layout, spec.bins(batch)
    in_bins = {
        layout.slot_of_bin(side, number): batch.valid() & in_class & (bins == np.uint32(number))
        for side, in_class in enumerate([~batch.positive, batch.positive])
        for number in range(layout.table_sizes[0])
    }
    add_up = functools.partial(sum_each, layout, batch)
    sums = side_sums(spec, batch, amounts_of(batch), add_up)
    if batch.weights is not None:
        masses = add_up([jnp.where(rows, batch.weights, 0) for rows in in_bins.values()])
        sums, in_bins = sums | dict(zip(in_bins, masses, strict=True)), {}
    counted = [*in_bins, *map(layout.slot_of_cause, batch.faults)]
    sums |= dict(zip(counted, count(list(in_bins.values())), strict=True))
    return stores.add(store, collectives.psum(layout.spread(sums), axis_name))


def count_each(flags: list[Array]) -> list[jax.Array]:
    """For each label, how many of each kind of flag are set."""
    ones, rows = [jnp.asarray(x, jnp.int32) for x in flags], tuple(range(flags[0].ndim - 1))
    if dispatch.may_be_sharded(ones) or dispatch.under_manual_axes():
        return [x.sum(rows, jnp.int32) for x in ones]
    # In one pass. Across devices, the compiler would gather the partial sums of this form.
    zeros = [np.int32(0)] * len(ones)
    return lax.reduce(ones, zeros, functools.partial(jax.tree.map, jnp.add), rows)
