"""Amounts that are to be added to a flat table, and the scatter that adds them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

# Counts within one batch are int32.
MAX_ROWS = 2**30


class Entries(NamedTuple):
    """Each amount is added at each of its places.

    The entries of a batch keep its shape, because flattening a sharded array can gather it. Flat
    entries are whole on every device.

    Attributes:
      places: Arrays of int32 indices, each shaped like `amounts`.
      amounts: Counts of 0 or 1 as int32, or non-negative float32 weights.
    """

    places: tuple[jax.Array, ...]
    amounts: jax.Array

    @property
    def size(self) -> int:
        """The number of additions."""
        return len(self.places) * self.amounts.size

    @property
    def are_counts(self) -> bool:
        return self.amounts.dtype == jnp.int32

    def stacked(self) -> tuple[jax.Array, jax.Array]:
        """All the places in one array, with a new last axis, and the amount of each."""
        places = jnp.stack(self.places, -1)
        return places, jnp.broadcast_to(self.amounts[..., None], places.shape)


def scatter_add(table: jax.Array, entries: Entries) -> jax.Array:
    """Adds the entries in the table's own type. A place past the end of the table adds nothing."""
    amounts, axes = entries.amounts.astype(table.dtype), lax.ScatterDimensionNumbers((), (0,), (0,))
    for places in entries.places:
        table = lax.scatter_add(table, places[..., None], amounts, axes)
    return table
