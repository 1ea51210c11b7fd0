"""What a batch adds to a store, as places and amounts, for every way of adding it."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxauc._src.inputs import shapes
from jaxauc._src.inputs.batch import Batch, judge
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.numerics import collectives, dispatch, kernels, scatters
from jaxauc._src.numerics.backends import as_float32
from jaxauc._src.numerics.scatters import Entries
from jaxauc._src.state.layout import TOTAL, Layout, SideSum
from jaxauc._src.state.spec import Spec

# Visiting the place of one entry takes about as long as passing over this many slots.
_SLOTS_FOR_AN_ENTRY = 10
# Past this many scores, a stack of their terms takes memory and saves no time.
_MOST_STACKED = 2**20

AddUp: TypeAlias = Callable[[list[jax.Array]], list[jax.Array]]


def batch_of(spec: Spec, aligned: Inputs) -> Batch:
    batch = judge(spec.task, aligned._replace(scores=as_float32(aligned.scores)))
    return (batch.within_unit_interval() if spec.needs_unit_interval else batch).with_hard_labels()


def amounts_of(batch: Batch) -> jax.Array:
    """What each row adds: its weight, or 1 if it is invalid. With no weights they are int32."""
    if batch.present is None:
        return jnp.ones(batch.scores.shape, jnp.int32)
    if batch.weights is None:
        return jnp.asarray(batch.present, jnp.int32)
    return jnp.where(batch.present, jnp.where(batch.invalid(), 1, batch.weights), 0)


def side_sums(
    spec: Spec, batch: Batch, amounts: jax.Array, add_up: AddUp
) -> dict[SideSum, jax.Array]:
    """What the batch adds to the totals and the side sums."""
    terms = dict.fromkeys(TOTAL, amounts) | spec.side_terms(batch, amounts)
    return dict(zip(terms, add_up(list(terms.values())), strict=True))


def sum_each(layout: Layout, batch: Batch, terms: list[jax.Array]) -> list[jax.Array]:
    """For each array of a value for each score, the sums by label."""
    add_up = functools.partial(_sum_by_label, layout, batch)

    def one_by_one() -> list[jax.Array]:
        return [add_up(x) for x in terms]

    def in_one_kernel() -> list[jax.Array]:
        which = lax.broadcasted_iota(jnp.int32, (len(terms), *terms[0].shape), 0)
        stack = lax.select_n(which, *(jnp.broadcast_to(x, which.shape) for x in terms))
        # Or a GPU may fuse the sums into a scatter, where one thread would take every row.
        return list(lax.optimization_barrier(jax.vmap(add_up)(stack)))

    is_long = kernels.is_known(terms[0].size) and terms[0].size > _MOST_STACKED
    if batch.weights is None or batch.slices is not None or is_long:
        return one_by_one()
    if not kernels.is_worth_a_kernel(terms[0]):
        return in_one_kernel()
    return lax.platform_dependent(cpu=one_by_one, default=in_one_kernel)


def _sum_by_label(layout: Layout, batch: Batch, values: jax.Array) -> jax.Array:
    if batch.slices is not None:
        entries = [Entries(layout.problems(batch), values)]
        if values.dtype == jnp.int32:
            return scatters.scatter_add(jnp.zeros(layout.num_labels, jnp.int32), entries)
        return scatters.histogram(entries, layout.num_labels)[0]
    if batch.present is None and values.dtype == jnp.int32:
        return jnp.full(layout.num_labels, shapes.count_rows(values), jnp.int32)
    # A CPU sums floats several times as fast, and they count exactly up to 2**24.
    is_short = kernels.is_known(values.size) and shapes.count_rows(values) <= 2**24
    dtype = jnp.float32 if is_short else values.dtype
    return values.astype(dtype).sum(tuple(range(values.ndim - 1)), dtype).astype(values.dtype)


def entries_of(spec: Spec, batch: Batch, places: Sequence[jax.Array]) -> list[Entries]:
    """All that a batch adds, given its places in each table. The amounts have one type."""
    amounts = amounts_of(batch)
    if batch.weights is not None and kernels.is_worth_a_kernel(amounts):
        amounts = kernels.own_kernel(amounts)
    sums = side_sums(spec, batch, amounts, functools.partial(sum_each, spec.layout, batch))
    dtype = jnp.int32 if all(x.dtype == jnp.int32 for x in sums.values()) else jnp.float32
    amounts = amounts.astype(dtype)
    columns = jnp.stack([x.astype(dtype) for x in sums.values()], 1)
    aside = Entries(jnp.asarray(spec.layout.places_of(list(sums))), columns)
    return [*(Entries(x, jnp.broadcast_to(amounts, x.shape)) for x in places), aside]


def are_few(entries: Sequence[Entries], num_slots: int) -> bool:
    """Whether visiting the entries' places is quicker than a pass over this many slots."""
    count = sum(each.places.size for each in entries)
    return kernels.is_known(count) and count < min(num_slots / _SLOTS_FOR_AN_ENTRY, 2**24)


def joined(entries: Sequence[Entries]) -> Entries:
    places = jnp.concatenate([each.places.ravel().astype(jnp.int32) for each in entries])
    return Entries(places, jnp.concatenate([each.amounts.ravel() for each in entries]))


def send_if_few(
    entries: list[Entries], layout: Layout, axis_name: Hashable | None
) -> tuple[list[Entries], Hashable | None]:
    """Gives every device all the entries, if they are less than a histogram to send.

    It also returns the axes over which a sum is still due.
    """
    devices = 1 if axis_name is None else lax.axis_size(axis_name)
    count = devices * sum(each.places.size for each in entries)
    is_split = axis_name is not None or dispatch.may_be_sharded(entries)
    if not (is_split and kernels.is_known(count) and 2 * count < layout.size):
        return entries, axis_name
    wide = [each._replace(places=each.places.astype(jnp.int32)) for each in entries]
    whole = joined(jax.tree.map(collectives.replicated, wide))
    return [collectives.all_gather(whole, axis_name, axis=0, by_sum=True)], None
