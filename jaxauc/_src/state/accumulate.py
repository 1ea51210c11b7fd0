"""Adds a batch to a store, on any platform: a histogram of the batch, then one two-limb sum."""

from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp

from jaxauc._src.inputs import shapes
from jaxauc._src.inputs.batch import Batch, judge
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.numerics import limbs, scatters
from jaxauc._src.numerics.collectives import psum
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state import store as stores
from jaxauc._src.state.layout import Layout
from jaxauc._src.state.spec import Spec


def add(spec: Spec, store: Limbs, inputs: Inputs, axis_name: Hashable | None) -> Limbs:
    """The store with a batch added, from every device along `axis_name`."""
    batch, layout = batch_of(spec, shapes.align(spec.task, inputs)), spec.layout
    places = [
        layout.place(layout.route(slot, batch), batch) for slot in layout.slots_of(spec.bins(batch))
    ]
    store = add_side_sums(spec, store, batch, axis_name)
    return add_histogram(layout, store, batch, places, axis_name)


def batch_of(spec: Spec, aligned: Inputs) -> Batch:
    batch = judge(spec.task, aligned._replace(scores=aligned.scores.astype(jnp.float32)))
    return (batch.within_unit_interval() if spec.needs_unit_interval else batch).with_hard_labels()


def amounts_of(batch: Batch) -> jax.Array:
    """What each row adds: its weight, or 1 if it is invalid. With no weights they are int32."""
    if batch.present is None:
        return jnp.ones(batch.scores.shape, jnp.int32)
    if batch.weights is None:
        return jnp.asarray(batch.present, jnp.int32)
    return jnp.where(batch.present, jnp.where(batch.invalid(), 1, batch.weights), 0)


def totals_of(layout: Layout, batch: Batch, amounts: jax.Array) -> jax.Array | int:
    """The sum of the amounts for each label."""
    if batch.slices is not None:
        return scatters.histogram([layout.problems(batch)], amounts, layout.num_labels)
    if batch.present is None:
        return shapes.count_rows(amounts)
    return amounts.sum(tuple(range(amounts.ndim - 1)), dtype=amounts.dtype)


def add_histogram(
    layout: Layout,
    store: Limbs,
    batch: Batch,
    places: Sequence[jax.Array],
    axis_name: Hashable | None,
) -> Limbs:
    """Adds each row's amount to its place in each table."""
    amounts = amounts_of(batch)
    totals = totals_of(layout, batch, amounts)
    if batch.weights is None:
        counts = layout.with_totals(scatters.histogram(places, amounts, layout.size), totals)
        return stores.add(store, limbs.from_int32(psum(counts, axis_name)))
    rounded, remainder = scatters.weighted_histogram(places, amounts, layout.size)
    addend = layout.with_totals(rounded, totals), remainder.reshape(layout.shape)
    return stores.add(store, psum(addend, axis_name))


def add_side_sums(spec: Spec, store: Limbs, batch: Batch, axis_name: Hashable | None) -> Limbs:
    totals = {}
    for (of_negatives, of_positives), values in spec.side_sums(batch).items():
        if of_negatives == of_positives:
            totals[of_negatives] = _sum(spec.layout, batch, values)
        else:
            totals[of_negatives] = _sum(spec.layout, batch, jnp.where(batch.positive, 0, values))
            totals[of_positives] = _sum(spec.layout, batch, jnp.where(batch.positive, values, 0))
    if not totals:
        return store
    places = jnp.stack([spec.layout.places_of(which) for which in totals], 1)
    index = jnp.arange(places.size, dtype=jnp.int32).reshape(places.shape)

    def by_place(*columns: jax.Array) -> jax.Array:
        # A scatter, so that a sharded label axis in the batch does not spread to the state.
        return scatters.histogram([index], jnp.stack(columns, 1), index.size).reshape(index.shape)

    addend = jax.tree.map(by_place, *totals.values())
    return stores.add_at(store, places, psum(addend, axis_name))


def _sum(layout: Layout, batch: Batch, values: jax.Array) -> Limbs:
    if batch.slices is None:
        return scatters.column_totals(values)
    return scatters.weighted_histogram([layout.problems(batch)], values, layout.num_labels)
