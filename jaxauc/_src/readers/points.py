"""The counts at a tally's own thresholds, and at others. A threshold means `score >= threshold`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxauc._src.inputs.explanations import NaNWarning, warn
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import Array, namespace, ratio, widest_float
from jaxauc._src.numerics.floats import comparable, ordinal
from jaxauc._src.numerics.indexing import search_rows, take
from jaxauc._src.numerics.scans import monotone_cumsum, running_max
from jaxauc._src.readers.line import Line
from jaxauc._src.tally import Source

# Up to this many thresholds, summing for each takes less time and memory than running counts.
_FEW = 4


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
    """A `Confusion` from `operating_point(max_predicted=...)`. No rows have no precision."""

    __slots__ = ()

    @property
    def precision(self) -> Array:
        """`tp / (tp + fp)`, and NaN when no row is predicted positive."""
        return _derived(_rate, self.tp, self.fp)


class OperatingPoint(TopRows):
    """The same under other limits, where the NaN is explained only if the precision is read.

    A TPR of 0 at some FPR is a good answer in itself, so `operating_point` does not warn of it.
    """

    __slots__ = ()

    @property
    def precision(self) -> Array:
        if not dispatch.is_traced(self) and (np.add(*dispatch.to_host(self[1:3])) == 0).any():
            warn(
                "The precision and the lift are NaN where the threshold selects no rows.",
                NaNWarning,
            )
        return super().precision


def running_counts(line: Line) -> Confusion:
    """For each i from 0 to the number of cells, the counts if the first i are predicted positive.

    The rest is summed from the bottom, since a difference of large totals would lose a small count.
    """
    xp, counts = namespace(line.positives), []
    for mass in line.positives, line.negatives:
        mass = mass.astype(widest_float(mass))
        above, below = (xp.pad(monotone_cumsum(x), [(0, 0), (1, 0)]) for x in (mass, mass[:, ::-1]))
        counts.append((above, below[:, ::-1]))
    (tp, fn), (fp, tn) = counts
    return Confusion(line.thresholds, tp, fp, tn, fn)


def at_every_cell(running: Confusion) -> Confusion:
    """The counts at each cell's threshold, as `(labels, cells)`, from the `running_counts`."""
    # Several cells can share a threshold, and each must report the counts after the last of them.
    xp, order = namespace(running.tp), comparable(running.thresholds)
    is_last = xp.concatenate([order[:, :-1] != order[:, 1:], xp.ones_like(order[:, :1], bool)], 1)
    from_the_end = running_max(xp.where(is_last[:, ::-1], xp.arange(order.shape[1])[None], 0))
    passed = order.shape[1] - from_the_end[:, ::-1]
    return Confusion(running.thresholds, *(take(count, passed) for count in running[1:]))


def count_above(descending: Array, values: Array, *, inclusive: bool) -> Array:
    """How many entries of each row are above, or with `inclusive` at, each of its values."""
    below = search_rows(descending[:, ::-1], values, "left" if inclusive else "right")
    return descending.shape[1] - below


def cell_of(edges: Array, scores: Array) -> Array:
    """For each score, the cell with the highest of the descending `edges` that it reaches."""
    return count_above(edges, scores, inclusive=False).clip(max=edges.shape[1] - 1)


def at_thresholds(
    source: Source, line: Line, thresholds: Array, running: Confusion | None = None
) -> Confusion:
    """The counts at any thresholds, as `(labels, n)`. Pass the `running_counts` if they are known.

    Rows are spread evenly over a cell. A tie is taken to reach any threshold that it could equal.
    """
    xp, whole = namespace(thresholds), count_above(line.lowest, thresholds, inclusive=True)
    if not line.digits and 0 < whole.shape[1] <= _FEW:
        (tp, fn), (fp, tn) = (_parted(mass, whole) for mass in (line.positives, line.negatives))
        return Confusion(thresholds, tp, fp, tn, fn)
    running = running or running_counts(line)
    if not line.digits:
        return Confusion(thresholds, *(take(count, whole) for count in running[1:]))

    cut = whole.clip(max=line.lowest.shape[1] - 1)
    low, high, at = map(ordinal, (take(line.lowest, cut), take(line.highest, cut), thresholds))
    spread = ratio(*((high + 1 - x).astype(np.float32) for x in (at, low)))
    passed = xp.where((low < at) & (at <= high), xp.where(take(line.is_tie, cut), 1, spread), 0)

    def divide(mass: Array, above: Array, below: Array) -> tuple[Array, Array]:
        part = passed * take(mass, cut)
        part = xp.where(source.are_whole(), part.round(), part)
        rest = take(below, cut + 1) + (take(mass, cut) - part)
        return take(above, whole) + part, xp.where(whole == cut, rest, 0)

    tp, fn = divide(line.positives, running.tp, running.fn)
    fp, tn = divide(line.negatives, running.fp, running.tn)
    return Confusion(thresholds, tp, fp, tn, fn)


def _parted(mass: Array, num_cells: Array) -> tuple[Array, Array]:
    """The mass of the first `num_cells` cells, and that of the rest."""
    xp = namespace(mass)
    is_above = xp.arange(mass.shape[1], dtype=np.int32)[None, None] < num_cells[..., None]
    masses = xp.broadcast_to(mass[:, None], is_above.shape)
    above, below = (masses.sum(-1, widest_float(mass), where=x) for x in (is_above, ~is_above))
    return above, below
