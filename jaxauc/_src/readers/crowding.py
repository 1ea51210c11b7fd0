"""The rule for `CrowdingWarning`, which says that a result of the default grid could be wrong.

The counts do not give the order of the rows inside a cell, but they allow a best order (positives
on top) and a worst one. The rule is to run the reader on both, and to warn if either result is more
than `TOLERANCE` from the reported one. That larger distance is called the label's margin. For
a mean over labels, the margins are combined as independent errors. docs/grid.md explains the terms.

All of this runs on the host, in NumPy, because nothing can warn under `jit`.
"""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs.explanations import CrowdingWarning, name_labels, warn
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array, from_ordinal, ordinal
from jaxauc._src.numerics.indexing import in_rows, pad, starts_of_runs
from jaxauc._src.state.kinds import Counts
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
# This many cells are checked together: enough to spread Python's overhead, in a few megabytes.
_CELLS_AT_ONCE = 2**17
_LARGEST = np.finfo(np.float32).max


class Doubt(NamedTuple):
    """What a `CrowdingWarning` says.

    Attributes:
      margin: The largest margin of any returned figure.
      labels: For each label of each slice, whether it is one of those concerned.
    """

    margin: float
    labels: Array


_GATHERED = contextvars.ContextVar[list[Doubt] | None]("gathered", default=None)


def warn_of(doubt: Doubt, task: Task, where: str = "") -> None:
    """Warns if there is doubt. `where` names the labels, if `task` cannot."""
    if not doubt.labels.any():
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


class Notes(NamedTuple):
    """What the rule needs from the tally that was read. Every array has the labels first.

    Attributes:
      ties: For each bin, the score that all its rows seem to share, or else NaN. Without this, a
        heavy tie would look as doubtful as a crowd of different scores. Where the estimate gives a
        tie a range, this is the top of it, so that the tie reaches any threshold there.
      row_weights: The typical weight of a positive and of a negative.
    """

    ties: np.ndarray
    row_weights: tuple[Array, Array]


def taking_notes(estimate: Tally) -> tuple[Tally, Notes]:
    """The same tally and its notes, which gain each tie that a reader looks up in that tally."""
    counts: Any = estimate.source
    grid = counts.spec.grid
    row_weights, locate = counts.row_weights(), estimate.locate_ties
    least = _LEAST_TIED_ROWS * np.maximum(*row_weights)
    ties = np.full((len(least), grid.key.num_bins), np.nan, np.float32)

    def note(lowest: Array, highest: Array, mass: Array, may_count: Array) -> None:
        """Enters in `ties` those of these cells that hold a whole bin with one hash bit."""
        label, cell = np.nonzero(may_count & (mass > 0))
        low, high = (ordinal(end[label, cell]) for end in (lowest, highest))
        number = np.searchsorted(edges := grid.key.edges, low, "right") - 1
        by_bit = [x[label, :, number].sum(1) for x in grid.by_hash_bit(counts.table(0))]
        is_tie = grid.may_be_ties(by_bit, (low > edges[number]) | (high + 1 < edges[number + 1]))
        is_tie &= mass[label, cell] >= (1 - _MOST_STRAYS) * sum(by_bit)
        ties[label[is_tie], number[is_tie]] = from_ordinal(high[is_tie])

    def locate_and_note(lowest: Array, highest: Array, mass: Array, imbalance: Array) -> Any:
        # A reader looks up the ties at its thresholds, and the rule should know what it found. If
        # the rows have one class and fit one float, they count however few they are.
        assert locate is not None
        low, high, is_tie = locate(lowest, highest, mass, imbalance)
        is_pinned = (lowest < highest) & (low == high) & (mass.min(0) == 0)
        note(low, high, mass.sum(0), is_tie & (is_pinned | (mass.sum(0) >= least)))
        return low, high, is_tie

    mass = estimate.positives + estimate.negatives
    note(estimate.lowest, estimate.highest, mass, mass >= least)
    return dataclasses.replace(estimate, locate_ties=locate_and_note), Notes(ties, row_weights)


def find_doubt(
    counts: Counts,
    reported: tuple[Any, Notes],
    has_value: Array,
    read: Callable[[Exact, np.ndarray], Any],
    average: Callable[..., Any],
) -> Doubt:
    """Applies the rule: first to whole bins, which is quick, and then by dividing the labels left.

    Args:
      counts: The state that was read.
      reported: The figures that it gave, as a tree of arrays with the labels first, and its notes.
      has_value: Which labels have a result to doubt.
      read: Takes another order of the rows of some labels, and their numbers, and gives figures.
      average: Combines a number for each label as the reader combines its values. With
        `are_errors=True`, it combines them as independent errors.
    """
    grid: Any = counts.spec.grid
    figures, notes = reported

    def margins_of(labels: np.ndarray, *, divide: bool) -> Any:
        ties, row_weights = jax.tree.map(lambda x: x[labels], notes)
        if divide:
            chosen = jax.tree.map(lambda limb: limb[labels], counts)
            cells_of = functools.partial(_cells_of, ties=ties, edges=grid.key.edges)
            best = _pieces(chosen.read(Split.BEST, cells_of), row_weights)
            worst = _pieces(chosen.read(Split.WORST, cells_of), row_weights)
        else:
            best = worst = _pieces(_bins_of(counts, labels, ties), row_weights)
        size = len(labels)
        orders = _in_order(best, size, is_best=True), _in_order(worst, size, is_best=False)
        # Figures can be large, so those of one order are dropped before the other is read.
        gaps = [
            jax.tree.map(lambda a, b: _distance(a[labels], b), figures, read(order, labels))
            for order in orders
        ]
        return np.max(jax.tree.leaves(gaps), 0)

    margins, is_open = np.zeros(len(has_value)), has_value
    for divide in False, True:
        cells_each = counts.spec.layout.width if divide else grid.key.num_bins
        labels, step = np.flatnonzero(is_open), max(_CELLS_AT_ONCE // cells_each, 1)
        for start in range(0, len(labels), step):
            block = labels[start : start + step]
            margins[block] = margins_of(block, divide=divide)
        # Each label is judged by the result that it is part of: its own, or its slice's mean.
        plain, independent = (np.ravel(average(margins, are_errors=x)) for x in (False, True))
        of_result = np.where(plain > _MOST_MEAN_MARGIN, plain, independent)
        of_result = of_result.repeat(len(margins) // len(plain))
        is_open = (margins > TOLERANCE) & (of_result > TOLERANCE)
    return Doubt(of_result.max(where=is_open, initial=0), is_open)


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The largest gap between each label's figures. A NaN on one side only counts as 1."""
    gaps = np.where(np.isnan(a) != np.isnan(b), 1, np.nan_to_num(abs(a - b)))
    return gaps.reshape(len(gaps), -1).max(1, initial=0)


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
    has_rows = (positives + negatives)[:, ::-1] > 0
    label, from_top = np.divmod(np.flatnonzero(has_rows), grid.key.num_bins)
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
    ends = tally.lowest[label, cell], tally.highest[label, cell]
    tie = ties[label, np.searchsorted(edges, ordinal(ends[0]), "right") - 1]
    lowest, highest = (np.where(np.isnan(tie), end, tie) for end in ends)
    starts = np.flatnonzero(starts_of_runs(label, lowest))
    masses = (np.add.reduceat(x[label, cell], starts) for x in (tally.positives, tally.negatives))
    return _Cells(label[starts], lowest[starts], highest[starts], *masses)


def _pieces(cells: _Cells, row_weights: tuple[Array, Array]) -> tuple[_Cells, Array]:
    """The cells, and into how many pieces to cut each one's positives and its negatives.

    An exact result treats each of its entries as a tie, which no threshold can cut, so the rows of
    a class in a cell are written as several entries. Each is at least one row. Beyond that, it is
    too small to move a rate, or the precision of the rows down to it, by `TOLERANCE`.
    """
    first_cells = np.searchsorted(cells.label, np.arange(len(row_weights[0])))
    numbers = []
    for mass, row_weight in zip((cells.positives, cells.negatives), row_weights, strict=True):
        running = np.cumulative_sum(mass, dtype=float, include_initial=True)
        reached = np.maximum(running[1:] - running[first_cells][cells.label], mass)
        size = np.maximum(row_weight[:, 0][cells.label], TOLERANCE / 2 * reached)
        numbers.append(np.where(mass > 0, np.maximum(mass / size, 1), 0).astype(int))
    return cells, np.stack(numbers)


def _in_order(pieces: tuple[_Cells, Array], num_labels: int, is_best: bool) -> Exact:
    """An exact result with one class at each cell's highest score: if `is_best`, the positives.

    The other class is at the cell's lowest score. The pieces of a class are one float64 step apart,
    which orders them without passing any other float32. A tie stays whole.
    """
    (cells, numbers), on_top = pieces, 0 if is_best else 1  # `numbers` has the positives first.
    is_tie = cells.lowest == cells.highest
    # The last axis of these has the top and then the bottom of each cell.
    counts = np.stack([np.where(is_tie, 1, numbers[on_top]), numbers[1 - on_top] * ~is_tie], 1)
    highest = np.minimum(cells.highest, np.where(is_tie, np.inf, _LARGEST))
    scores = np.stack([highest, cells.lowest], 1)
    masses = np.zeros((2, *counts.shape))
    for side, mass in enumerate([cells.positives, cells.negatives]):
        end = int(side != on_top)
        masses[side, :, end] = mass / np.maximum(counts[:, end], 1)
        masses[side, is_tie, 0] = mass[is_tie]

    part = np.repeat(np.arange(counts.size), counts.ravel())
    steps_up = counts.cumsum()[part] - np.arange(1, len(part) + 1)
    bits = scores.take(part).astype(float).view(int)
    scores = np.where(bits < 0, bits - steps_up, bits + steps_up).view(float)
    lengths = np.bincount(cells.label, counts[:, 0] + counts[:, 1], num_labels).astype(int)
    p, n = (pad(in_rows(x.take(part), lengths, 0), 1, 0) for x in masses)
    by_label = pad(in_rows(scores, lengths, -np.inf), 1, 0, np.inf)
    return Exact(by_label, p, n, None, None, np.zeros((num_labels, 0)), Task("labels", num_labels))
