"""How far a result of the default grid could be off, and the warning when that is too far.

A margin has two parts. Where many rows crowd into a cell, its error can have the same sign in
every cell and label, so those errors add up. Where a few rows share a cell by chance, the errors
are independent, and their squares add up. Functions here give None for a tally with no estimate.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxauc._src.inputs.explanations import CrowdingWarning, warn
from jaxauc._src.numerics.backends import Array, ratio
from jaxauc._src.numerics.indexing import take
from jaxauc._src.readers import doubt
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
    if (doubts := doubt.of_tally(tally)) is None:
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
    if (doubts := doubt.of_tally(tally)) is None:
        return None
    pairs = zip(doubts.inside, doubts.at_edge, strict=True)
    return _of_rates(
        source, tally, [np.where(is_inside, *(take(x, index) for x in pair)) for pair in pairs]
    )


def at_limits(source: Source, tally: Tally, index: Array) -> Margin | None:
    """The margin of one rate where the other reaches a limit, at a row of the cells `index`."""
    if (doubts := doubt.of_tally(tally)) is None:
        return None
    # The estimate already has half of the rows in doubt above that row, so it is off by half.
    return _of_rates(source, tally, [take(x, index) / 2 for x in doubts.at_row])


def at_budgets(source: Source, tally: Tally, index: Array, predicted: Array) -> Margin | None:
    """The margin of the precision of the `predicted` rows that lie above the cells `index`.

    Those rows can be so few that a mass which moves no rate decides their precision.
    """
    if (doubts := doubt.of_tally(tally)) is None:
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
