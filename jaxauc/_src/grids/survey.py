"""The first step of the estimate: what the tables say as a whole, and which bins to divide.

The shapes are those of `cells`. A name that ends in `rows` is a mass in units of a row's weight.
Limits on such numbers avoid whole values, which rounding would put on either side.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxauc._src.grids import ties
from jaxauc._src.grids.cells import Cells, both_classes, with_ends
from jaxauc._src.grids.geometry import Geometry
from jaxauc._src.numerics.scatters import fusion_barrier

# A bin with this share of its row, in both classes, has the shape of the row.
_FILLS_ROW = 0.9503


class Survey(NamedTuple):
    """A label's tables, and what the later steps need to know of them.

    Attributes:
      coarse: The coarse table.
      fine: The fine table.
      unit: `Σw² / Σw` of each class, roughly, as `(labels, 2, 1)`.
      weights_vary: Whether they do in each class, likewise.
      evidence: What is known of ties.
      may_divide: False if it is certain that no bin of any label is worth dividing.
    """

    coarse: jax.Array
    fine: jax.Array
    unit: jax.Array
    weights_vary: jax.Array
    evidence: ties.Evidence
    may_divide: jax.Array


class Division(NamedTuple):
    """The bins to divide.

    Attributes:
      cells: Which they are.
      row: The fine row of each, as `(labels, 2, slots, parts)`.
      is_shared: Whether other bins lie in that row, as `(labels, 1, slots, 1)`.
      any_shared: Whether any do.
    """

    cells: Cells
    row: jax.Array
    is_shared: jax.Array
    any_shared: jax.Array


def survey(geometry: Geometry, coarse: jax.Array, fine: jax.Array, row_weight: jax.Array) -> Survey:
    """`row_weight` is the recorded `Σw² / Σw`, or 0."""
    coarse, fine = fusion_barrier(coarse), fusion_barrier(fine)
    by_cycle = geometry.by_cycle(coarse)
    in_row = by_cycle.sum(2)
    unit, lightest = _weight_of_a_row(coarse, fine, _total(in_row), row_weight[..., None])
    rows = both_classes(coarse / unit)
    evidence = ties.weigh(geometry, rows, both_classes(fine / unit[..., None]))
    may_fill_row = (by_cycle.max(2) >= _FILLS_ROW * in_row).all(1) & (in_row > 0).any(1)
    may_divide = may_fill_row.any() | (_prominence(rows).max() > 0)
    return Survey(coarse, fine, unit, unit > 1.5 * lightest, evidence, may_divide)


def choose(geometry: Geometry, survey: Survey, slots: int) -> Division:
    """Up to `slots` bins. A smooth bin in a shared row stays whole, as that is not its shape."""
    coarse, by_cycle = survey.coarse, geometry.by_cycle(survey.coarse)
    in_row = by_cycle.sum(2)
    fills_row = (by_cycle >= _FILLS_ROW * in_row[:, :, None]).reshape(coarse.shape)
    stands_out = _prominence(both_classes(coarse / survey.unit)) > 0
    worth = (fills_row[:, 0] & fills_row[:, 1]) | stands_out
    shares, bins = lax.top_k(jnp.where(worth, both_classes(coarse / _total(in_row)), 0), slots)
    cells = Cells.of(geometry, bins, shares > 0)
    is_shared = (cells.of_rows(in_row) > cells.of_bins(coarse)).any(1, keepdims=True)[..., None]
    return Division(cells, cells.of_rows(survey.fine), is_shared, is_shared.any())


def _total(in_row: jax.Array) -> jax.Array:
    total = in_row.sum(2, keepdims=True)
    return jnp.where(total > 0, total, 1)


def _prominence(rows: jax.Array) -> jax.Array:
    """Positive for a bin that stands out from those a little way to either side."""
    padded = with_ends(rows, width=4)
    return rows - (2 * jnp.maximum(padded[:, :-8], padded[:, 8:]) + 20.5)


def _weight_of_a_row(
    coarse: jax.Array, fine: jax.Array, total: jax.Array, recorded: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`Σw² / Σw` for each class, roughly, and the lightest slot, each as `(labels, 2, 1)`.

    The noise from part to part shows it at any scale, and in states that have no record of it. Ties
    look like noise too, so the record caps it.
    """
    fine = fine.reshape(len(fine), 2, -1)
    noise = total * (fusion_barrier(jnp.diff(fine) / total) ** 2).sum(2, keepdims=True) / 2
    lightest = jnp.minimum(
        *(jnp.where(x > 0, x, total).min(2, keepdims=True) for x in (coarse, fine))
    )
    recorded = jnp.where(recorded > 0, recorded, jnp.inf)
    cap = jnp.where(recorded < 1.01 * lightest, lightest, 1.3 * recorded)
    return jnp.maximum(jnp.minimum(noise, cap), jnp.maximum(lightest, 1e-15 * total)), lightest
