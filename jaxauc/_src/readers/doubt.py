"""How much mass the division of a default grid could have misplaced. Only warnings use it.

A cell that was not divided is in doubt as far as it is rough (see `shares.roughness`), unless it is
a tie. A divided cell passes to its children the share of its mass that the division could have
given to the wrong child. It all runs on the host, on arrays shaped as in `grids.cells`.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxauc._src.grids import shares
from jaxauc._src.grids.cells import Cells, Digit, Step
from jaxauc._src.numerics.backends import Array, ratio
from jaxauc._src.numerics.indexing import look_up, put
from jaxauc._src.tally import Tally


class Doubt(NamedTuple):
    """How much mass could lie on the other side of where a tally has it, for each cell.

    Attributes:
      at_edge: The positives and the negatives that could cross the cell's lower edge.
      inside: The masses that could cross a threshold within the cell.
      at_row: The masses that could pass a row of the cell.
      bins: The bin that the cell lies in. The cells of one bin can be off together.
    """

    at_edge: Any
    inside: Any
    at_row: Any
    bins: Any


def of_tally(tally: Tally) -> Doubt | None:
    """The doubt of each cell, or None if the tally kept no record of a division."""
    if tally.division is None:
        return None
    cells, steps = tally.division
    found, bins, may_tie = [], cells.prefix, _share_of_ties(cells)
    inherited: Any = np.zeros((2, *cells.mass.shape), np.float32)
    width = cells.mass.shape[-1]
    for step, digit in zip(steps, tally.digits, strict=False):
        # For a cell that was chosen for division, the tables have shown whether it is a tie.
        misplaced, may_tie = _misplaced(step, digit), np.broadcast_to(may_tie, cells.size.shape)
        may_tie = put(may_tie, step.chosen, step.is_tie * (1 - misplaced.max(0)))
        found.append((inherited[0], inherited + _own(cells, width, may_tie), bins))
        mass, bins = (look_up(x, step.chosen[0]) for x in (cells.mass, bins))
        inherited = np.take_along_axis(inherited, step.chosen[None], -1)
        inherited += _masses(misplaced, mass)
        cells, width = step.children, 2**digit.bits
        inherited, mass, bins = (x.repeat(width, -1) for x in (inherited, mass, bins))
        may_tie = np.ones_like(mass[:1])
        if not digit.by_sign:
            # A leaf has no signs. Its parent's show a tie only as far as the leaf fills the parent.
            may_tie = np.where(mass > 0, ratio(cells.mass, mass), 1).min(0, keepdims=True) ** 2
    found.append((inherited[0], inherited + _own(cells, width, may_tie), bins))
    unused = tally.positives.shape[1] - sum(bins.shape[-1] for *_, bins in found)
    at_edge, (inside, at_row), (bins,) = (
        np.concatenate([*levels, np.zeros((*levels[0].shape[:-1], unused), levels[0].dtype)], -1)
        for levels in zip(*found, strict=True)
    )
    # Misplaced rows are as likely to have gone up as down, so half of them cross a given place.
    return Doubt(at_edge[::-1] / 2, (inside - at_edge / 2)[::-1], at_row[::-1], bins)


def _own(cells: Cells, width: int, may_tie: Array) -> Array:
    """The doubt that each cell has from its own roughness. Cells adjoin in runs of `width`."""
    runs = np.pad(cells.mass.reshape(-1, width), [(0, 0), (1, 1)], "reflect")
    beside = [x.reshape(cells.mass.shape) for x in (runs[:, :-2], runs[:, 2:])]
    rough = shares.roughness(cells.mass, beside, cells.balance)
    tied = may_tie * shares.one_sign(cells.mass, cells.balance) ** 2
    return _masses(rough * (1 - tied) * (cells.size > 1), cells.mass)


def _share_of_ties(bins: Cells) -> Any:
    """The share of the bins with both classes in which those classes tie.

    Two distinct scores have the same sign half of the time, so one bin's signs prove little.
    """
    is_mixed = (bins.mass.min(0, keepdims=True) > 0).astype(np.float32)
    products = bins.balance[:1] * bins.balance[1:] * is_mixed
    return ratio(products.sum(-1, keepdims=True), is_mixed.sum(-1, keepdims=True)).clip(0)


def _misplaced(step: Step, digit: Digit) -> Array:
    """The share of each divided cell that could lie in other children than it was given to."""
    width, table = 2**digit.bits, digit.table
    mass, balance = (look_up(x, step.chosen[0]) for x in (step.cells.mass, step.cells.balance))
    stretches = table[..., : table.shape[-1] // width * width].reshape(*table.shape[:2], -1, width)
    # A flat background was taken off. It is in every stretch of the table, and in the typical
    # ceiling: the median slot, or the lower quartile where a ceiling is the lesser of two slots.
    typical = np.quantile(table, 0.25 if digit.by_sign else 0.5, -1)
    level = np.minimum(typical, stretches.mean(-1).min(-1))[..., None]
    flat = level * np.sign(step.ceiling).sum(-1)
    # A background that is heavier than the cell hides it, however flat.
    surplus = step.ceiling.sum(-1) - mass - np.minimum(flat, mass)
    # A tie is misplaced with the chance that another child has room for it by coincidence.
    room = digit.room_for_a_tie(
        step.children.prefix.reshape(1, len(mass[0]), -1, width), balance[..., None]
    )
    others = (room >= shares.NEARLY * mass[..., None]).sum(-1, dtype=np.float32) - 1
    return np.where(step.is_tie, others / width * (mass > 0), ratio(surplus.clip(0, mass), mass))


def _masses(share: Array, mass: Array) -> Array:
    """Turns each class's share in doubt into the masses of `Doubt.inside` and `Doubt.at_row`.

    A row that is out of place could pass any row of the other class, so both classes take the
    larger share for the second.
    """
    share = share * (mass > 0)
    return np.stack([share * mass, share.max(0) * mass])
