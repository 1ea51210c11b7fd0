"""What one batch adds to a state: an entry for each row and table, and a few sums by label."""

from collections.abc import Hashable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from jaxauc._src.inputs import shapes
from jaxauc._src.inputs.batch import Batch
from jaxauc._src.numerics import collectives
from jaxauc._src.numerics.entries import Entries
from jaxauc._src.numerics.histogram import histogram
from jaxauc._src.state.layout import Layout, SideSum


class Addend(NamedTuple):
    """A batch, ready to be added to the arrays of a state.

    Attributes:
      layout: The state's layout.
      entries: Each row's amount, and its place in each table.
      sums: What each side sum gains, as `(labels,)`.
    """

    layout: Layout
    entries: Entries
    sums: dict[SideSum, jax.Array]

    def gathered(self, axis_name: Hashable | None) -> Self:
        """The addend of all devices together, whole on each of them."""
        entries = jax.tree.map(collectives.replicated, self.entries)
        entries = collectives.all_gather(entries, axis_name, axis=0, by_sum=True)
        sums = {which: collectives.replicated(x) for which, x in self.summed(axis_name).items()}
        return self._replace(entries=entries, sums=sums)

    def summed(self, axis_name: Hashable | None) -> dict[SideSum, jax.Array]:
        """The side sums of all devices together."""
        return {which: collectives.psum(x, axis_name) for which, x in self.sums.items()}

    def sums_as_entries(self) -> Entries:
        amounts = jnp.stack([x.astype(jnp.float32) for x in self.sums.values()], 1)
        return Entries((jnp.asarray(self.layout.places_of(list(self.sums))),), amounts)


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
        return jnp.full(layout.num_labels, shapes.count_rows(amounts), jnp.int32)
    return sum_by_label(layout, batch, amounts)


def sum_by_label(layout: Layout, batch: Batch, values: jax.Array) -> jax.Array:
    """For each label of each slice, the sum of a count or a weight that each score has."""
    if batch.slices is None:
        return _sum_of_rows(values)
    high, low = histogram(Entries((layout.problems(batch),), values), layout.num_labels)
    return high.astype(values.dtype) + low.astype(values.dtype)


def _sum_of_rows(values: jax.Array) -> jax.Array:
    """Floats are summed in float64 where there is one, so that padding changes no bit."""
    rows = tuple(range(values.ndim - 1))

    def plain() -> jax.Array:
        return values.sum(rows, values.dtype)

    def wide() -> jax.Array:
        with jax.enable_x64(True):
            return values.astype(jnp.float64).sum(rows).astype(jnp.float32)

    if values.dtype == jnp.int32:
        return plain()
    return lax.platform_dependent(tpu=plain, default=wide)
