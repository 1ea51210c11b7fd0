"""The second step of the estimate: what the two tables say as a whole, and which bins to divide.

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
from jaxauc._src.grids.glance import REACH, Glance, Needs, fills_row
from jaxauc._src.numerics.dispatch import compiled
from jaxauc._src.numerics.kernels import fusion_barrier


class Survey(NamedTuple):
    """A label's fine table, and what the later steps need to know of it.

    Attributes:
      fine: The fine table.
      unit: `Σw² / Σw` of each class, roughly, as `(labels, 2, 1)`.
      weights_vary: Whether they do in each class, likewise.
      evidence: What is known of ties.
      needs: The steps that the estimate takes.
    """

    fine: jax.Array
    unit: jax.Array
    weights_vary: jax.Array
    evidence: ties.Evidence
    needs: Needs


class Division(NamedTuple):
    """The bins to divide.

    Attributes:
      cells: Which they are.
      row: The fine row of each, as `(labels, 2, slots, parts)`.
      is_shared: Whether other bins lie in that row, as `(labels, 1, slots, 1)`.
    """

    cells: Cells
    row: jax.Array
    is_shared: jax.Array


def survey(geometry: Geometry, glance: Glance, fine: jax.Array, recorded: jax.Array) -> Survey:
    """`recorded` is `Σw² / Σw` by the state's record, or 0, as `(labels, 2)`."""
    fine = fusion_barrier(fine)
    unit, lightest = _weight_of_a_row(glance, fine, recorded[..., None])
    rows = both_classes(glance.coarse / unit)
    evidence = ties.weigh(geometry, rows, both_classes(fine / unit[..., None]))
    needs = glance.masses.needs(jnp.where(glance.row_weight > 0, glance.row_weight, unit[..., 0]))
    return Survey(fine, unit, unit > 1.5 * lightest, evidence, needs)


@compiled
def choose(glance: Glance, survey: Survey, *, geometry: Geometry) -> Division:
    """A smooth bin in a shared row stays whole, as that is not its shape."""
    coarse, in_row, slots = glance.coarse, glance.in_row, geometry.estimated_bins
    fills = fills_row(geometry.by_cycle(coarse), in_row).reshape(len(coarse), -1)
    rows = both_classes(coarse / survey.unit)
    padded = with_ends(rows, width=REACH)
    stands_out = rows > 2 * jnp.maximum(padded[:, : -2 * REACH], padded[:, 2 * REACH :]) + 20.5
    worth = (fills | stands_out) & survey.needs.divides[:, None]
    shares, bins = lax.top_k(jnp.where(worth, both_classes(coarse / _total(glance)), 0), slots)
    cells = Cells.of(geometry, bins, shares > 0)
    is_shared = (cells.of_rows(in_row) > cells.of_bins(coarse)).any(1, keepdims=True)[..., None]
    return Division(cells, cells.of_rows(survey.fine), is_shared)


def _total(glance: Glance) -> jax.Array:
    total = glance.masses.total[..., None]
    return jnp.where(total > 0, total, 1)


def _weight_of_a_row(
    glance: Glance, fine: jax.Array, recorded: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`Σw² / Σw` for each class, roughly, and the lightest slot, each as `(labels, 2, 1)`.

    The noise from part to part shows it at any scale, and in states that have no record of it. Ties
    look like noise too, so the record caps it.
    """
    fine, total = fine.reshape(len(fine), 2, -1), _total(glance)
    noise = total * (fusion_barrier(jnp.diff(fine) / total) ** 2).sum(2, keepdims=True) / 2
    lightest = jnp.minimum(
        jnp.where(fine > 0, fine, total).min(2, keepdims=True), glance.masses.lightest[..., None]
    )
    recorded = jnp.where(recorded > 0, recorded, jnp.inf)
    cap = jnp.where(recorded < 1.01 * lightest, lightest, 1.3 * recorded)
    return jnp.maximum(jnp.minimum(noise, cap), jnp.maximum(lightest, 1e-15 * total)), lightest
