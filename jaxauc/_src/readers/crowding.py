"""How far a result of the default grid could be off, and the warning when that is too far.

A margin has two parts. Where many rows crowd into a cell, its error can have the same sign in
every cell and label, so those errors add up. Where a few rows share a cell by chance, the errors
are independent, and their squares add up. Functions here give None for a tally with no estimate.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxauc._src.grids import shares
from jaxauc._src.grids.cells import Cells, Digit, Step
from jaxauc._src.inputs.explanations import CrowdingWarning, warn
from jaxauc._src.numerics.backends import Array, ratio
from jaxauc._src.numerics.indexing import look_up, put, take
from jaxauc._src.readers.points import precision
from jaxauc._src.tally import Source, Tally

_TOLERATED = 0.01


class Margin(NamedTuple):
    """For each label, how far crowding could move a result, and how far chance could."""

    crowding: Array
    chance: Array


class Estimated(NamedTuple):
    """What a reader gives to the wrapper: its result, and how far off that could be, if at all."""

    result: Any
    margin: Margin | None


def of_pairs(
    source: Source, tally: Tally, max_fpr: Array | float = 1.0, scale: Array | float = 1.0
) -> Margin | None:
    """The margin of the area under the ROC curve up to `max_fpr`, divided by `scale`."""

    def effect(in_doubt: Array) -> Array:
        first = tally.negatives_above - (in_doubt - tally.negatives).clip(0)
        room = (max_fpr - ratio(first, tally.totals[1])).clip(0)
        return np.minimum(ratio(in_doubt, tally.totals[1]), room) / scale

    return _over_positives(source, tally, effect)


def of_precision(source: Source, tally: Tally) -> Margin | None:
    """The margin of a mean of precisions: each positive could pass the negatives in doubt."""

    def effect(in_doubt: Array) -> Array:
        tp = tally.positives_above + tally.positives * (1 + tally.balances[0] ** 2) / 2
        # Negatives in doubt that are not the cell's own may have been wrongly put above it.
        spare = tally.negatives - in_doubt
        fewest = tally.negatives_above + np.minimum(spare, spare / 2)
        # Near the top of the ranking, half of them may instead have been wrongly put below it.
        most = np.maximum(fewest + in_doubt, in_doubt / 2)
        return precision(tp, fewest.clip(0)) - precision(tp, most)

    return _over_positives(source, tally, effect)


def _over_positives(
    source: Source, tally: Tally, effect: Callable[[Array], Array]
) -> Margin | None:
    """The margin of a figure that is a mean over the positives.

    `effect` says how far one positive's value could be off, given the mass of negatives in doubt.
    """
    if (doubts := _doubt_of(tally)) is None:
        return None
    in_doubt = doubts.at_row[1]
    crowded = np.zeros_like(in_doubt)
    for mass, loose, row in zip(
        (tally.positives, tally.negatives),
        doubts.inside,
        source.row_weights(),
        strict=True,
    ):
        # Chance accounts for three standard deviations of a cell's mass.
        mass = np.maximum(mass, loose)
        crowded = np.maximum(crowded, ratio((loose - 3 * mass**0.5 * row**0.5).clip(0), mass))
    share = ratio(tally.positives, tally.totals[0])
    whole = share * effect(in_doubt)
    crowding = share * effect(np.minimum(crowded * np.maximum(tally.negatives, in_doubt), in_doubt))
    by_bin = map(np.bincount, doubts.bins, whole - crowding)
    # With many rows the estimate is midway between the extremes. With a few it can be at either.
    return Margin(crowding.sum(1) / 2, np.array([np.linalg.norm(x) for x in by_bin]))


def at_thresholds(source: Source, tally: Tally, index: Array, is_inside: Array) -> Margin | None:
    """The margin of the rates at thresholds that lie inside the cells `index`, or at their edge."""
    if (doubts := _doubt_of(tally)) is None:
        return None
    pairs = zip(doubts.inside, doubts.at_edge, strict=True)
    return _of_rates(
        source, tally, [np.where(is_inside, *(take(x, index) for x in pair)) for pair in pairs]
    )


def at_limits(source: Source, tally: Tally, index: Array) -> Margin | None:
    """The margin of one rate where the other reaches a limit, at a row of the cells `index`."""
    if (doubts := _doubt_of(tally)) is None:
        return None
    # The estimate already has half of the rows in doubt above that row, so it is off by half.
    return _of_rates(source, tally, [take(x, index) / 2 for x in doubts.at_row])


def at_budgets(source: Source, tally: Tally, index: Array, predicted: Array) -> Margin | None:
    """The margin of the precision of the `predicted` rows that lie above the cells `index`.

    Those rows can be so few that a mass which moves no rate decides their precision.
    """
    if (doubts := _doubt_of(tally)) is None:
        return None
    by_class = zip(doubts.at_edge, source.row_weights(), strict=True)
    strays = np.sum([take(mass * (mass > 2 * row), index) for mass, row in by_class], 0)
    worst = np.where(predicted > 0, ratio(strays, predicted), 0).max(1)
    return Margin(worst, 0 * worst)


def _of_rates(source: Source, tally: Tally, masses: list[Array]) -> Margin:
    """The largest share of a class that is in doubt, where that is more than two rows."""
    by_class = zip(masses, tally.totals, source.row_weights(), strict=True)
    worst = np.max(
        [ratio(m, total) * (m > 2 * row) for m, total, row in by_class], (0, 2), initial=0
    )
    return Margin(worst, 0 * worst)


def warn_if_open(margin: Margin | None) -> None:
    """Issues a `CrowdingWarning` if any result could be off by more than is tolerated."""
    if margin is not None and (most := np.nan_to_num(np.add(*margin)).max()) > _TOLERATED:
        warn(
            "Scores crowd too closely for the grid to order them, so this result could be off by "
            f"{min(most, 1):.2g}. For the exact value use `exact`, or `init(capacity=...)`. Or "
            "spread the scores: pass logits for probabilities, subtract their centre, or with many "
            "labels ask for `resolution='high'`.",
            CrowdingWarning,
        )


class _Doubt(NamedTuple):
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


def _doubt_of(tally: Tally) -> _Doubt | None:
    """How much mass the division could have misplaced, or None if the tally has no record of one.

    A cell that was not divided is in doubt as far as it is rough (see `shares.roughness`), unless
    it is a tie. A divided cell passes to its children the share of its mass that could have gone to
    the wrong child. This runs on the host, on arrays that are shaped as in `grids.cells`.
    """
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
    return _Doubt(at_edge[::-1] / 2, (inside - at_edge / 2)[::-1], at_row[::-1], bins)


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
    """Turns each class's share in doubt into the masses of `_Doubt.inside` and `_Doubt.at_row`.

    A row that is out of place could pass any row of the other class, so both classes take the
    larger share for the second.
    """
    share = share * (mass > 0)
    return np.stack([share * mass, share.max(0) * mass])
