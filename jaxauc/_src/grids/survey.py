"""The first step of the estimate: what the tables say as a whole, and which bins to divide.

The shapes are those of `cells`. A name that ends in `rows` is a mass in units of a row's weight.
Limits on such numbers avoid whole values, which rounding would put on either side.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxauc._src.grids import ties
from jaxauc._src.grids.cells import Cells, both_classes
from jaxauc._src.grids.geometry import Geometry


class Survey(NamedTuple):
    """A label's tables, and what the later steps need to know of them.

    Attributes:
      coarse: The coarse table.
      unit: `Σw² / Σw` of each class, roughly, as `(labels, 2, 1)`.
      weights_vary: Whether they do in each class, likewise.
      evidence: What is known of ties.
      cells: The bins to divide.
      row: The fine row of each of those, as `(labels, 2, slots, parts)`.
      is_shared: Whether other bins lie in that row, as `(labels, 1, slots, 1)`.
      any_shared: Whether any do.
    """

    coarse: jax.Array
    unit: jax.Array
    weights_vary: jax.Array
    evidence: ties.Evidence
    cells: Cells
    row: jax.Array
    is_shared: jax.Array
    any_shared: jax.Array


def survey(
    geometry: Geometry, slots: int, coarse: jax.Array, fine: jax.Array, row_weight: jax.Array
) -> Survey:
    """Chooses up to `slots` bins. `row_weight` is the recorded `Σw² / Σw`, or 0."""
    by_cycle = coarse.reshape(len(coarse), 2, -1, geometry.residues)
    in_row = by_cycle.sum(2)
    total = in_row.sum(2, keepdims=True)
    total = jnp.where(total > 0, total, 1)
    unit, lightest = _weight_of_a_row(coarse, fine, total, row_weight[..., None])
    rows = both_classes(coarse / unit)

    # A smooth bin in a shared row is better left whole, since the row's shape is not its own.
    fills_row = (by_cycle >= 0.9503 * in_row[:, :, None]).reshape(coarse.shape)
    padded = jnp.pad(rows, [(0, 0), (4, 4)])
    stands_out = rows > 2 * jnp.maximum(padded[:, :-8], padded[:, 8:]) + 20.5
    worth = (fills_row[:, 0] & fills_row[:, 1]) | stands_out
    shares, bins = lax.top_k(jnp.where(worth, both_classes(coarse / total), 0), slots)
    cells = Cells.of(geometry, bins, shares > 0)

    is_shared = (cells.of_rows(in_row) > cells.of_bins(coarse)).any(1, keepdims=True)[..., None]
    evidence = ties.weigh(geometry, rows, both_classes(fine / unit[..., None]))
    weights_vary = unit > 1.5 * lightest
    return Survey(
        coarse, unit, weights_vary, evidence, cells, cells.of_rows(fine), is_shared, is_shared.any()
    )


def _weight_of_a_row(
    coarse: jax.Array, fine: jax.Array, total: jax.Array, recorded: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`Σw² / Σw` for each class, roughly, and the lightest slot, each as `(labels, 2, 1)`.

    The noise from part to part shows it at any scale, and in states that have no record of it. Ties
    look like noise too, so the record caps it.
    """
    fine = fine.reshape(len(fine), 2, -1)
    noise = total * ((jnp.diff(fine) / total) ** 2).sum(2, keepdims=True) / 2
    slots = jnp.concatenate([coarse, fine], 2)
    lightest = jnp.where(slots > 0, slots, total).min(2, keepdims=True)
    recorded = jnp.where(recorded > 0, recorded, jnp.inf)
    cap = jnp.where(recorded < 1.01 * lightest, lightest, 1.3 * recorded)
    return jnp.maximum(jnp.minimum(noise, cap), jnp.maximum(lightest, 1e-15 * total)), lightest
