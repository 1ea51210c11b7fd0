"""The two arrays that a state stores, and what keeps them exact.

A store is two float32 limbs, `(front, back)`, and a slot's value is their sum.

While a label's total is under `ROOM`, the front limb holds its rounded sums and the back limb their
remainders. From then on it is the other way round. Either way the front limb is small, so rows can
be counted straight into it, and its total says when a carry must come first.
"""

import jax
import jax.numpy as jnp

from jaxauc._src.numerics import limbs
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state.layout import Layout

# A remainder is at most 2**23, and at most twice this many rows join it before the next carry.
ROOM = 2**22


def add(store: Limbs, addend: tuple[jax.Array, ...]) -> Limbs:
    """Adds limbs of the store's shape, and carries."""
    return arrange(limbs.add(store, addend))


def carry(store: Limbs) -> Limbs:
    return add(store, ())


def arrange(sums: Limbs) -> Limbs:
    """Puts rounded sums and their remainders in the limbs where they belong."""
    return _swap_unless(Layout.total(sums[0]) < ROOM, sums)


def add_at(store: Limbs, places: jax.Array, addend: Limbs) -> Limbs:
    """Adds limbs to a few places, as `(labels, n)`, without a pass over the rest."""
    front, back = (limb.ravel() for limb in store)
    small = (Layout.total(store[0]) + Layout.total(store[1]))[:, 0] < ROOM
    sums = _swap_unless(small, limbs.add((front[places], back[places]), addend))
    front, back = front.at[places].set(sums[0]), back.at[places].set(sums[1])
    return front.reshape(store[0].shape), back.reshape(store[1].shape)


def _swap_unless(small: jax.Array, sums: Limbs) -> Limbs:
    rounded, remainder = sums
    return jnp.where(small, rounded, remainder), jnp.where(small, remainder, rounded)
