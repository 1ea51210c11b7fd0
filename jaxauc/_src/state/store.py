"""The two arrays that a state stores, and what keeps them exact.

A store is two float32 limbs, `(front, back)`, and a slot's value is their sum.

While a label's total is under `ROOM`, the front limb holds its rounded sums and the back limb their
remainders. From then on it is the other way round. Either way the front limb is small, so rows can
be counted straight into it, and its total says when a carry must come first.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.numerics import limbs
from jaxauc._src.numerics.backends import namespace
from jaxauc._src.numerics.kernels import fusion_barrier
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.numerics.scatters import Entries, histogram
from jaxauc._src.state.layout import Layout

# A remainder is at most 2**23, and at most twice this many rows join it before the next carry.
ROOM = 2**22


def add(store: Limbs, addend: tuple[jax.Array, ...]) -> Limbs:
    """Adds limbs of the store's shape, and carries."""
    # The totals are read first, or a GPU could not overwrite the store as it goes.
    front, back, *rest = (Layout.total(limb) for limb in (*store, *addend))
    small = lax.optimization_barrier(limbs.add((front, back), tuple(rest))[0] < ROOM)
    return _swap_unless(small, limbs.add(store, addend))


def carry(store: Limbs) -> Limbs:
    return add(store, ())


def arrange(sums: Limbs) -> Limbs:
    """Puts rounded sums and their remainders in the limbs where they belong."""
    return _swap_unless(Layout.total(sums[0]) < ROOM, sums)


def add_at(store: Limbs, entries: Entries) -> Limbs:
    """Adds up to 2**24 flat entries, with no pass over the other slots."""
    places, shape = entries.places, store[0].shape
    front, back = (limb.ravel() for limb in store)

    def look_up(flat: jax.Array, places: jax.Array) -> jax.Array:
        return flat.at[places].get(mode="clip", wrap_negative_indices=False)

    def put(flat: jax.Array, values: jax.Array) -> jax.Array:
        return flat.at[places].set(values, mode="drop", wrap_negative_indices=False)

    # A label's limbs keep their roles, as most of its slots are not visited.
    front_total, back_total = (jnp.abs(Layout.total(limb)[:, 0, 0]) for limb in store)
    small = look_up(front_total >= back_total, lax.div(places, np.int32(2 * shape[2])))
    found = look_up(front, places), look_up(back, places), small.astype(jnp.float32)
    (front, back), (old_front, old_back, small) = _read_first((front, back), found)

    # Entries that share a place must be summed first. Each writes its number there, and they agree
    # on whichever stays. The `where` changes nothing, but on a CPU makes that wait for the reads.
    numbers = jnp.where(old_front + small < -jnp.inf, 0, lax.iota(jnp.float32, len(places)))
    front, is_inside = put(front, numbers), places < front.size
    front, leader = _read_first(
        front, jnp.where(is_inside, look_up(front, places), 0).astype(jnp.int32)
    )
    sums = histogram([Entries(leader, jnp.where(is_inside, entries.amounts, 0))], len(places))
    addend = tuple(look_up(limb, leader) for limb in sums)
    new = _swap_unless(small > 0, limbs.add((old_front, old_back), addend))
    # A large total's front limb counts the rows that await a carry, and no carry has come.
    is_pending = (small == 0) & (lax.rem(places, np.int32(shape[2])) == shape[2] - 1)
    new = (
        jnp.where(is_pending, old_front + addend[0], new[0]),
        jnp.where(is_pending, old_back, new[1]),
    )
    return put(front, new[0]).reshape(shape), put(back, new[1]).reshape(shape)


def _read_first(large: Any, found: Any) -> tuple[Any, Any]:
    """Has `found` read out of `large` before that is written, which would otherwise copy it."""
    return lax.optimization_barrier((large, jax.tree.map(fusion_barrier, found)))


def _swap_unless(small: jax.Array, sums: Limbs) -> Limbs:
    rounded, remainder = sums
    xp = namespace(rounded)
    return xp.where(small, rounded, remainder), xp.where(small, remainder, rounded)
