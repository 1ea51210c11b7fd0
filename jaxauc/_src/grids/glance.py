"""The first step of the estimate: what the coarse table alone shows that it needs.

Most scores are smooth: no bin is worth dividing, and chance moves the bins more than they lean.
Those are read several times as fast as others. The shapes are those of `cells`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.grids.cells import by_class
from jaxauc._src.grids.geometry import Geometry
from jaxauc._src.numerics.backends import Array, ratio
from jaxauc._src.numerics.kernels import fusion_barrier

# A bin with this share of its row, in both classes, has the shape of the row.
_FILLS_ROW = 0.9503
# A bin stands out if it is well over twice those that lie this far to either side.
REACH = 4
# In one class, chance seldom puts a bin so many rows over that.
_PROMINENT_ROWS = 13.5
# No class of a worked example has more.
_FEW_ROWS = 25.5
# If no bin has this share of the pairs, all their leans move an area by about 1e-6 or less.
_FEW_PAIRS = 1e-5
# If a bin has this share of a class, they can move a mean of areas by 1e-5.
_WIDE_SHARE = 0.0071


class Needs(NamedTuple):
    """Which steps each label's estimate takes, as `(labels,)`. With neither, its scores are smooth.

    Attributes:
      divides: Some bin may be worth dividing.
      leans: The lean of its cells matters, as it always does if it divides.
    """

    divides: jax.Array
    leans: jax.Array


class Masses(NamedTuple):
    """What a coarse table holds of each class, as `(labels, 2)`.

    Attributes:
      total: In all its bins.
      heaviest: In one bin.
      lightest: In one bin that has any, or infinity.
      prominence: The most by which a bin is over twice those `REACH` away.
      filling: The most in a bin that fills its row, or infinity if one has both classes.
    """

    total: jax.Array
    heaviest: jax.Array
    lightest: jax.Array
    prominence: jax.Array
    filling: jax.Array

    def needs(self, row_weight: jax.Array) -> Needs:
        """Given `Σw² / Σw`, or 0 if it is unknown. Heavier rows never need more."""
        unit = jnp.maximum(row_weight, self.lightest)
        share, per_row = ratio(self.heaviest, self.total), ratio(unit, self.total)
        # To divide a bin of one row only sharpens its threshold, which shows among a few rows.
        least_filling = jnp.where(_either(self.total > _FEW_ROWS * unit)[:, None], 1.5 * unit, 0)
        divides = _either(
            (self.prominence > _PROMINENT_ROWS * unit) | (self.filling > least_filling)
        )
        # Leans move an area by about a tenth of `pairs`, and chance by the root of that share over
        # the number of rows. But chance cancels in a mean of labels, so wide bins always lean.
        pairs = share[:, 0] * share[:, 1]
        is_over_chance = pairs > jnp.maximum(per_row[:, 0] + per_row[:, 1], _FEW_PAIRS)
        # The heaviest of many bins is some standard deviations over its due.
        is_wide = _either(share - 2.5 * jnp.sqrt(share * per_row) > _WIDE_SHARE)
        return Needs(divides, divides | is_over_chance | is_wide)


class Glance(NamedTuple):
    """What is known of each label before its fine table is read.

    Attributes:
      coarse: The coarse table.
      in_row: The mass in each row of the fine table, as `(labels, 2, residues)`.
      masses: Its total and its extremes.
      row_weight: `Σw² / Σw` of each class if that is certain, or else 0.
      needs: The most steps that the estimate may take.
    """

    coarse: jax.Array
    in_row: jax.Array
    masses: Masses
    row_weight: jax.Array
    needs: Needs


def glance(
    geometry: Geometry, coarse: jax.Array, row_weight_of: Callable[[jax.Array], jax.Array]
) -> Glance:
    """`row_weight_of` gives `row_weight` from each class's mass, both as `(labels, 2)`."""
    coarse = fusion_barrier(coarse)
    by_cycle = geometry.by_cycle(coarse)
    # Or XLA would sum the whole table again for the total.
    in_row = lax.optimization_barrier(by_cycle.sum(2))
    masses = Masses(in_row.sum(2), *_extremes(coarse), _filling(by_cycle, in_row))
    row_weight = row_weight_of(masses.total)
    return Glance(coarse, in_row, masses, row_weight, masses.needs(row_weight))


def fills_row(by_cycle: jax.Array, in_row: jax.Array) -> jax.Array:
    """Whether each bin does, as `(labels, cycles, residues)`."""
    fills = [by_cycle[:, side] >= _FILLS_ROW * in_row[:, side, None] for side in (0, 1)]
    return fills[0] & fills[1]


def _either(of_classes: Array) -> jax.Array:
    return jnp.logical_or(of_classes[:, 0], of_classes[:, 1])


def _filling(by_cycle: jax.Array, in_row: jax.Array) -> jax.Array:
    fills, (n, p) = fills_row(by_cycle, in_row), jnp.unstack(by_cycle, axis=1)
    masses = [jnp.where(fills, jnp.where((n > 0) & (p > 0), np.inf, x), 0) for x in (n, p)]
    return by_class(*_largest(masses, (1, 2)))


def _extremes(coarse: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`heaviest`, `lightest` and `prominence`, less the few bins at either infinity."""

    def measures(mass: jax.Array) -> list[jax.Array]:
        below, own, above = mass[:, : -2 * REACH], mass[:, REACH:-REACH], mass[:, 2 * REACH :]
        return [own, jnp.where(own > 0, _mirrored(own), 0), own - 2 * jnp.maximum(below, above)]

    # With an axis of classes, a CPU would wake a second thread.
    largest = _largest(measures(coarse[:, 0]) + measures(coarse[:, 1]), (1,))
    heaviest, mirrored, prominence = map(by_class, largest[:3], largest[3:])
    return heaviest, _mirrored(mirrored), prominence


def _mirrored(x: jax.Array) -> jax.Array:
    """Reverses the order of the floats from 0 to infinity. It is its own inverse."""
    return (np.float32(np.inf).view(np.int32) - x.view(jnp.int32)).view(jnp.float32)


def _largest(values: list[jax.Array], axes: tuple[int, ...]) -> list[jax.Array]:
    """The largest of each array, and at least 0.

    Positive floats are in the order of their bits, and a CPU reduces many integers in one pass.
    """
    bits, zeros = [x.view(jnp.int32) for x in values], [np.int32(0)] * len(values)
    largest = lax.reduce(bits, zeros, lambda a, b: jax.tree.map(jnp.maximum, a, b), axes)
    return [x.view(jnp.float32) for x in largest]
