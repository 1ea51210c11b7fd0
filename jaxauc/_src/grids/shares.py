"""The ways to share a cell's mass among its children, each of which holds at most its ceiling.

Arrays have the shape `(2, labels, cells, children)`, with the negatives first. The first axis is 1
for what both classes share, and the last is 1 for what belongs to the cell itself.
"""

from collections.abc import Sequence

import numpy as np

from jaxauc._src.numerics.backends import Array, namespace, ratio
from jaxauc._src.numerics.scans import first_true, last_true, sum_after, sum_before

# A cell is a tie if this much of it has one score. That leaves room for a few stray rows.
NEARLY = 0.99
# A cell is lost among the other rows in its children's slots if it is under this share of them.
_VISIBLE = 0.1
# Float32 sums of the same weights, taken in different orders, differ by up to this share.
_ROUNDING = 2.0**-21
# Small counts often meet a limit exactly. With this factor they pass it, however they are rounded.
_WITH_SLACK = 1 + 16 * _ROUNDING


def neighbours(values: Array) -> tuple[Array, Array]:
    """The entries below and above each one, along the last axis, and 0 past either end."""
    padded = namespace(values).pad(values, [(0, 0)] * (values.ndim - 1) + [(1, 1)])
    return padded[..., :-2], padded[..., 2:]


def one_sign(mass: Array, balance: Array) -> Array:
    """How nearly the rows of both classes all have the same sign: 1 for a tie, and down to 0."""
    xp = namespace(mass)
    balance = xp.where(mass > 0, balance, balance[::-1])
    return (xp.minimum(*(balance * xp.sign(balance[:1])))[None]).clip(0)


def roughness(mass: Array, beside: Sequence[Array], balance: Array) -> Array:
    """The share of a cell that could be misplaced if its rows are taken to be spread evenly.

    That is what a smooth density through its neighbours does not account for, plus the eighth of
    that density's rise which falls to one side of the middle. A cell of k equal lumps is also
    uneven by about 1 / √k, which is the size of its balance.
    """
    xp, (below, beyond) = namespace(mass), beside
    uneven = xp.abs(mass - below**0.5 * beyond**0.5) + xp.abs(beyond - below) / 8
    return xp.maximum(ratio(uneven.clip(0, mass), mass), xp.abs(balance))


def best_fit(mass: Array, room: Array, *, is_last: bool) -> tuple[Array, Array, Array]:
    """The lowest and highest of the children that hold `mass` with least to spare, and that misfit.

    It is 0 for a perfect fit, and infinite if no child has room. The last digit has one table only,
    where a slot is often shared. So there, all imperfect fits count as equal.
    """
    xp = namespace(mass)
    spare, fits = ratio(xp.abs(room - mass), xp.maximum(room, mass)), room >= NEARLY * mass
    # A class that the cell lacks counts for so little that it only breaks ties between children.
    misfit = both(xp.where(mass > 0, spare, _ROUNDING * spare))
    misfit = (misfit > 4 * _ROUNDING).astype(np.float32) if is_last else misfit
    misfit = xp.where(fits[:1] & fits[1:], misfit, np.inf)
    least = misfit.min(-1, keepdims=True)
    return first_true(misfit == least)[..., None], last_true(misfit == least)[..., None], least


def made_up(mass: Array, likely: Array, ceiling: Array) -> Array:
    """Adds what `likely` lacks of `mass`, in proportion to the room left under each ceiling."""
    lacking, room = (mass - _total(likely)).clip(0), ceiling - likely
    return likely + room * ratio(lacking, _total(room)).clip(max=1)


def estimated(mass: Array, heights: Array, totals: Array) -> tuple[Array, Array]:
    """Shares `mass` as `heights` stand above a flat background, and says if that was possible."""
    # A child under twice the background is dropped as noise, if the rest can hold the mass.
    xp, (pooled, own) = namespace(mass), (both(ratio(x, totals)) for x in (heights, mass))
    clear = xp.where(pooled * _WITH_SLACK > 2 * _background(pooled, own), heights, 0)
    heights = xp.where(_total(clear) >= NEARLY * mass, clear, heights)
    shape = above_background(heights, mass)
    is_possible = (_total(shape) > 0) | (mass == 0)
    return mass * ratio(shape, _total(shape)), is_possible[:1] & is_possible[1:]


def is_sharper(mass: Array, ceiling: Array, rough: Array, totals: Array) -> Array:
    """Whether other rows fill less of the ceilings than an even spread could misplace."""
    own, seen = mass * _WITH_SLACK, _total(ceiling)
    gain = both(ratio(own - (1 - rough) * seen, totals))
    # Classes count by the slots that they occupy, so that a few positives cannot decide alone.
    occupied = _total(namespace(mass).sign(ceiling))
    return (gain >= 0) & (both(occupied * ratio(own, seen)) >= _VISIBLE * both(occupied))


def above_background(heights: Array, mass: Array) -> Array:
    """What is left of `heights` when a flat background is taken off, so as to leave `mass`."""
    return (heights - _background(heights, mass)).clip(0)


def _background(heights: Array, mass: Array) -> Array:
    """The level that leaves `mass` above it, by Michelot's (1986) projection on a simplex.

    Each round drops the children that lie under the level. A third changes no measured error.
    """
    level = namespace(mass).zeros_like(mass)
    for _ in range(2):
        over = (heights - level).clip(0)
        level = (level + ratio(_total(over) - mass, _total(namespace(over).sign(over)))).clip(0)
    return level


def adds_up(mass: Array, ceiling: Array) -> Array:
    """Whether the ceilings add up to the cell, so that each child must fill its own."""
    is_close = namespace(mass).abs(_total(ceiling) - mass) <= (_ROUNDING * mass).clip(max=0.5)
    return is_close[:1] & is_close[1:]


def packed(mass: Array, ceiling: Array, *, best: bool) -> Array:
    """One class in the lowest children that can hold it, and the other class in the highest.

    The cell's mass may itself be packed, and not all fit. The last child to fill takes the rest.
    """
    xp, child = namespace(mass), np.arange(ceiling.shape[-1])
    goes_low = np.array([best, not best]).reshape(2, 1, 1, 1)
    left = (mass - xp.where(goes_low, sum_before(ceiling), sum_after(ceiling))).clip(0)
    return xp.where(child == np.where(goes_low, child[-1], 0), left, xp.minimum(left, ceiling))


def balance_without_signs(mass: Array, parent_mass: Array, parent_balance: Array) -> Array:
    """A leaf's balance. It is a tie as far as it has no neighbours, and its parent has one sign."""
    xp, (below, beyond) = namespace(mass), neighbours(mass)
    alone = ratio((mass - below - beyond).clip(0), mass)
    most = (ratio(parent_mass * (1 + one_sign(parent_mass, parent_balance)), mass) - 1).clip(0)
    return xp.where((mass[:1] > 0) & (mass[1:] > 0), xp.minimum(alone, most), alone)


def both(values: Array) -> Array:
    return values[:1] + values[1:]


def _total(values: Array) -> Array:
    return values.sum(-1, keepdims=True)
