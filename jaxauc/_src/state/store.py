"""The two arrays that a state stores, and the ways of adding to them that keep them exact.

A store is two float32 limbs, `(front, back)`, and a slot's value is their sum.

While a label's total is under `ROOM`, the front limb holds its rounded sums and the back limb their
remainders. From then on it is the other way round. Either way the front limb is small, so rows can
be counted straight into it. A carry moves what the front limb has gathered into the rounded sums.
"""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax import lax

from jaxauc._src.numerics import limbs
from jaxauc._src.numerics.backends import namespace
from jaxauc._src.numerics.entries import Entries, scatter_add
from jaxauc._src.numerics.histogram import histogram
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state.addend import Addend
from jaxauc._src.state.layout import Layout

# A remainder is at most 2**23, and at most twice this many rows join it before the next carry.
ROOM = 2**22
# `add_sparse` numbers its entries in a float32, which counts exactly to twice this.
MOST_VISITS = 2**23


def add(store: Limbs, addend: tuple[jax.Array, ...]) -> Limbs:
    """Adds limbs of the store's shape, and carries."""
    # The totals are read first, or a GPU could not overwrite the store as it goes.
    front, back, *rest = (Layout.total(limb) for limb in (*store, *addend))
    small = lax.optimization_barrier(limbs.add((front, back), tuple(rest))[0] < ROOM)
    return _swap_unless(small, limbs.add(store, addend))


def carry(store: Limbs) -> Limbs:
    """Rounds each slot's sum again, so that the front limb has room for more rows."""
    return add(store, ())


def arrange(sums: Limbs) -> Limbs:
    """Puts rounded sums and their remainders in the limbs where they belong."""
    return _swap_unless(Layout.total(sums[0]) < ROOM, sums)


def add_dense(store: Limbs, addend: Addend, axis_name: Hashable | None) -> Limbs:
    """Adds the batch's histogram to every slot."""
    layout = addend.layout
    front, back = histogram(addend.entries, layout.size, axis_name)
    table = front.reshape(layout.shape), back.reshape(layout.shape)
    return add(store, layout.with_sums(table, addend.summed(axis_name)))


def add_in_place(store: Limbs, addend: Addend, num_rows: int) -> Limbs:
    """Counts up to `ROOM` rows straight into the front limb, after a carry if that is too full.

    On a CPU, a pass over every slot costs more than a whole small batch. On an accelerator that
    pass is cheap, and deciding whether to carry is not.
    """
    is_full = (jnp.abs(Layout.total(store[0])[:, 0]) > ROOM - num_rows).any()
    # Unlike `lax.cond`, a loop of at most one turn does not copy the store.
    (front, back), _ = lax.while_loop(
        lambda loop: loop[1], lambda loop: (carry(loop[0]), jnp.bool(False)), (store, is_full)
    )
    flat = scatter_add(scatter_add(front.ravel(), addend.entries), addend.sums_as_entries())
    return flat.reshape(front.shape), back


def add_in_float64(store: Limbs, addend: Addend) -> Limbs:
    """Joins the limbs, adds weights straight into their sum, and splits it again.

    On a CPU, that is three times as fast as adding a histogram to both limbs.
    """
    with jax.enable_x64(True):
        flat = (store[0].astype(jnp.float64) + store[1].astype(jnp.float64)).ravel()
        flat = scatter_add(scatter_add(flat, addend.entries), addend.sums_as_entries())
        return arrange(limbs.from_float64(flat.reshape(store[0].shape)))


def add_sparse(store: Limbs, addend: Addend) -> Limbs:
    """Reads only the slots that the batch names, adds to them and writes them back."""
    shape, (front, back) = store[0].shape, (limb.ravel() for limb in store)
    pairs = addend.entries.stacked(), addend.sums_as_entries().stacked()
    places = jnp.concatenate([places.ravel() for places, _ in pairs])
    amounts = jnp.concatenate([amounts.ravel().astype(jnp.float32) for _, amounts in pairs])

    # A label's limbs keep their roles, since most of its slots are not visited.
    totals = places - places % shape[2] + (shape[2] - 1)
    is_small = jnp.abs(_at(front, totals)) >= jnp.abs(_at(back, totals))
    old = jnp.stack([_at(front, places), _at(back, places), is_small.astype(jnp.float32)])
    # XLA copies an array unless it can see that every read of it comes before the next write.
    front, back, old = lax.optimization_barrier((front, back, old))
    front, group = _group_duplicates(front, places, after=old)
    old_front, old_back, is_small = old[0], old[1], old[2] > 0

    gain = tuple(_at(limb, group) for limb in histogram(Entries((group,), amounts), len(places)))
    new_front, new_back = _swap_unless(is_small, limbs.add((old_front, old_back), gain))
    # The front limb of a large total counts the rows since the last carry, and this is no carry.
    awaits_carry = ~is_small & (places == totals)
    front = _put(front, places, jnp.where(awaits_carry, old_front + gain[0], new_front))
    back = _put(back, places, jnp.where(awaits_carry, old_back, new_back))
    return front.reshape(shape), back.reshape(shape)


def _group_duplicates(scratch: jax.Array, places: jax.Array, *, after: jax.Array) -> Limbs:
    """Groups equal places without sorting, and returns the overwritten scratch and the groups.

    Each entry writes its own index to its place. One write wins, and all read it back as their
    group. The `where` changes no value. It makes the writes wait until `after` has been read.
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
