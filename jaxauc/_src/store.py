"""The arrays that a state stores.

A store is two float32 limbs, `(front, back)`, of shape `(labels, classes, slots)`. A row of slots
has its metric's own, then one for each `Cause`, then the total mass of the label.

While that total is under `ROOM`, the front limb holds the rounded sums and the back limb their
remainders. From then on it is the other way round. Either way the front limb is small, so rows can
be counted straight into it, and its last slot says when a carry must come first.
"""

from collections.abc import Hashable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxauc._src import limbs
from jaxauc._src.causes import Cause
from jaxauc._src.limbs import Limbs

Tree = TypeVar("Tree")

SHARED_SLOTS = len(Cause) + 1
CAUSES = slice(-SHARED_SLOTS, -1)

# A remainder is at most 2**23, and at most twice this many rows join it before the next carry.
ROOM = 2**22


def add(store: Limbs, addend: tuple[jax.Array, ...]) -> Limbs:
    """Adds limbs of the store's shape, and carries."""
    return arrange(limbs.add(store, addend))


def arrange(sums: Limbs) -> Limbs:
    """Puts rounded sums and their remainders in the limbs where they belong."""
    rounded, remainder = sums
    small = rounded[..., -1:] < ROOM
    return jnp.where(small, rounded, remainder), jnp.where(small, remainder, rounded)


def psum(tree: Tree, axis_name: Hashable | None) -> Tree:
    return tree if axis_name is None else lax.psum(tree, axis_name)
