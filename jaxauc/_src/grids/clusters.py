"""Shares a row of the fine table among the heavy bins that lie in it.

A bin that one part can hold is a tie. Any other is a flat floor and a piece of a normal bump, which
may run on into the next bins. A few rounds of expectation and maximisation fit the bumps.

Masses are in units of a row's weight, and have shape `(labels, 2, slots, parts)`, with a slot for
each divided bin. A position is in bins, from the bin's lower edge.
"""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.grids import ties
from jaxauc._src.grids.cells import Cells, both_classes, with_ends
from jaxauc._src.grids.glance import REACH
from jaxauc._src.numerics.backends import Array, matmul, ratio, repeat
from jaxauc._src.numerics.dispatch import if_needed
from jaxauc._src.numerics.scans import first_true

# The bumps are fitted to this many groups of parts. In a group, a bump has the shape of the row.
_GROUPS = 32
_ROUNDS = 4
# Bumps are taken to lie on top of each other, unless apart they are likelier by this many nats.
_EVIDENCE = 3.0
_einsum = functools.partial(jnp.einsum, precision="highest")


class _Problem(NamedTuple):
    """What stays the same from round to round.

    Attributes:
      own: The mass of each bin's bump, as `(labels, 2, slots, 1)`.
      flat: The mass that is spread evenly over each bin's row, likewise.
      same_row: 1 where two bins share a row, as `(labels, slots, slots)`.
      distance: From one bin up to another, likewise.
    """

    own: jax.Array
    flat: jax.Array
    same_row: jax.Array
    distance: jax.Array

    def over_row(self, mass: jax.Array) -> jax.Array:
        """For each bin, the sum over the bins of its row."""
        return _einsum("lst,lctp->lcsp", self.same_row, mass)


def shares(
    cells: Cells, coarse: jax.Array, row: jax.Array, evidence: ties.Evidence, is_shared: jax.Array
) -> jax.Array:
    """The share of each divided bin that lies in each of its parts, if its row `is_shared`."""
    chex.assert_shape(row, (len(coarse), 2, cells.divided.shape[1], cells.geometry.num_parts))
    spike = _spike(cells, row, cells.of_bins(coarse)[..., None], evidence)
    is_tie = spike.any(-1, keepdims=True)
    fitted = if_needed(
        is_shared & ~is_tie,
        lambda: _fitted(cells, coarse, row, spike, is_tie),
        lambda: jnp.zeros_like(row),
    )
    return jnp.where(is_tie, spike.astype(jnp.float32), fitted)


def _fitted(
    cells: Cells, coarse: jax.Array, row: jax.Array, spike: jax.Array, is_tie: jax.Array
) -> jax.Array:
    """The shares of the bins that are no ties."""
    beside = jnp.unstack(cells.around_bins(coarse, (-REACH, -1, 0, 1, REACH))[..., None], axis=3)
    far_below, below, own, above, far_above = beside
    distance = cells.divided[:, None] - cells.divided[..., None]
    same_row = (distance % cells.geometry.residues == 0).astype(jnp.float32)
    of_row = row.sum(-1, keepdims=True)

    floor = jnp.minimum(jnp.minimum(far_below, far_above), own)
    # A smooth bin is one wide bump, so that it takes the shape of its row.
    floor = jnp.where(is_tie | (both_classes(own - 2.01 * floor) < 0)[:, None], 0, floor)
    problem = _Problem(jnp.where(is_tie, 0, own - floor), of_row, same_row, distance)
    problem = problem._replace(flat=jnp.maximum(of_row - problem.over_row(own - floor), 0))
    row = jnp.maximum(row - problem.over_row(jnp.where(spike, own, 0)), 0)

    groups = row.reshape(*row.shape[:-1], _GROUPS, -1).sum(-1)
    pull = (both_classes(above - below) / (both_classes(above + below) + 5))[..., 0]
    guesses = _first_guesses(problem, groups, pull)

    def fit(bumps: jax.Array) -> tuple[jax.Array, jax.Array]:
        bumps, expected = repeat(
            _ROUNDS, lambda _, last: _improve(problem, last[0], groups), (bumps, bumps)
        )
        return bumps, (groups * jnp.log(expected + 1e-9)).sum((1, 3), keepdims=True)

    # The bins of a row see the same likelihood, and so choose alike.
    fits, likelihood = jax.vmap(fit)(guesses)
    likelihood = likelihood.at[0].add(_EVIDENCE)
    bumps = jnp.take_along_axis(fits, likelihood.argmax(0)[None], 0)[0]

    # A normal curve has no edge. Where the light bins account for the row, the bump has ended.
    others = jnp.maximum(of_row - problem.over_row(own), 0)
    of_groups = ratio(bumps, groups + 1e-9) * (_rises(others, groups, 2) + 1e-9)
    in_parts = (row + 1e-9) * (_rises(others, row, 0) + 1e-9)
    bumps = _scaled_to(problem.own, jnp.repeat(of_groups, row.shape[-1] // _GROUPS, -1) * in_parts)
    return _scaled_to(1, bumps + floor / row.shape[-1])


def _rises(flat: jax.Array, row: jax.Array, deviations: float) -> jax.Array:
    """0 up to some standard deviations above the flat level, and 1 from three more."""
    level = flat.sum(1, keepdims=True) / row.shape[-1]
    return (
        (row.sum(1, keepdims=True) - level) / (3 * jnp.sqrt(level) + 1e-3) - deviations / 3
    ).clip(0, 1)


def _spike(cells: Cells, row: jax.Array, own: jax.Array, evidence: ties.Evidence) -> jax.Array:
    """Marks the part of each bin that is a tie: the best fit among parts that stand alone."""
    mass = with_ends(row.sum(1))
    stands_alone = mass[..., 1:-1] > 4.1 * jnp.maximum(mass[..., :-2], mass[..., 2:])
    part = lax.broadcasted_iota(jnp.int32, stands_alone.shape, 2)
    only = jnp.where(
        evidence.bfloat16, jnp.asarray(cells.geometry.bfloat16_parts)[cells.divided], -1
    )[..., None]
    could_be = (stands_alone | evidence.discrete[..., None]) & ((only < 0) | (only == part))
    cost = jnp.where(could_be, ties.misfit(row, own), np.inf)
    least = cost.min(-1, keepdims=True)
    return ((part == first_true(cost == least)[..., None]) & (least < np.inf))[:, None]


def _first_guesses(problem: _Problem, row: jax.Array, pull: jax.Array) -> jax.Array:
    """The bumps of each row on top of each other, and then side by side in two orders.

    `pull`, from -1 to 1, is how far a bin's neighbours draw it to one edge. Among bins that they
    do not draw apart, the heavier comes first in one order and last in the other.
    """
    above_flat = jnp.maximum(row - problem.flat / row.shape[-1], 0)
    above_flat = _scaled_to(problem.over_row(problem.own), above_flat + 1e-9)
    start = matmul(above_flat, np.triu(np.ones((_GROUPS, _GROUPS)), 1))
    mass = problem.own.sum((1, 3))
    heaviness = 0.3 * ratio(mass, _einsum("lst,lt->ls", problem.same_row, mass))

    def side_by_side(place: jax.Array) -> jax.Array:
        gap = place[:, None] - place[..., None]
        is_lower = (gap < 0) | ((gap == 0) & (problem.distance < 0))
        taken = _einsum("lst,lctp->lcsp", jnp.where(is_lower, problem.same_row, 0), problem.own)
        piece = jnp.minimum(start + above_flat, taken + problem.own) - jnp.maximum(start, taken)
        return jnp.maximum(piece, 0)

    orders = jax.vmap(side_by_side)(jnp.stack([pull + heaviness, pull - heaviness]))
    return jnp.concatenate([_scaled_to(problem.own, above_flat)[None], orders])


def _improve(problem: _Problem, bumps: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Fits a normal curve to each bump, and shares out the row in proportion to the curves.

    It returns the new bumps, and the row that the curves lead one to expect.
    """
    mean, variance = _moments(problem, bumps)
    exponent = -((_centres(row)[None, None, None] - mean) ** 2) / (2 * variance)
    curves = _scaled_to(problem.own, jnp.exp(exponent - exponent.max(-1, keepdims=True)) + 1e-9)
    expected = problem.over_row(curves) + problem.flat / row.shape[-1]
    return _scaled_to(problem.own, ratio(curves, expected + 1e-9) * (row + 1e-9)), expected


def _moments(problem: _Problem, bumps: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each class's mean position, and their common variance, over a bin and the two beside it."""
    distance = problem.distance.astype(jnp.float32)
    near = (jnp.abs(distance) <= 1).astype(jnp.float32)
    own = matmul(bumps, np.vander(_centres(bumps), 3, increasing=True))
    # Sums of each power of the position, within each power of the distance.
    sums = _einsum("klst,lctp->kplcs", jnp.stack([near, near * distance, near * distance**2]), own)
    mass, first = sums[0, 0], sums[0, 1] + sums[1, 0]
    second = sums[0, 2] + 2 * sums[1, 1] + sums[2, 0]
    # One more row at the common mean steadies a class that has few.
    total = mass.sum(1, keepdims=True)
    mean = (first + ratio(first.sum(1, keepdims=True), total)) / (mass + 1)
    variance = ratio((second - 2 * mean * first + mean**2 * mass).sum(1, keepdims=True), total)
    return mean[..., None], jnp.maximum(variance, 0)[..., None] + 1 / (12 * _GROUPS**2)


def _centres(row: jax.Array) -> np.ndarray:
    return ((np.arange(row.shape[-1]) + 0.5) / row.shape[-1]).astype(np.float32)


def _scaled_to(total: jax.Array | float, shape: Array) -> jax.Array:
    return jnp.asarray(total * ratio(shape, shape.sum(-1, keepdims=True)))
