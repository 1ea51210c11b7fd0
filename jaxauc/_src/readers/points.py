"""Points of a curve: a tally's cells in order, and the confusion matrix at thresholds among them.

A row is predicted positive if `score >= threshold`. A cell is a range of scores, as `tally.Tally`
explains, and `grids.division` explains hash bits and leaves.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxauc._src.grids.division import has_one_hash_bit
from jaxauc._src.inputs.explanations import NaNWarning, warn
from jaxauc._src.numerics import backends, dispatch, indexing
from jaxauc._src.numerics.backends import Array, from_ordinal, namespace, ordinal, ratio
from jaxauc._src.numerics.indexing import monotone_cumsum, pad, put, running_max, take
from jaxauc._src.tally import Tally

# Ties are looked for this many at a time, which takes a few megabytes.
_TIES_AT_ONCE = 1024
# Up to this many thresholds, summing for each takes less time and memory than running counts.
_FEW = 4


@dataclasses.dataclass(kw_only=True)
class SortedTally(Tally):
    """A tally whose cells run from the top score down.

    Attributes:
      thresholds: For each cell, a score that its rows reach and those of later cells do not.
    """

    thresholds: Array

    @functools.cached_property
    def is_tie(self) -> Array:
        """Whether the hash bits of each cell's rows suggest that they all have one score."""
        stack = namespace(self.positives).stack
        return has_one_hash_bit(stack([self.positives, self.negatives]), stack(self.imbalances))[0]


def sort_cells(tally: Tally) -> SortedTally:
    """The tally in order. Estimated masses are rounded if the counts were whole numbers."""
    xp, source = namespace(tally.lowest), tally.source
    fields = tally.positives, tally.negatives, tally.lowest, tally.highest
    as_sorted = functools.partial(SortedTally, locate_ties=tally.locate_ties, source=source)
    if tally.above is None:  # Fixed grids, buffers and exact results are in order already.
        if source.binned or not source.rounds_scores:
            return as_sorted(*fields, thresholds=tally.lowest)
        # A buffer's cells can repeat a score, and the first of each run stands for its rows.
        scores = ordinal(tally.lowest)
        edges = _with_room_to_round(scores, scores, scores != xp.roll(scores, 1, 1))
        return as_sorted(*fields, thresholds=from_ordinal(edges))
    order = indexing.ascending_order(-ordinal(tally.lowest))
    moved = jax.tree.map(lambda x: take(x, order) if np.ndim(x) else x, (fields, tally.imbalances))
    (*masses, lowest, highest), imbalances = moved
    are_whole = source.are_whole()
    p, n = (xp.where(are_whole, _rounded(mass), mass) for mass in masses)
    edges = _with_room_to_round(ordinal(lowest), ordinal(highest), p + n > 0)
    thresholds = from_ordinal(_without_idle_subnormals(edges, p + n > 0))
    return as_sorted(p, n, lowest, highest, imbalances, thresholds=thresholds)


def _rounded(mass: Array) -> Array:
    """Whole numbers whose running sum stays within about a half of that of `mass`."""
    xp = namespace(mass)
    whole = xp.floor(mass)
    # A row is often shared equally between two cells, so that the running sum lands on a half.
    # Adding 0.51 and not 0.5 makes that round up on every platform, whatever its last bits are.
    running = xp.floor(monotone_cumsum(mass - whole) + 0.51)
    return whole + xp.diff(pad(running, 1, 0))


def _with_room_to_round(lowest: Array, highest: Array, has_rows: Array) -> Array:
    """Lowers each cell's lowest ordinal by one float, if no row lies there, to give its threshold.

    The float64 score 0.3 is counted as the float32 0.30000001, and must still pass the threshold.
    Round numbers such as 0.5 or 3 stay, because a score that equals one is seldom the result of
    rounding. A number is taken to be round if its last 12 bits, half of its digits, are 0.
    """
    xp, nothing = namespace(lowest), np.iinfo(np.int32).min
    tops = pad(xp.where(has_rows, highest, nothing)[:, 1:], 0, 1, nothing)
    has_room = running_max(tops[:, ::-1])[:, ::-1] < lowest - 1
    return lowest - (has_room & (lowest & 0xFFF != 0)).astype(np.int32)


def _without_idle_subnormals(edges: Array, has_rows: Array) -> Array:
    """Raises positive subnormal thresholds to the first normal float, if no row lies among them.

    XLA's CPU backend reads a subnormal as 0, so a score of 0 would pass such a threshold.
    """
    subnormal = (edges > 0) & (edges < 2**23)
    is_idle = ~(subnormal & has_rows).any(-1, keepdims=True)
    return namespace(edges).where(subnormal & is_idle, 2**23, edges)


def with_ties_found(cells: SortedTally, priority: Array, number: int) -> SortedTally:
    """Looks up the exact score of up to `number` ties, and narrows their cells to it.

    The cells with the highest positive `priority` come first. A cell whose rows have one hash bit,
    but fit in no single leaf, turns out to be no tie, and its hash imbalance is set to 0.
    """
    if (locate := cells.locate_ties) is None or not number:
        return cells
    xp, fields = namespace(priority), (cells.lowest, cells.highest, *cells.imbalances)
    is_open = cells.is_tie & (ordinal(cells.lowest) < ordinal(cells.highest))
    priority = xp.where(is_open & (cells.positives + cells.negatives > 0), priority, 0)
    index = indexing.top_indices(priority, min(number, priority.shape[1]))
    index = indexing.first_rows(index.T, (priority > 0).sum(1).max(initial=1))

    def find(index: Array) -> list[Array]:
        lowest, highest, of_p, of_n = (take(x, index.T) for x in fields)
        p, n, wanted = (take(x, index.T) for x in (cells.positives, cells.negatives, priority))
        low, high, is_tie = locate(lowest, highest, xp.stack([n, p]), xp.stack([of_n, of_p]))
        ends = [xp.where((wanted > 0) & is_tie, *x).T for x in ((low, lowest), (high, highest))]
        return ends + [xp.where((wanted > 0) & ~is_tie, 0, x).T for x in (of_p, of_n)]

    found = dispatch.in_blocks(find, index, max(_TIES_AT_ONCE // len(priority), 1))
    low, high, of_p, of_n = (put(x, index.T, new.T) for x, new in zip(fields, found, strict=True))
    return dataclasses.replace(cells, lowest=low, highest=high, imbalances=(of_p, of_n))


def share(part: Array, whole: Array) -> Array:
    """`part / whole`, and NaN where there is no whole."""
    return namespace(part).where(whole > 0, ratio(part, whole), np.nan)


def precision(tp: Array, fp: Array) -> Array:
    """`tp / (tp + fp)`, and 1 when no row is predicted positive."""
    return namespace(tp).where(fp == 0, 1, ratio(tp, tp + fp))


def _rate(part: Array, rest: Array) -> Array:
    return share(part, part + rest)


def _f1(tp: Array, fp: Array, fn: Array) -> Array:
    return _rate(tp, (fp + fn) / 2)


def _accuracy(tp: Array, fp: Array, tn: Array, fn: Array) -> Array:
    return _rate(tp + tn, fp + fn)


def _lift(precision: Array, tp: Array, fp: Array, tn: Array, fn: Array) -> Array:
    return share(precision, _rate(tp + fn, fp + tn))


def _derived(formula: Callable[..., Array], *counts: Array) -> Array:
    """A formula of some counts, in the same kind of array. Outside `jit` it compiles nothing."""
    result = dispatch.host_first(formula, *counts)
    return result[()] if dispatch.is_on_host(counts) else dispatch.to_device(result)


class Confusion(NamedTuple):
    """True and false positives and negatives, by weight, when `score >= threshold` is positive.

    Attributes:
      thresholds: The scores at which the rows were counted.
      tp: Positives at or above the threshold.
      fp: Negatives at or above the threshold.
      tn: Negatives below the threshold.
      fn: Positives below the threshold.
    """

    thresholds: Array
    tp: Array
    fp: Array
    tn: Array
    fn: Array

    @property
    def tpr(self) -> Array:
        """The true positive rate: `tp / (tp + fn)`."""
        return _derived(_rate, self.tp, self.fn)

    @property
    def recall(self) -> Array:
        """The same as `tpr`. Medicine calls it sensitivity."""
        return self.tpr

    @property
    def fpr(self) -> Array:
        """The false positive rate: `fp / (fp + tn)`."""
        return _derived(_rate, self.fp, self.tn)

    @property
    def specificity(self) -> Array:
        """The true negative rate: `tn / (fp + tn)`."""
        return _derived(_rate, self.tn, self.fp)

    @property
    def precision(self) -> Array:
        """`tp / (tp + fp)`. With no such rows it is 1, or NaN from `operating_point`."""
        return _derived(precision, self.tp, self.fp)

    @property
    def f1(self) -> Array:
        """The harmonic mean of precision and recall."""
        return _derived(_f1, self.tp, self.fp, self.fn)

    @property
    def accuracy(self) -> Array:
        """The share of all rows that are predicted right: `(tp + tn) / (tp + fp + tn + fn)`."""
        return _derived(_accuracy, self.tp, self.fp, self.tn, self.fn)

    @property
    def lift(self) -> Array:
        """The precision over the share of all rows that are positive. Chance gives 1."""
        return _derived(_lift, self.precision, self.tp, self.fp, self.tn, self.fn)


class TopRows(Confusion):
    """A `Confusion` from `operating_point(max_predicted=...)`. Its precision can be NaN."""

    __slots__ = ()

    @property
    def precision(self) -> Array:
        """`tp / (tp + fp)`, and NaN when no row is predicted positive."""
        return _derived(_rate, self.tp, self.fp)


class OperatingPoint(TopRows):
    """The same from any other `operating_point`. It warns of that NaN when the precision is read.

    A TPR of 0 at some FPR is a good answer in itself, so `operating_point` does not warn of it.
    """

    __slots__ = ()

    @property
    def precision(self) -> Array:
        if not dispatch.is_traced(self) and (np.add(*dispatch.to_host(self[1:3])) == 0).any():
            message = "The precision and the lift are NaN where the threshold selects no rows."
            warn(message, NaNWarning)
        return super().precision


def running_counts(cells: SortedTally) -> Confusion:
    """For each i from 0 to the number of cells, the counts if the first i are predicted positive.

    So each count has one entry more than `thresholds`. The rest is summed from the bottom, since a
    difference of large totals would lose a small count.
    """
    counts = []
    for mass in cells.positives, cells.negatives:
        mass = mass.astype(backends.widest_float(mass))
        above, below = (pad(monotone_cumsum(x), 1, 0) for x in (mass, mass[:, ::-1]))
        counts.append((above, below[:, ::-1]))
    (tp, fn), (fp, tn) = counts
    return Confusion(cells.thresholds, tp, fp, tn, fn)


def at_every_cell(running: Confusion) -> Confusion:
    """The counts at each cell's threshold, as `(labels, cells)`, from the `running_counts`."""
    # Several cells can share a threshold, and each must report the counts after the last of them.
    xp, order = namespace(running.tp), backends.comparable(running.thresholds)
    is_last = xp.concatenate([order[:, :-1] != order[:, 1:], xp.ones_like(order[:, :1], bool)], 1)
    from_the_end = running_max(xp.where(is_last[:, ::-1], xp.arange(order.shape[1])[None], 0))
    passed = order.shape[1] - from_the_end[:, ::-1]
    return Confusion(running.thresholds, *(take(count, passed) for count in running[1:]))


def count_above(descending: Array, values: Array, *, inclusive: bool) -> Array:
    """How many entries of each row are above, or with `inclusive` at, each of its values."""
    below = indexing.search_rows(descending[:, ::-1], values, "left" if inclusive else "right")
    return descending.shape[1] - below


def cell_of(edges: Array, scores: Array) -> Array:
    """For each score, the cell with the highest of the descending `edges` that it reaches."""
    return count_above(edges, scores, inclusive=False).clip(max=edges.shape[1] - 1)


def counts_at(cells: SortedTally, thresholds: Array, running: Confusion | None = None) -> Confusion:
    """The counts at any thresholds, as `(labels, n)`. Pass the `running_counts` if they are known.

    Rows are spread evenly over a cell. A tie is taken to reach any threshold that it could equal.
    """
    xp, whole = namespace(thresholds), count_above(cells.lowest, thresholds, inclusive=True)
    if not cells.is_estimate and 0 < whole.shape[1] <= _FEW:
        (tp, fn), (fp, tn) = (_parted(mass, whole) for mass in (cells.positives, cells.negatives))
        return Confusion(thresholds, tp, fp, tn, fn)
    running = running or running_counts(cells)
    if not cells.is_estimate:
        return Confusion(thresholds, *(take(count, whole) for count in running[1:]))

    cut = whole.clip(max=cells.lowest.shape[1] - 1)
    low, high, at = map(ordinal, (take(cells.lowest, cut), take(cells.highest, cut), thresholds))
    spread = ratio(*((high + 1 - x).astype(np.float32) for x in (at, low)))
    passed = xp.where((low < at) & (at <= high), xp.where(take(cells.is_tie, cut), 1, spread), 0)

    def divide(mass: Array, above: Array, below: Array) -> tuple[Array, Array]:
        part = passed * take(mass, cut)
        part = xp.where(cells.source.are_whole(), part.round(), part)
        rest = take(below, cut + 1) + (take(mass, cut) - part)
        return take(above, whole) + part, xp.where(whole == cut, rest, 0)

    tp, fn = divide(cells.positives, running.tp, running.fn)
    fp, tn = divide(cells.negatives, running.fp, running.tn)
    return Confusion(thresholds, tp, fp, tn, fn)


def _parted(mass: Array, num_cells: Array) -> tuple[Array, Array]:
    """The mass of the first `num_cells` cells, and that of the rest."""
    xp = namespace(mass)
    is_above = indexing.positions(mass)[None] < num_cells[..., None]
    masses = xp.broadcast_to(mass[:, None], is_above.shape)
    add_up = functools.partial(masses.sum, -1, backends.widest_float(mass))
    return add_up(where=is_above), add_up(where=~is_above)
