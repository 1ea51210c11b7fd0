"""The counts at a tally's own thresholds, and at others. A threshold means `score >= threshold`."""

from typing import NamedTuple

import numpy as np

from jaxauc._src.numerics.backends import (
    Array,
    comparable,
    from_ordinal,
    namespace,
    ordinal,
    ratio,
    search_rows,
    widest_float,
)
from jaxauc._src.numerics.dispatch import where_they_are
from jaxauc._src.numerics.kernels import fusion_barrier
from jaxauc._src.numerics.scans import monotone_cumsum, running_max
from jaxauc._src.tally import Tally

# Up to this many thresholds, summing for each takes less time and memory than the whole curve.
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


class Confusion(NamedTuple):
    """True and false positives and negatives, by weight, when `score >= threshold` is positive.

    Attributes:
      thresholds: Those at which the rows were counted.
      tp: Positives at or above the threshold.
      fp: Negatives at or above it.
      tn: Negatives below it.
      fn: Positives below it.
    """

    thresholds: Array
    tp: Array
    fp: Array
    tn: Array
    fn: Array

    @property
    def tpr(self) -> Array:
        """The true positive rate: `tp / (tp + fn)`."""
        return where_they_are(_rate, self.tp, self.fn)

    @property
    def recall(self) -> Array:
        """The same as `tpr`. Medicine calls it sensitivity."""
        return self.tpr

    @property
    def fpr(self) -> Array:
        """The false positive rate: `fp / (fp + tn)`."""
        return where_they_are(_rate, self.fp, self.tn)

    @property
    def specificity(self) -> Array:
        """The true negative rate: `tn / (fp + tn)`."""
        return where_they_are(_rate, self.tn, self.fp)

    @property
    def precision(self) -> Array:
        """`tp / (tp + fp)`, and 1 when no row is predicted positive."""
        return where_they_are(precision, self.tp, self.fp)

    @property
    def f1(self) -> Array:
        """The harmonic mean of precision and recall."""
        return where_they_are(_f1, self.tp, self.fp, self.fn)


def take(values: Array, index: Array) -> Array:
    """Each label's values at its own indices."""
    return namespace(values).take_along_axis(values, index, 1)


def at_every_bin(tally: Tally) -> Confusion:
    """The counts at each bin's threshold, as `(labels, bins)`."""
    (tp, fn), (fp, tn) = (_above_and_below(mass) for mass in (tally.positives, tally.negatives))
    counts = tp[:, 1:], fp[:, 1:], tn[:, 1:], fn[:, 1:]
    if tally.interior is not None:
        return Confusion(tally.thresholds, *counts)
    # Of the bins that share a threshold, the last has the count that the threshold gives.
    xp, order = namespace(tp), comparable(tally.thresholds)
    is_last = xp.concatenate([order[:, :-1] != order[:, 1:], xp.ones_like(order[:, :1], bool)], 1)
    from_the_end = running_max(xp.where(is_last[:, ::-1], xp.arange(order.shape[1])[None], 0))
    last = order.shape[1] - 1 - from_the_end[:, ::-1]
    return Confusion(tally.thresholds, *(take(count, last) for count in counts))


def _above_and_below(mass: Array) -> tuple[Array, Array]:
    """For each i from 0 to the number of bins, the mass of the first i bins and of the rest.

    The rest is summed from the bottom, since a difference of large totals would lose a small count.
    """
    xp, mass = namespace(mass), mass.astype(widest_float(mass))
    above, below = (xp.pad(monotone_cumsum(x), [(0, 0), (1, 0)]) for x in (mass, mass[:, ::-1]))
    return above, below[:, ::-1]


def count_bins(tally: Tally, thresholds: Array, *, inclusive: bool) -> Array:
    """How many bins of each label have a threshold above, or with `inclusive` at, each of these."""
    below = search_rows(tally.thresholds[:, ::-1], thresholds, "left" if inclusive else "right")
    return tally.thresholds.shape[1] - below


def after_bins(tally: Tally, thresholds: Array, num_bins: Array) -> Confusion:
    """The counts when the first `num_bins` bins are predicted positive."""

    def divide(mass: Array) -> tuple[Array, Array]:
        if not 0 < num_bins.shape[1] <= _FEW:
            above, below = _above_and_below(mass)
            return take(above, num_bins), take(below, num_bins)
        xp = namespace(mass)
        is_above = xp.arange(mass.shape[1], dtype=np.int32)[None, None] < num_bins[..., None]
        masses = xp.broadcast_to(mass[:, None], is_above.shape)
        above, below = (masses.sum(-1, widest_float(mass), where=x) for x in (is_above, ~is_above))
        return above, below

    (tp, fn), (fp, tn) = divide(tally.positives), divide(tally.negatives)
    return Confusion(thresholds, tp, fp, tn, fn)


def within_bins(tally: Tally, thresholds: Array, index: Array, reached: Array) -> Confusion:
    """The counts at thresholds that lie in the bins `index`, as `(labels, n)`.

    Rows are spread evenly over a bin. If it is a tie, `reached` says on which side they are.
    """
    assert tally.interior is not None
    xp = namespace(thresholds)
    bottom, top = _ends(tally, index)
    spread = ratio(*((top - x).astype(np.float32) for x in (ordinal(thresholds), bottom)))
    is_tie = take(tally.interior.tied, index) == 1
    passed = xp.where(
        is_tie, (reached | (ordinal(thresholds) <= bottom)).astype(np.float32), spread.clip(0, 1)
    )
    p, n = take(tally.positives, index), take(tally.negatives, index)
    tp, fp = (xp.where(tally.interior.are_whole, xp.round(passed * x), passed * x) for x in (p, n))
    before, after = (after_bins(tally, thresholds, index + i) for i in (0, 1))
    return Confusion(
        thresholds, before.tp + tp, before.fp + fp, after.tn + (n - fp), after.fn + (p - tp)
    )


def thresholds_through(tally: Tally, index: Array | None, passed: Array) -> Array:
    """The thresholds that lie a share `passed` of the way down the bins `index`, or every bin."""
    bottom, top = _ends(tally, index)
    xp = namespace(passed)
    steps = xp.round(passed * (top - bottom).astype(np.float32)).astype(np.int32)
    return from_ordinal(xp.maximum(top - xp.where(passed > 0, steps.clip(1), 0), bottom))


def tops(tally: Tally) -> Array:
    """For each bin, the threshold of the bin above."""
    xp = namespace(tally.thresholds)
    return xp.concatenate([tally.thresholds[:, :1], tally.thresholds[:, :-1]], 1)


def _ends(tally: Tally, index: Array | None) -> tuple[Array, Array]:
    """The ordinals of the threshold of each bin, and of that of the bin above."""
    if index is None:
        return ordinal(tally.thresholds), ordinal(fusion_barrier(tops(tally)))
    bottom, top = (take(tally.thresholds, i) for i in (index, (index - 1).clip(0)))
    return ordinal(bottom), ordinal(top)
