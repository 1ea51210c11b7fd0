"""Reads a default grid: divides the bins that matter most into parts, and those into leaves.

The shapes are those of `cells`.
"""

import abc
import dataclasses
import operator
from typing import ClassVar

import jax
import numpy as np

from jaxauc._src.grids import shares
from jaxauc._src.grids.cells import Cells, Digit, slot_numbers, slots
from jaxauc._src.grids.grid import Grid
from jaxauc._src.grids.key import INFINITY, MonotoneKey
from jaxauc._src.numerics.backends import Array, namespace, opaque, ratio
from jaxauc._src.numerics.floats import from_ordinal
from jaxauc._src.numerics.indexing import look_up, put, sum_at, top_indices
from jaxauc._src.tally import Split, Tally

# A label is not divided if no bin holds more than this share of a class. No rate could then be off
# by more than that, which is half of what a reader warns of.
_LIGHT = 0.005


class DividedGrid(Grid):
    """A grid whose further tables say where the rows lie inside its bins.

    Tables have the shape `(2, labels, slots)`, with the negatives first. Table 0 counts the bins.
    """

    key: MonotoneKey
    needs_unit_interval: ClassVar[bool] = False

    @abc.abstractmethod
    def by_hash_bit(self, table: Array) -> tuple[Array, Array]:
        """From table 0, the mass in each bin of the rows with a hash bit of 0, and of 1."""

    @abc.abstractmethod
    def digits(self, tables: list[Array]) -> list[Digit]:
        """The digits of the key by which a bin is divided, and then its parts."""

    def may_be_ties(self, table: Array, is_divided: Array) -> Array:
        """Whether all the rows of each bin could have one score, as `(labels, bins)`."""
        zeros, ones = self.by_hash_bit(table)
        return ~(zeros.any(0) & ones.any(0))

    def needs_division(self, table: Array) -> Array:
        """Whether any bin of each label is heavy enough for its inner order to matter."""
        mass = operator.add(*self.by_hash_bit(table))
        return (mass.max(-1) > _LIGHT * mass.sum(-1)).any(0)

    def tally(self, tables: list[Array], split: Split, *, divide: bool = True) -> Tally:
        """The tally of the bins and, with `divide`, of the children of those that matter most."""
        (zeros, ones), digits, edges = (
            self.by_hash_bit(tables[0]),
            self.digits(tables),
            self.key.edges,
        )
        xp, mass = namespace(zeros), zeros + ones
        totals = mass.sum(-1, keepdims=True)
        geometry = np.arange(len(edges) - 1, dtype=np.int32), edges[:-1], np.diff(edges)
        geometry = jax.tree.map(
            lambda x: xp.broadcast_to(x, mass[:1].shape), opaque(geometry, mass)
        )
        cells = Cells.of(geometry, mass, ratio(zeros - ones, mass), totals)
        if divide:
            levels, is_wanted = [], self.needs_division(tables[0])[None, :, None]
            for digit in digits:
                whole, cells = _divide(cells, digit, totals, is_wanted, split)
                levels.append(whole)
            cells = jax.tree.map(lambda *fields: xp.concatenate(fields, -1), *levels, cells)

        lowest = xp.where(cells.size > 0, cells.lowest, -INFINITY)[0]
        counted = Tally(
            positives=cells.mass[1],
            negatives=cells.mass[0],
            lowest=from_ordinal(lowest),
            highest=from_ordinal(lowest + (cells.size[0] - 1).clip(0)),
            above=(cells.above[1], cells.above[0]),
        )
        if split is not Split.ESTIMATE:
            return dataclasses.replace(
                counted, lean=split.lean * (cells.size[0] != 1).astype(np.float32)
            )
        balances = cells.balance[1], cells.balance[0]
        return dataclasses.replace(counted, balances=balances, lean=cells.lean[0], digits=digits)


def _most_at_stake(cells: Cells, totals: Array, number: int) -> Array:
    """The indices of the cells whose inner order matters most. A single float has none.

    The terms are what that order can add to the ROC AUC, to the average precision, and to the
    square of a rate. Rates are read to one digit less than areas, so their squares count 1 / 100.
    """
    (n, p), reached = ratio(cells.mass, totals), cells.above + cells.mass
    stake = p * n + p * ratio(cells.mass[0], reached[0] + reached[1]) + (p**2 + n**2) / 100
    return top_indices(namespace(stake).where(cells.size[0] > 1, stake, 0), number)


def _divide(
    cells: Cells, digit: Digit, totals: Array, is_wanted: Array, split: Split
) -> tuple[Cells, Cells]:
    """The cells, with those that were divided now empty, and the children of the chosen cells."""
    xp, chosen = namespace(totals), _most_at_stake(cells, totals, digit.divided)[..., None]
    parent = jax.tree.map(lambda x: look_up(x, chosen), cells)
    totals, (prefix, lowest, size) = totals[..., None], digit.children(parent.prefix)
    ceiling = xp.where(size > 0, xp.minimum(slots(digit.table, prefix), parent.mass), 0)
    if digit.by_sign:
        plus, minus = (
            xp.minimum(slots(table, prefix), parent.mass * (1 + sign * parent.balance) / 2)
            for table, sign in zip(digit.by_sign, (1, -1), strict=True)
        )
        ceiling = xp.minimum(ceiling, plus + minus)

    is_tie = parent.size == 1
    if split is Split.ESTIMATE:
        beside = [
            look_up(cells.mass, (chosen + i).clip(0, cells.size.shape[-1] - 1)) for i in (-1, 1)
        ]
        rough = shares.roughness(parent.mass, beside, parent.balance)
        mass, is_shared, is_tie = _estimate(parent, digit, prefix, size, ceiling, totals)
        is_divided = is_shared & (is_tie | shares.is_sharper(parent.mass, ceiling, rough, totals))
    elif split is Split.CERTAIN:
        mass, is_divided = ceiling, shares.adds_up(parent.mass, ceiling)
    else:
        mass, is_divided = shares.packed(parent.mass, ceiling, best=split is Split.BEST), ~is_tie
    is_divided &= is_wanted[..., None] & (parent.size > 1) & (shares.both(parent.mass) > 0)
    mass, size = xp.where(is_divided, mass, 0), xp.where(is_divided, size, 0)

    if digit.by_sign:
        balance = ratio(plus - minus, xp.maximum(mass, xp.abs(plus - minus)))
    else:
        balance = shares.balance_without_signs(mass, parent.mass, parent.balance)
    children = Cells.of((prefix, lowest, size), mass, xp.where(size == 1, 1, balance), totals)
    children = children._replace(above=children.above + parent.above)
    children = jax.tree.map(lambda x: x.reshape(*x.shape[:2], -1), children)
    is_gone = put(xp.zeros_like(cells.size, bool), chosen[None, ..., 0], is_divided[..., 0])
    mass, size = (xp.where(is_gone, 0, x) for x in (cells.mass, cells.size))
    return cells._replace(mass=mass, size=size), children


def _estimate(
    parent: Cells, digit: Digit, prefix: Array, size: Array, ceiling: Array, totals: Array
) -> tuple[Array, Array, Array]:
    """The children's masses, whether all was shared out, and whether the cell is a tie."""
    xp, likely = namespace(ceiling), ceiling
    room = xp.where(size > 0, digit.room_for_a_tie(prefix, parent.balance), 0)
    child, highest_child, misfit = shares.best_fit(parent.mass, room, is_last=not digit.later_bits)
    has_one_sign = shares.one_sign(parent.mass, parent.balance) >= shares.NEARLY
    is_tie = has_one_sign & (misfit < digit.worst_fit)
    spike = xp.where(prefix == prefix[..., :1] + child, parent.mass, 0)
    if digit.by_sign:
        claims = xp.where(is_tie, spike, shares.above_background(ceiling, parent.mass))
        likely = _less_other_claims(claims, digit, prefix).clip(0, ceiling)
        likely = shares.made_up(parent.mass, likely, ceiling)
    mass, is_shared = shares.estimated(parent.mass, likely, totals)
    # A tie that fits in several places stays whole, as a threshold above it would lose all of it.
    return (
        xp.where(is_tie, spike, mass),
        xp.where(is_tie, child == highest_child, is_shared),
        is_tie,
    )


def _less_other_claims(claims: Array, digit: Digit, prefix: Array) -> Array:
    """What is left of each child's slots once the other chosen cells' likely masses are taken off.

    Cells that share slots in one table seldom do in the other, so those `claims` are fairly good.
    They are more often too high than too low, so the table that leaves more decides.
    """
    left = (
        slots(table - sum_at(claims, slot_numbers(table, prefix), table.shape[-1]), prefix)
        for table in (digit.table, digit.by_sign[0] + digit.by_sign[1])
    )
    return claims + namespace(claims).maximum(*left)
