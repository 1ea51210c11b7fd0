"""The default grid's one estimate of where its rows lie, which every reader takes.

1. `glance` tells smooth scores, whose bins are neither divided nor lean.
2. For others, `survey` picks the bins that fill their fine row, or stand out from their neighbours.
3. Their rows divide them into parts. Where a row is shared, `clusters` shares it out.
4. Each cell is judged to be a tie, or spread over its width. In a spread cell, the odds in the
   cells beside it say how far the positives lean to the top.

Each step is compiled once for all readers. The shapes and names are those of `survey`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxauc._src.grids import clusters, ties
from jaxauc._src.grids.cells import Cells, with_ends
from jaxauc._src.grids.geometry import Geometry
from jaxauc._src.grids.glance import Glance
from jaxauc._src.grids.places import Places
from jaxauc._src.grids.survey import Division, Survey, choose
from jaxauc._src.numerics.backends import ratio
from jaxauc._src.numerics.dispatch import compiled, if_needed
from jaxauc._src.tally import Interior, Tally


class Estimate(NamedTuple):
    """A tally less its thresholds, which take longer to find than all the rest."""

    positives: jax.Array
    negatives: jax.Array
    interior: Interior
    places: Places

    def tally(self) -> Tally:
        return Tally(self.places.cells.thresholds(self.positives + self.negatives), *self)


def divided(geometry: Geometry, glance: Glance, survey: Survey) -> Estimate:
    """The estimate of any scores."""
    division = choose(glance, survey, geometry=geometry)
    parts = if_needed(
        division.is_shared, lambda: _share_out(glance, survey, division), lambda: division.row
    )
    return _of_cells(glance, survey, division.cells, parts)


def undivided(geometry: Geometry, glance: Glance, survey: Survey) -> Estimate:
    """The same if no label `divides`, with no room for parts, and so half as long."""
    return _of_cells(glance, survey, *_no_parts(survey, geometry=geometry))


def smooth(geometry: Geometry, glance: Glance, survey: Survey) -> Estimate:
    """The same if no label `leans` either."""
    found = undivided(geometry, glance, survey)
    return found._replace(interior=found.interior._replace(lean=0.0))


@compiled
def _no_parts(survey: Survey, *, geometry: Geometry) -> tuple[Cells, jax.Array]:
    return Cells(geometry, jnp.zeros((len(survey.fine), 0), jnp.int32)), survey.fine[:, :, :0]


def _of_cells(glance: Glance, survey: Survey, cells: Cells, parts: jax.Array) -> Estimate:
    places = Places(cells, glance.coarse, survey.fine, survey.evidence, parts)
    return Estimate(*_judge_cells(glance, survey, cells, parts), places)


@compiled
def _share_out(glance: Glance, survey: Survey, division: Division) -> jax.Array:
    """The mass in each part of the divided bins, as `(labels, 2, slots, parts)`."""
    cells, coarse, unit = division.cells, glance.coarse, survey.unit
    shares = clusters.shares(
        cells, coarse / unit, division.row / unit[..., None], survey.evidence, division.is_shared
    )
    return jnp.where(division.is_shared, cells.of_bins(coarse)[..., None] * shares, division.row)


@compiled
def _judge_cells(
    glance: Glance, survey: Survey, cells: Cells, parts: jax.Array
) -> tuple[jax.Array, jax.Array, Interior]:
    coarse, unit = glance.coarse, survey.unit
    negatives, positives = jnp.unstack(
        cells.pool(coarse, _with_neighbours(cells, coarse, parts)), axis=1
    )
    # With room for the furthest neighbour that is looked at.
    p, n = with_ends(positives / unit[:, 1], width=4), with_ends(negatives / unit[:, 0], width=4)
    tied, doubt = _ties(cells, survey.evidence, p, n)
    # Where weights vary and positives are sparse, even a heavy mass of them is likely one row.
    is_sparse = survey.weights_vary[:, 1] & (_shifted(p, -1) + _shifted(p, 1) < 0.5)
    one_positive = jnp.where(is_sparse, 6 * unit[:, 1], unit[:, 1])
    interior = Interior(
        tied=cells.line(tied),
        lean=cells.line(jnp.where(survey.needs.leans[:, None], (1 - tied) * _lean(p, n), 0)),
        doubt=cells.line(doubt),
        row_weights=(cells.line(one_positive), unit[:, 0]),
        weights_vary=(survey.weights_vary[:, 1], survey.weights_vary[:, 0]),
        are_whole=((coarse - jnp.floor(coarse)).max((1, 2)) == 0)[:, None],
    )
    return cells.line(positives, is_cheap=True), cells.line(negatives, is_cheap=True), interior


def _shifted(padded: jax.Array, offset: int) -> jax.Array:
    """For each entry of a pool, the one that is `offset` above it."""
    return padded[:, 4 + offset : padded.shape[1] - 4 + offset]


def _with_neighbours(cells: Cells, coarse: jax.Array, parts: jax.Array) -> jax.Array:
    """The parts of each divided bin, between the nearest parts of the bins on either side."""
    ends = []
    for offset, part in (-1, -1), (1, 0):
        is_divided = jnp.roll(cells.divided, offset, 1) == cells.divided + offset
        even_share = cells.around_bins(coarse, (offset,))[..., 0] / cells.geometry.num_parts
        nearest = jnp.roll(parts[..., part], offset, 2)
        ends.append(jnp.where(is_divided[:, None], nearest, even_share)[..., None])
    return jnp.concatenate([ends[0], parts, ends[1]], -1)


def _ties(
    cells: Cells, evidence: ties.Evidence, p: jax.Array, n: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`tied` and `doubt`, as in `Interior`, for each entry of a padded pool of rows."""
    part, num_parts = cells.part_numbers[None], cells.geometry.num_parts
    far_below, below, rows, above, far_above = (_shifted(p + n, i) for i in (-4, -1, 0, 1, 4))
    least, most = jnp.minimum(below, above), jnp.maximum(below, above)
    tied = ties.shares(cells, evidence, has_neighbours=least > 0)
    # What the neighbours, and chance, do not account for.
    doubt = (1 - tied) * ratio(jnp.maximum(rows - least - 4 * jnp.sqrt(rows) - 8, 0), rows)

    # A part that towers over its neighbours is a true tie, unless they rise towards it, as they do
    # in a narrow bump or where scores pile up at a limit. Even then, a tall one is read as a tie.
    far = jnp.maximum(
        jnp.where(part < 3, below, far_below), jnp.where(part > num_parts - 4, above, far_above)
    )
    rising = most - 3 * jnp.sqrt(most) - 2.5 > 1.8 * far
    # Light parts are ties too if positives meet negatives far more in them than beside them.
    meetings = _shifted(p, 0) * (_shifted(n, 0) - 2 * (_shifted(n, -1) + _shifted(n, 1)))
    is_light_part = (part >= 0) & (part < num_parts) & (rows < 30.5)
    chance = jnp.where(meetings.sum(1, where=is_light_part, keepdims=True) >= 0, 0, 8.5)
    towers = (part >= 0) & (rows > jnp.where(rising, 20.3, 3.1) * most + chance)
    # A bin starts at a round number. Scores that stop in its first part have reached that limit.
    towers |= (part == 0) & (above < 0.001 * rows) & (rows > below + chance)
    return jnp.where(towers | (rows < 1.5) | (tied > 0.7), 1, tied), jnp.where(
        towers & ~rising, 0, doubt
    )


def _lean(p: jax.Array, n: jax.Array) -> jax.Array:
    """A slope of s in the log odds across a cell puts its pairs in order `s / 6` more than not."""
    # Half a row of the rarer class, mixed as the cell is, steadies the odds of a light neighbour.
    rarer = jnp.minimum(_shifted(p, 0), _shifted(n, 0))
    prior_p, prior_n = (_shifted(x, 0) * (0.5 / (rarer + 0.5)) + 1e-6 for x in (p, n))
    odds, sides = [], jnp.float32(0)
    for side in -1, 1:
        # Beside a far heavier neighbour, a light one is more likely stray rows than the same slope.
        counts = (_shifted(p + n, side) > 0.0103 * _shifted(p + n, -side)).astype(jnp.float32)
        odds.append((counts * _shifted(p, side) + prior_p) / (counts * _shifted(n, side) + prior_n))
        sides += counts
    rise = jnp.log((odds[1] / odds[0]).clip(1e-30, 1e30))
    is_telling = (rarer > 0) & (_shifted(p + n, -1) + _shifted(p + n, 1) > 4.5)
    return jnp.where(is_telling, jnp.tanh(rise / jnp.maximum(sides, 1) / 6), 0)
