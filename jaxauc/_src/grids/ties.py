"""Tells true ties from scores that only share a bin, by what the fine table shows.

The shapes are those of `cells`. `rows` stands for masses in units of a row's weight, summed over
the two classes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxauc._src.grids.cells import Cells
from jaxauc._src.grids.geometry import Geometry
from jaxauc._src.numerics.backends import ratio
from jaxauc._src.numerics.dispatch import if_needed

# The two tables round weighted sums separately.
NEARLY_ALL = 1 - 1e-5


class Evidence(NamedTuple):
    """What a label's tables say of its scores as a whole. Each field is `(labels, 1)`.

    Attributes:
      share: The chance that two rows of a bin tie.
      discrete: Whether the scores seem to take so few values that a part is a tie.
      bfloat16: Whether they are values of that type.
      one_part: Whether each row uses one part, as small integers do, though they are such values.
    """

    share: jax.Array
    discrete: jax.Array
    bfloat16: jax.Array
    one_part: jax.Array


def weigh(geometry: Geometry, coarse_rows: jax.Array, fine_rows: jax.Array) -> Evidence:
    labels = len(fine_rows)
    by_cycle = geometry.by_cycle(coarse_rows)
    heaviest, in_row = by_cycle.max(1), fine_rows.sum(2)
    telling = heaviest > 1.5

    def mean(of_rows: jax.Array) -> jax.Array:
        """Over the rows that have a bin of several scores. With none it is 1, which means ties."""
        shortfall = jnp.sum(1 - of_rows, 1, where=telling) / telling.sum(1, jnp.float32).clip(1)
        return 1 - shortfall[:, None]

    # A tie fills one part, so nearly every row must have a part as heavy as its heaviest bin.
    discrete = mean((fine_rows.max(2) >= NEARLY_ALL * heaviest).astype(jnp.float32)) > 0.903

    # Ties put more pairs in one part than chance would. Chance is what different rows show, and is
    # high for scores on a lattice, which use few of the parts.
    shape = jnp.asarray(ratio(fine_rows, in_row[..., None]))
    used = (in_row > 0).sum(1, jnp.float32)
    alike = (shape.sum(1) ** 2).sum(1) - (shape**2).sum((1, 2))
    chance = (alike / jnp.maximum(used * (used - 1), 1))[:, None]
    excess = (fine_rows**2).sum(2) - in_row - chance * in_row * (in_row - 1)
    share = (
        chance + mean((excess / jnp.maximum((by_cycle**2).sum(1) - in_row, 1)).clip(-1, 1))
    ).clip(0, 1)

    bfloat16 = _are_bfloat16(geometry, coarse_rows, fine_rows.reshape(labels, -1), in_row.sum(1))
    one_part = fine_rows.max(2).sum(1) > 0.95 * in_row.sum(1)
    # On a lattice, a part can hold a bin that is no tie. A share near 0 is noise.
    share = jnp.where(
        discrete & ((chance < 0.1) | (share > 0.45)), 1, (1.05 * share - 0.05).clip(0)
    )
    return Evidence(share, discrete | bfloat16[:, None], bfloat16[:, None], one_part[:, None])


def _are_bfloat16(
    geometry: Geometry, coarse_rows: jax.Array, fine_rows: jax.Array, total: jax.Array
) -> jax.Array:
    """Whether nearly all rows lie in parts where an occupied bin has a value of that type."""
    bins, slots = geometry.bfloat16_places
    of_any_bin = np.isin(np.arange(fine_rows.shape[1]), slots)[None]
    could_be = fine_rows.sum(1, where=of_any_bin) > 0.99 * total

    def by_occupied_bins() -> jax.Array:
        expected = jnp.zeros_like(fine_rows).at[:, slots].max(coarse_rows[:, bins]) > 0
        return fine_rows.sum(1, where=expected) > 0.99 * total

    return if_needed(could_be, by_occupied_bins, lambda: could_be)


def shares(cells: Cells, evidence: Evidence, *, has_neighbours: jax.Array) -> jax.Array:
    """For each entry of a pool, the chance that two of its rows tie, from the evidence alone."""
    geometry = cells.geometry
    of_type = jnp.where(evidence.one_part, 1, 1 / geometry.bfloat16_in_bins[None])
    in_bins = jnp.maximum(evidence.share, 1 / geometry.floats_in_bins[None])
    floats = jnp.asarray(geometry.floats_in_bins)[cells.divided] / geometry.num_parts
    in_parts = jnp.where(evidence.discrete, 1, 1 / floats.clip(1))[..., None]
    pool = cells.pool(
        jnp.where(evidence.bfloat16, of_type, in_bins),
        jnp.broadcast_to(in_parts, (*floats.shape, geometry.num_parts + 2)),
    )
    # Discrete scores that leave gaps take fewer values than their type has.
    return jnp.where(evidence.bfloat16 & ~has_neighbours, 1, pool)


def misfit(row: jax.Array, own: jax.Array) -> jax.Array:
    """For each part, how much more than a bin it holds, or infinity if it cannot hold the bin.

    `row` is `(labels, 2, n, parts)`, and `own` is `(labels, 2, n, 1)`.
    """
    holds = row >= NEARLY_ALL * own
    excess = ratio(row - own, row)
    return jnp.where(holds[:, 0] & holds[:, 1], excess[:, 0] + excess[:, 1], np.inf)
