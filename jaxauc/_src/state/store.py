"""The two arrays that a state stores, and the ways of adding a batch to them that keep them exact.

A store is two float32 arrays, `(front, back)`, called limbs. A slot's value is the sum of its two
entries, as in the double-float arithmetic of `numerics.limbs`: one holds the rounded sum, and the
other what the rounding lost.

The quickest way to count rows is to scatter ones straight into an array, which is exact only while
its entries stay under 2**24. So the front limb is kept under that. While a label's total is under
`ROOM`, the front limb holds the rounded sums, and the back limb the remainders. A carry rounds each
slot's sum again, and once the total has passed `ROOM` it puts them the other way round. From then
on, each carry moves what the front limb has gathered into the back limb, to make room again.
"""

import functools
from collections.abc import Hashable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from jaxauc._src.inputs import rules
from jaxauc._src.inputs.rules import Batch
from jaxauc._src.numerics import collectives, limbs
from jaxauc._src.numerics.backends import is_static, namespace
from jaxauc._src.numerics.histogram import Entries, histogram, scatter_add
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state.layout import Layout, SideSum

# Sums up to 2**48 leave a remainder of at most 2**23. Since the last carry, a slot's front limb has
# gained at most 2 * ROOM rows, as its total's may have started at -ROOM. That makes 2**24 in all.
ROOM = 2**22
# `add_sparse` numbers its entries in a float32, which counts exactly to twice this.
_MOST_VISITS = 2**23
# `add_sparse` takes about as long for one entry as `add_dense` does for this many slots.
_SLOTS_PER_VISIT = 10
# An accelerator passes over this many slots in the time that it takes to start a few kernels.
_FREE_SLOTS = 2**21


class BatchCounts(NamedTuple):
    """What one batch adds to a state.

    Attributes:
      layout: The state's layout.
      entries: Each row's amount, and its place in each table.
      sums: What each of the label's own sums gains, as `(labels,)`.
    """

    layout: Layout
    entries: Entries
    sums: dict[SideSum, jax.Array]

    def gathered(self, axis_name: Hashable | None) -> Self:
        """The counts of all devices together, whole on each of them."""
        entries = jax.tree.map(_flat_and_whole, self.entries)
        entries = collectives.all_gather(entries, axis_name, axis=0, by_sum=True)
        sums = map(_flat_and_whole, collectives.psum([*self.sums.values()], axis_name))
        return self._replace(entries=entries, sums=dict(zip(self.sums, sums, strict=True)))

    def sums_as_entries(self) -> Entries:
        amounts = jnp.stack([x.astype(jnp.float32) for x in self.sums.values()], 1)
        return Entries((jnp.asarray(self.layout.places_of(list(self.sums))),), amounts)


def _flat_and_whole(x: jax.Array) -> jax.Array:
    """Flattens `x`, and makes it whole on every device.

    A sharded array is scattered into zeros, which the compiler turns into one all-reduce.
    """
    if collectives.num_shards(x) == 1:
        return x.ravel()
    places = jnp.arange(x.size, dtype=jnp.int32).reshape(x.shape)
    return scatter_add(jnp.zeros(x.size, x.dtype), Entries((places,), x))


def amounts_of(batch: Batch) -> jax.Array:
    """What each row adds: its weight, or 1 if it is invalid. With no weights they are int32."""
    if batch.present is None:
        return jnp.ones(batch.scores.shape, jnp.int32)
    if batch.weights is None:
        return jnp.asarray(batch.present, jnp.int32)
    return jnp.where(batch.present, jnp.where(batch.invalid(), 1, batch.weights), 0)


def total_by_label(layout: Layout, batch: Batch, amounts: jax.Array) -> jax.Array:
    """`sum_by_label` of the amounts. With no mask, weights or slices it is known in advance."""
    if batch.present is None and batch.slices is None:
        return jnp.full(layout.task.num_problems, rules.count_rows(amounts), jnp.int32)
    return sum_by_label(layout, batch, amounts)


def sum_by_label(layout: Layout, batch: Batch, values: jax.Array) -> jax.Array:
    """For each label of each slice, the sum of a count or a weight that each score has."""
    if batch.slices is None:
        return _sum_of_rows(values)
    high, low = histogram(Entries((layout.problems(batch),), values), layout.task.num_problems)
    return high.astype(values.dtype) + low.astype(values.dtype)


def _sum_of_rows(values: jax.Array) -> jax.Array:
    """Sums floats in float64, except on a TPU, so that padding a batch does not change the sum."""
    rows = tuple(range(values.ndim - 1))

    def plain() -> jax.Array:
        return values.sum(rows, values.dtype)

    def wide() -> jax.Array:
        with jax.enable_x64(True):
            return values.astype(jnp.float64).sum(rows).astype(jnp.float32)

    if values.dtype == jnp.int32:
        return plain()
    return lax.platform_dependent(tpu=plain, default=wide)


def add_batch(store: Limbs, counts: BatchCounts, axis_name: Hashable | None) -> Limbs:
    """Adds a batch in the quickest of these ways, which differ only in how they round weights.

    - `add_in_place`, for rows with no weights on a CPU.
    - `add_sparse`, for a batch that is far smaller than the state.
    - `add_in_float64`, for weights on one CPU device.
    - `add_dense`, for any other batch.

    Only the last two take time in proportion to the state.
    """
    amounts, slots = counts.entries.amounts, counts.layout.size
    devices = collectives.axis_size(axis_name)
    num_entries, num_rows = devices * counts.entries.size, devices * rules.count_rows(amounts)
    if not is_static(num_entries):
        return add_dense(store, counts, axis_name)
    # Devices exchange whichever is smaller: their entries, or their histograms.
    if 2 * num_entries < slots:
        counts, axis_name = counts.gathered(axis_name), None
    dense = functools.partial(add_dense, store, counts, axis_name)
    if axis_name is not None:
        return dense()

    sparse = functools.partial(add_sparse, store, counts)
    visits = _SLOTS_PER_VISIT * num_entries if num_entries < _MOST_VISITS else slots
    # `add_in_place` leaves the back limb alone. Inside `shard_map`, both limbs must depend on the
    # batch, so that their types vary over the same axes.
    if counts.entries.are_counts and num_rows <= ROOM and not collectives.manual_axes():
        on_cpu = functools.partial(add_in_place, store, counts, num_rows)
    elif visits < slots:
        on_cpu = sparse
    elif counts.entries.are_counts or collectives.is_on_a_mesh(amounts):
        on_cpu = dense
    else:
        on_cpu = functools.partial(add_in_float64, store, counts)
    elsewhere = sparse if visits + _FREE_SLOTS < slots else dense
    return lax.platform_dependent(cpu=on_cpu, default=elsewhere)


def add_limbs(store: Limbs, limbs_to_add: tuple[jax.Array, ...] = ()) -> Limbs:
    """Adds limbs of the store's shape, and carries. With none, it only carries."""
    # The totals decide which limb goes in front. The barrier makes a GPU read them first, so that
    # it can then overwrite the store as it goes.
    front, back, *rest = (Layout.total(limb) for limb in (*store, *limbs_to_add))
    small = lax.optimization_barrier(limbs.add((front, back), tuple(rest))[0] < ROOM)
    return _swap_unless(small, limbs.add(store, limbs_to_add))


def arrange(sums: Limbs) -> Limbs:
    """Puts rounded sums and their remainders in the limbs where they belong."""
    return _swap_unless(Layout.total(sums[0]) < ROOM, sums)


def add_dense(store: Limbs, counts: BatchCounts, axis_name: Hashable | None) -> Limbs:
    """Adds the batch's histogram to every slot."""
    layout = counts.layout
    front, back = histogram(counts.entries, layout.size, axis_name)
    table = front.reshape(layout.shape), back.reshape(layout.shape)
    sums = {which: collectives.psum(x, axis_name) for which, x in counts.sums.items()}
    return add_limbs(store, layout.with_sums(table, sums))


def add_in_place(store: Limbs, counts: BatchCounts, num_rows: int) -> Limbs:
    """Counts up to `ROOM` rows straight into the front limb, after a carry if that is too full.

    On a CPU, a pass over every slot costs more than a whole small batch. On an accelerator that
    pass is cheap, and deciding whether to carry is not.
    """
    is_full = (jnp.abs(Layout.total(store[0])[:, 0]) > ROOM - num_rows).any()
    # This is `if is_full: carry`. XLA can copy the store for `lax.cond`, but not for a loop.
    (front, back), _ = lax.while_loop(
        lambda loop: loop[1], lambda loop: (add_limbs(loop[0]), jnp.bool(False)), (store, is_full)
    )
    flat = scatter_add(scatter_add(front.ravel(), counts.entries), counts.sums_as_entries())
    return flat.reshape(front.shape), back


def add_in_float64(store: Limbs, counts: BatchCounts) -> Limbs:
    """Joins the limbs, adds weights straight into their sum, and splits it again.

    On a CPU, that is three times as fast as adding a histogram to both limbs.
    """
    with jax.enable_x64(True):
        flat = (store[0].astype(jnp.float64) + store[1].astype(jnp.float64)).ravel()
        flat = scatter_add(scatter_add(flat, counts.entries), counts.sums_as_entries())
        return arrange(limbs.from_float64(flat.reshape(store[0].shape)))


def add_sparse(store: Limbs, counts: BatchCounts) -> Limbs:
    """Reads only the slots that the batch names, adds to them and writes them back."""
    shape, (front, back) = store[0].shape, (limb.ravel() for limb in store)
    pairs = counts.entries.stacked(), counts.sums_as_entries().stacked()
    places = jnp.concatenate([places.ravel() for places, _ in pairs])
    amounts = jnp.concatenate([amounts.ravel().astype(jnp.float32) for _, amounts in pairs])

    # Which limb holds a label's rounded sums cannot change here, as most slots are not visited. It
    # is the one that is larger in the slot of the label's total.
    totals = places - places % shape[2] + (shape[2] - 1)
    is_small = jnp.abs(_at(front, totals)) >= jnp.abs(_at(back, totals))
    old = jnp.stack([_at(front, places), _at(back, places), is_small.astype(jnp.float32)])
    # XLA copies an array unless it can see that every read of it comes before the next write.
    front, back, old = lax.optimization_barrier((front, back, old))
    front, group = _group_duplicates(front, places, after=old)
    old_front, old_back, is_small = old[0], old[1], old[2] > 0

    gain = tuple(_at(limb, group) for limb in histogram(Entries((group,), amounts), len(places)))
    new_front, new_back = _swap_unless(is_small, limbs.add((old_front, old_back), gain))
    # Once a label's total is large, `front` in the total's slot counts the rows added since the
    # last carry, and `add_in_place` reads it to decide when to carry. This function does not carry,
    # so it must keep adding to that count. No result reads the total, so it need not be exact.
    awaits_carry = ~is_small & (places == totals)
    front = _put(front, places, jnp.where(awaits_carry, old_front + gain[0], new_front))
    back = _put(back, places, jnp.where(awaits_carry, old_back, new_back))
    return front.reshape(shape), back.reshape(shape)


def _group_duplicates(
    scratch: jax.Array, places: jax.Array, *, after: jax.Array
) -> tuple[jax.Array, ...]:
    """Groups equal places without sorting, and returns the overwritten scratch and the groups.

    Each entry writes its own index to its place. One write wins, and all read it back as their
    group: places [7, 3, 7] could give groups [2, 1, 2]. The `where` changes no value. It makes the
    writes wait until `after`, the values that they overwrite, has been read.
    """
    indices = jnp.where(after.sum(0) < -jnp.inf, 0, lax.iota(jnp.float32, len(places)))
    scratch = _put(scratch, places, indices)
    return lax.optimization_barrier((scratch, _at(scratch, places).astype(jnp.int32)))


def _at(flat: jax.Array, places: jax.Array) -> jax.Array:
    return flat.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _put(flat: jax.Array, places: jax.Array, values: jax.Array) -> jax.Array:
    return flat.at[places].set(values, mode="promise_in_bounds", wrap_negative_indices=False)


def _swap_unless(small: jax.Array, sums: Limbs) -> Limbs:
    """The rounded sums and then their remainders where `small`, and elsewhere the reverse."""
    rounded, remainder = sums
    xp = namespace(rounded)
    return xp.where(small, rounded, remainder), xp.where(small, remainder, rounded)
