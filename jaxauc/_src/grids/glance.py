"""The first step of the estimate: what the coarse table alone shows that it needs.

Most scores are smooth: no bin is worth dividing, and chance moves the bins more than they lean.
Those are read several times as fast as others. The shapes are those of `cells`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.grids.cells import by_class
from jaxauc._src.grids.geometry import Geometry
from jaxauc._src.numerics.backends import Array, ratio

# A bin with this share of its row, in both classes, has the shape of the row.
_FILLS_ROW = 0.9503
# A bin stands out if it is well over twice those that lie this far to either side.
REACH = 4
# In one class, chance seldom puts a bin so many rows over that.
_PROMINENT_ROWS = 13.5
# If no bin has this share of the pairs, all their leans move an area by about 1e-6 or less.
_FEW_PAIRS = 1e-5
# If a bin has this share of a class, they can move a mean of areas by 1e-5.
_WIDE_SHARE = 0.0071


class Glance(NamedTuple):
    """What is known of each label before its fine table is read.

    Attributes:
      coarse: The coarse table.
      in_row: The mass in each row of the fine table, as `(labels, 2, residues)`.
      lightest: That of the lightest bin that has any, or infinity, as `(labels, 2, 1)`.
      row_weight: The recorded `Σw² / Σw` of each class, or 0, likewise.
      divides: Whether any bin may be worth dividing, as `(labels,)`.
      leans: Whether the scores are not smooth, likewise.
    """

    coarse: jax.Array
    in_row: jax.Array
    lightest: jax.Array
    row_weight: jax.Array
    divides: jax.Array
    leans: jax.Array


def glance(
    geometry: Geometry, coarse: jax.Array, row_weight_of: Callable[[jax.Array], jax.Array]
) -> Glance:
    """`row_weight_of` gives the recorded weight from each class's mass, both as `(labels, 2)`."""
    by_cycle = geometry.by_cycle(coarse)
    in_row = by_cycle.sum(2)
    total = in_row.sum(2)
    row_weight = row_weight_of(total)
    heaviest, lightest, prominence = _extremes(coarse)
    # The first release recorded no weights, so a record of 1 proves nothing.
    unit = jnp.maximum(jnp.where(jnp.abs(row_weight - 1) < 1e-3, 0, row_weight), lightest)
    stands_out = _either(prominence > _PROMINENT_ROWS * unit)
    divides = stands_out | _fills_with_several(by_cycle, in_row, unit)
    leans = divides | _lean_matters(ratio(heaviest, total), ratio(unit, total))
    return Glance(coarse, in_row, lightest[..., None], row_weight[..., None], divides, leans)


def _either(of_classes: Array) -> Any:
    return of_classes[:, 0] | of_classes[:, 1]


def _lean_matters(share: Array, per_row: Array) -> jax.Array:
    """From the shares of each class that its heaviest bin and one of its rows have.

    Leans move an area by about a tenth of the most pairs that a bin has, as a share of all pairs.
    Chance moves it by the root of that share over the number of rows, but less a mean of labels.
    """
    pairs = share[:, 0] * share[:, 1]
    is_over_chance = pairs > jnp.maximum(per_row[:, 0] + per_row[:, 1], _FEW_PAIRS)
    # The heaviest of many bins is some standard deviations over its due.
    return is_over_chance | _either(share - 2.5 * jnp.sqrt(share * per_row) > _WIDE_SHARE)


def _fills_with_several(by_cycle: jax.Array, in_row: jax.Array, unit: jax.Array) -> Any:
    """Whether a bin of several scores fills its row. One with both classes is such a bin."""
    fills, (n, p) = fills_row(by_cycle, in_row), jnp.unstack(by_cycle, axis=1)
    masses = [jnp.where(fills, jnp.where((n > 0) & (p > 0), np.inf, x), 0) for x in (n, p)]
    return _either(by_class(*_largest(masses, (1, 2))) > 1.5 * unit)


def fills_row(by_cycle: jax.Array, in_row: jax.Array) -> jax.Array:
    """Whether each bin does, as `(labels, cycles, residues)`."""
    fills = [by_cycle[:, side] >= _FILLS_ROW * in_row[:, side, None] for side in (0, 1)]
    return fills[0] & fills[1]


def _extremes(coarse: jax.Array) -> list[jax.Array]:
    """Of each class, the heaviest bin, the lightest, and the most that one stands out by."""

    def measures(mass: jax.Array) -> list[jax.Array]:
        below, own, above = mass[:, : -2 * REACH], mass[:, REACH:-REACH], mass[:, 2 * REACH :]
        return [own, jnp.where(own > 0, _mirrored(own), 0), own - 2 * jnp.maximum(below, above)]

    # With an axis of classes, a CPU would wake a second thread.
    largest = _largest(measures(coarse[:, 0]) + measures(coarse[:, 1]), (1,))
    heaviest, mirrored, prominence = map(by_class, largest[:3], largest[3:])
    return [heaviest, _mirrored(mirrored), prominence]


def _mirrored(x: jax.Array) -> jax.Array:
    """Reverses the order of the floats from 0 to infinity. It is its own inverse."""
    return (np.float32(np.inf).view(np.int32) - x.view(jnp.int32)).view(jnp.float32)


def _largest(values: list[jax.Array], axes: tuple[int, ...]) -> list[Any]:
    """The largest of each array, and at least 0.

    Positive floats are in the order of their bits, and a CPU reduces many integers in one pass.
    """
    bits, zeros = [x.view(jnp.int32) for x in values], [np.int32(0)] * len(values)
    largest = lax.reduce(bits, zeros, lambda a, b: jax.tree.map(jnp.maximum, a, b), axes)
    return [x.view(jnp.float32) for x in largest]
