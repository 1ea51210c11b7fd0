"""The rule for `CrowdingWarning`, which says that a result of the default grid could be wrong.

The counts do not give the order of the rows inside a cell, but they allow a best order (positives
on top) and a worst one. The rule is to run the reader on both, and to warn if either result is more
than `TOLERANCE` from the reported one. That larger distance is called the label's margin.

All of this runs on the host, in NumPy, because nothing can warn under `jit`.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs.explanations import CrowdingWarning, name_labels, warn
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array
from jaxauc._src.numerics.floats import from_ordinal, ordinal
from jaxauc._src.numerics.indexing import in_rows
from jaxauc._src.numerics.scans import starts_of_runs
from jaxauc._src.state.auc import Counts
from jaxauc._src.tally import Split, Tally

TOLERANCE = 0.01
# The errors of many labels mostly cancel in their mean, unless they share a direction. A plain mean
# of the margins above this is taken to show that they do. It is 0.01 to 0.05 for labels with ten
# positives each, whose mean is good, and 0.15 or more where saturated scores bias every label.
_MOST_MEAN_MARGIN = 0.05
# A bin counts as one tie only if it has this many rows. Eight different scores all have the same
# hash bit once in 128 times, and two do half of the time.
_LEAST_TIED_ROWS = 8
# It must also lie in one cell of the estimate, apart from this share, which allows for rounding.
_MOST_STRAYS = 1e-3
# This many bins are checked together: enough to spread Python's overhead, in a few megabytes.
_BINS_AT_ONCE = 2**17


class Doubt(NamedTuple):
    """What a `CrowdingWarning` says.

    Attributes:
      margin: The most that any returned figure could be off.
      labels: For each label of each slice, whether it is one of those concerned.
    """

    margin: float
    labels: np.ndarray


_GATHERED = contextvars.ContextVar[list[Doubt] | None]("gathered", default=None)


def warn_of(doubt: Doubt | None, task: Task, where: str = "") -> None:
    """Warns if there is doubt. `where` names the labels, if `task` cannot."""
    if doubt is None or not doubt.labels.any():
        return
    if (doubts := _GATHERED.get()) is not None:
        doubts.append(doubt)
        return
    warn(
        "Scores crowd too closely for the grid to order them"
        f"{where or name_labels(task, doubt.labels)}, so this result could be off by "
        f"{min(doubt.margin, 1):.2g}. For the exact value use `exact`, or `init(capacity=...)`. Or "
        "spread the scores: pass logits for probabilities, subtract their centre, or with many "
        "labels ask for `resolution='high'`.",
        CrowdingWarning,
    )


@contextlib.contextmanager
def gathered() -> Iterator[list[Doubt]]:
    """Gives a list that gains this thread's doubts in place of their warnings."""
    doubts: list[Doubt] = []
    token = _GATHERED.set(doubts)
    try:
        yield doubts
    finally:
        _GATHERED.reset(token)


def find_doubt(
    counts: Counts,
    reported: Any,
    ties: np.ndarray,
    read: Callable[[Exact, np.ndarray], Any],
    average: Callable[..., Any],
) -> Doubt:
    """Applies the rule, first to the bins alone, which is quick and settles most labels.

    Args:
      counts: The state that was read.
      reported: A tree of the figures that it gave, each with the labels first.
      ties: What `tied_scores` gave for each label.
      read: Gives those figures for another order of the rows, and the numbers of its labels.
      average: Combines a margin for each label as the reader combines its values, and gives each
        label the margin of the result that it is part of. With `are_errors=True`, it combines them
        as independent errors.
    """
    grid: Any = counts.spec.grid

    def margins_of(labels: np.ndarray, *, divide: bool) -> np.ndarray:
        row_weights = [x[labels, 0] for x in all_row_weights]
        if divide:
            chosen = jax.tree.map(lambda limb: limb[labels], counts)
            cells_of = functools.partial(_cells_of, ties=ties[labels], edges=grid.key.edges)
            cells = [chosen.read(split, cells_of) for split in (Split.BEST, Split.WORST)]
        else:
            cells = [_bins_of(counts, labels, ties[labels])] * 2
        margins = np.zeros(len(labels))
        for each, is_best in zip(cells, (True, False), strict=True):
            order = _extreme_order(each, row_weights, is_best)
            found = jax.tree.leaves(read(order, labels))
            for ours, theirs in zip(jax.tree.leaves(reported), found, strict=True):
                margins = np.maximum(margins, _distance(ours[labels], theirs))
        return margins

    def margin_of_results() -> np.ndarray:
        independent, plain = average(margins, are_errors=True), average(margins)
        return np.where(plain > _MOST_MEAN_MARGIN, plain, independent)

    all_row_weights = counts.row_weights()
    margins, is_open = np.zeros(len(ties)), np.ones(len(ties), bool)
    for divide in False, True:
        cells_each = counts.spec.layout.width if divide else grid.key.num_bins
        labels, step = np.flatnonzero(is_open), max(_BINS_AT_ONCE // cells_each, 1)
        for start in range(0, len(labels), step):
            block = labels[start : start + step]
            margins[block] = margins_of(block, divide=divide)
        is_open = (margins > TOLERANCE) & (margin_of_results() > TOLERANCE)
    return Doubt(margin_of_results().max(where=is_open, initial=0), is_open)


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The largest gap between each label's figures. A NaN on one side only counts as 1."""
    gaps = np.where(np.isnan(a) != np.isnan(b), 1, np.nan_to_num(abs(a - b)))
    return gaps.reshape(len(gaps), -1).max(1, initial=0)


def tied_scores(counts: Counts, estimate: Tally) -> np.ndarray:
    """For each label and bin, the score that all its rows seem to share, or else NaN.

    Without this, a heavy tie would look as doubtful as a crowd of different scores. Where the
    estimate gives a tie a range, this is the top of it, so that it reaches any threshold there.
    """
    grid: Any = counts.spec.grid
    edges, table = grid.key.edges, counts.table(0).swapaxes(0, 1)
    ties = np.full((table.shape[1], grid.key.num_bins), np.nan, np.float32)
    mass = estimate.positives + estimate.negatives
    least = _LEAST_TIED_ROWS * np.maximum(*counts.row_weights())
    label, cell = np.nonzero((mass >= least) & (mass > 0))
    low, high = (ordinal(end[label, cell]) for end in (estimate.lowest, estimate.highest))
    number = np.searchsorted(edges, low, "right") - 1
    is_divided = np.zeros(ties.shape, bool)
    is_divided[label, number] = high - low < np.diff(edges)[number] - 1
    in_bin = np.add(*grid.by_hash_bit(table.sum(0)))[label, number]
    is_tie = grid.may_be_ties(table, is_divided)[label, number]
    is_tie &= mass[label, cell] >= (1 - _MOST_STRAYS) * in_bin
    ties[label[is_tie], number[is_tie]] = from_ordinal(high[is_tie])
    return ties


class _Cells(NamedTuple):
    """The cells that hold rows, in flat arrays: label by label, and from the top score down."""

    label: Array
    lowest: Array
    highest: Array
    positives: Array
    negatives: Array


def _bins_of(counts: Counts, labels: np.ndarray, ties: np.ndarray) -> _Cells:
    """The bins of these labels, with each tie narrowed to its score."""
    grid: Any = counts.spec.grid
    front, back = (counts.spec.layout.tables(limb)[0][labels] for limb in counts.store)
    negatives, positives = np.add(*grid.by_hash_bit(front + back)).swapaxes(0, 1)
    label, from_top = np.nonzero((positives + negatives > 0)[:, ::-1])
    number = grid.key.num_bins - 1 - from_top
    ends = from_ordinal(grid.key.edges[number]), from_ordinal(grid.key.edges[number + 1] - 1)
    tie = ties[label, number]
    lowest, highest = (np.where(np.isnan(tie), end, tie) for end in ends)
    return _Cells(label, lowest, highest, positives[label, number], negatives[label, number])


def _cells_of(tally: Tally, ties: np.ndarray, edges: np.ndarray) -> _Cells:
    """The cells of a divided tally, with those of a bin that is a tie joined at its score."""
    used = np.nonzero(tally.positives + tally.negatives > 0)
    order = np.lexsort((-tally.lowest[used], used[0]))
    label, cell = used[0][order], used[1][order]
    tie = ties[label, np.searchsorted(edges, ordinal(tally.lowest[label, cell]), "right") - 1]
    lowest, highest = (
        np.where(np.isnan(tie), end[label, cell], tie) for end in (tally.lowest, tally.highest)
    )
    starts = np.flatnonzero(starts_of_runs(label, lowest))
    masses = (np.add.reduceat(x[label, cell], starts) for x in (tally.positives, tally.negatives))
    return _Cells(label[starts], lowest[starts], highest[starts], *masses)


def _extreme_order(cells: _Cells, row_weights: list[Array], is_best: bool) -> Exact:
    """The exact result of rows with one class at the top of each cell, and the other at its bottom.

    An exact result treats each of its entries as a tie, which no threshold can cut. So the rows of
    one class in a cell are written as several pieces, whose float64 scores differ by too little to
    pass another float32. A piece is at least one row, and otherwise too small to move a rate, or
    the precision of the rows down to it, by more than half of `TOLERANCE`.
    """
    num_labels, is_tie = len(row_weights[0]), cells.lowest == cells.highest
    first_cell = np.searchsorted(cells.label, np.arange(num_labels))[cells.label]
    # Axis 1 of these has the top and then the bottom of each cell. A tie is one piece, at the top.
    masses = np.zeros((2, len(is_tie), 2))
    pieces = np.zeros((len(is_tie), 2), int)
    for side, mass in enumerate([cells.positives, cells.negatives]):
        running = np.cumsum(mass, dtype=float)
        reached = np.maximum(running - (running - mass)[first_cell], mass)
        size = np.maximum(row_weights[side][cells.label], TOLERANCE / 2 * reached)
        number = np.where(is_tie | (mass == 0), 0, np.maximum(mass / size, 1)).astype(int)
        end = side if is_best else 1 - side
        pieces[:, end] = number
        masses[side, :, end] = mass / np.maximum(number, 1)
        masses[side, is_tie, 0] = mass[is_tie]
    pieces[is_tie, 0] = 1

    part = np.repeat(np.arange(pieces.size), pieces.ravel())
    pieces_below = pieces.cumsum()[part] - 1 - np.arange(len(part))
    scores = np.stack([cells.highest, cells.lowest], 1, dtype=float).take(part)
    # `spacing` is NaN at an infinity, whose pieces then stay tied.
    scores += np.nan_to_num(np.spacing(abs(scores))) * pieces_below
    lengths = np.bincount(cells.label, pieces.sum(1), num_labels).astype(int)

    def by_label(values: Array, first: float, fill: float) -> Array:
        return np.hstack([np.full((num_labels, 1), first), in_rows(values, lengths, fill)])

    p, n = (by_label(mass.take(part), 0, 0) for mass in masses)
    no_faults = np.zeros((num_labels, 0))
    return Exact(
        by_label(scores, np.inf, -np.inf), p, n, None, None, no_faults, Task("labels", num_labels)
    )
