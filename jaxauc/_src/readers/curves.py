"""Counts and rates at thresholds. Every threshold here means `score >= threshold`."""

from typing import NamedTuple

import numpy as np

from jaxauc._src.inputs import options
from jaxauc._src.inputs.conversion import as_array
from jaxauc._src.numerics.backends import (
    Array,
    ArrayLike,
    comparable,
    namespace,
    ratio,
    running_max,
    search_rows,
    widest_float,
)
from jaxauc._src.numerics.dispatch import where_they_are
from jaxauc._src.numerics.scans import first_true, monotone_cumsum
from jaxauc._src.readers import areas, averaging, reading
from jaxauc._src.readers.reading import Readable
from jaxauc._src.tally import Source, Split, Tally


def _share(part: Array, whole: Array) -> Array:
    """`part / whole`, and NaN where there is no whole."""
    return namespace(part).where(whole > 0, ratio(part, whole), np.nan)


def _rate(part: Array, rest: Array) -> Array:
    return _share(part, part + rest)


def _share_of_last(running: Array) -> Array:
    """A rate along a curve. With one divisor, rounding cannot make it step back."""
    return _share(running, running[..., -1:])


def _f1(tp: Array, fp: Array, fn: Array) -> Array:
    return _rate(tp, (fp + fn) / 2)


class Confusion(NamedTuple):
    """True and false positives and negatives, by weight, when `score >= threshold` is positive."""

    thresholds: Array
    tp: Array
    fp: Array
    tn: Array
    fn: Array

    @property
    def tpr(self) -> Array:
        """The true positive rate, or recall: `tp / (tp + fn)`."""
        return where_they_are(_rate, self.tp, self.fn)

    @property
    def fpr(self) -> Array:
        """The false positive rate: `fp / (fp + tn)`."""
        return where_they_are(_rate, self.fp, self.tn)

    @property
    def precision(self) -> Array:
        """`tp / (tp + fp)`, and 1 when no row is predicted positive."""
        return where_they_are(areas.precision, self.tp, self.fp)

    @property
    def f1(self) -> Array:
        """The harmonic mean of precision and recall."""
        return where_they_are(_f1, self.tp, self.fp, self.fn)


class RocCurve(NamedTuple):
    """Points of the ROC curve, with thresholds descending."""

    fpr: Array
    tpr: Array
    thresholds: Array


class PrCurve(NamedTuple):
    """Points of the precision-recall curve, with thresholds descending."""

    precision: Array
    recall: Array
    thresholds: Array


def _count(tally: Tally) -> Confusion:
    """The counts at each bin's threshold, as `(labels, bins)`."""
    xp = namespace(tally.positives)
    # Of the bins that share a threshold, the last has the whole count.
    order = comparable(tally.thresholds)
    last = xp.concatenate([order[:, :-1] != order[:, 1:], xp.ones_like(order[:, :1], bool)], 1)
    from_the_end = xp.where(last[:, ::-1], xp.arange(last.shape[1])[None], 0)
    place = running_max(from_the_end)[:, ::-1]

    def above(mass: Array) -> Array:
        return xp.take_along_axis(monotone_cumsum(mass)[:, ::-1], place, 1)

    def below(mass: Array) -> Array:
        # Summed from the bottom, since a difference of large totals would lose a small count.
        running = xp.pad(monotone_cumsum(mass[:, ::-1]), [(0, 0), (1, 0)])
        return xp.take_along_axis(running, place, 1)

    p, n = (x.astype(widest_float(x)) for x in (tally.positives, tally.negatives))
    return Confusion(tally.thresholds, above(p), above(n), below(n), below(p))


def _counts_of(source: Source) -> tuple[Confusion, Array]:
    tally = source.tally(Split.CERTAIN)
    return _count(tally), averaging.is_sound(source, tally)


def _take(counts: Confusion, index: Array) -> Confusion:
    return Confusion(*(namespace(field).take_along_axis(field, index, 1) for field in counts))


def confusion(x: Readable, thresholds: ArrayLike | None = None) -> Confusion:
    """The confusion matrix at every threshold that `x` knows, descending, or at given thresholds.

    A state knows the counts only at the edges of its bins, so a given threshold moves to an edge,
    and the result holds the threshold that was used. The default grid moves it down, and has edges
    at 0, 0.5 and 1. A fixed grid takes the nearest.

    Args:
      x: A state, or the result of `exact`.
      thresholds: Scores, in any shape.

    Returns:
      Arrays with the shape of `thresholds`, after a label axis if `x` has labels or classes.

    Example:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1, 0, 1], [0.1, 0.5, 0.6, 0.8])
      >>> [float(field) for field in jaxauc.confusion(state, 0.5)]
      [0.5, 2.0, 1.0, 1.0, 0.0]
    """
    if thresholds is not None:
        thresholds = as_array("thresholds", thresholds)
        if isinstance(thresholds, np.ndarray) and thresholds.dtype.kind in "iu":
            # On a device, an int64 would wrap around. On the host, a float64 could round it.
            thresholds = thresholds.astype(np.longdouble if reading.runs_on_host(x) else np.float64)
    return reading.read(_confusion, x, thresholds, cause="a threshold is NaN")


def _confusion(source: Source, thresholds: Array | None) -> Confusion:
    counts, defined = _counts_of(source)
    if thresholds is not None:
        xp, (labels, bins) = namespace(counts.tp), counts.tp.shape
        wanted = source.snap(thresholds.astype(counts.thresholds.dtype).ravel())
        wanted = xp.broadcast_to(wanted, (labels, thresholds.size))
        if source.binned:
            index = bins - search_rows(counts.thresholds[:, ::-1], wanted, "right")
            counts = _take(counts, index.clip(0, bins - 1))
        else:
            index = bins - search_rows(counts.thresholds[:, ::-1], wanted, "left") - 1
            counts = _take(counts, index.clip(0, bins - 1))._replace(thresholds=wanted)
        counts = Confusion(*(field.reshape(labels, *thresholds.shape) for field in counts))
        defined = (
            defined.reshape(labels, *(1,) * thresholds.ndim) & (thresholds == thresholds)[None]
        )
    return Confusion(*(averaging.per_label(source, field, defined) for field in counts))


def roc_curve(x: Readable) -> RocCurve:
    """The ROC curve. Its length does not depend on traced values, so empty bins repeat a point.

    Args:
      x: A state, or the result of `exact`.

    Returns:
      The points. With labels or classes, each array has a label axis first.
    """
    return reading.read(_roc_curve, x)


def _roc_curve(source: Source) -> RocCurve:
    counts = _confusion(source, None)
    return RocCurve(_share_of_last(counts.fp), _share_of_last(counts.tp), counts.thresholds)


def pr_curve(x: Readable) -> PrCurve:
    """The precision-recall curve, laid out as `roc_curve` is. It starts at precision 1.

    Args:
      x: A state, or the result of `exact`.

    Returns:
      The points. With labels or classes, each array has a label axis first.
    """
    return reading.read(_pr_curve, x)


def _pr_curve(source: Source) -> PrCurve:
    counts = _confusion(source, None)
    return PrCurve(counts.precision, _share_of_last(counts.tp), counts.thresholds)


def operating_point(
    x: Readable,
    *,
    max_fpr: ArrayLike | None = None,
    min_tpr: ArrayLike | None = None,
    min_precision: ArrayLike | None = None,
) -> Confusion:
    """The best threshold that meets every given limit, with its counts. Nothing is interpolated.

    Best is the highest TPR, and then the lowest FPR. With `min_tpr` alone it is the lowest FPR, and
    then the highest TPR. With no limit it is the highest `tpr - fpr` (Youden's J).

    Args:
      x: A state, or the result of `exact`.
      max_fpr: The highest false positive rate to allow.
      min_tpr: The lowest true positive rate to allow.
      min_precision: The lowest precision to allow.

    Returns:
      Scalars, or one entry for each label. They are NaN if no threshold meets the limits.

    Example:
      >>> result = jaxauc.exact([0, 1, 0, 1], [1.0, 3.0, 6.0, 8.0])
      >>> point = jaxauc.operating_point(result, max_fpr=0.1)
      >>> print(point.thresholds, point.tpr, point.fpr)
      8.0 0.5 0.0
    """
    limits = {"max_fpr": max_fpr, "min_tpr": min_tpr, "min_precision": min_precision}
    given = {
        name: options.fraction(name, limit) for name, limit in limits.items() if limit is not None
    }
    return reading.read(_operating_point, x, given, cause="no threshold meets the limits")


def _operating_point(source: Source, limits: dict[str, Array]) -> Confusion:
    counts, sound = _counts_of(source)
    xp = namespace(counts.tp)
    limits = {name: limit.astype(counts.tp.dtype) for name, limit in limits.items()}
    allowed = sound & (counts.tp + counts.fn > 0)
    for limit in limits.values():
        allowed &= (limit >= 0) & (limit <= 1)
    if "max_fpr" in limits:
        allowed &= counts.fpr <= limits["max_fpr"]
    if "min_tpr" in limits:
        allowed &= counts.tpr >= limits["min_tpr"]
    if "min_precision" in limits:
        allowed &= counts.precision >= limits["min_precision"]

    # Both counts grow down the tally, so the first bin with the most true positives is the best.
    if not limits:
        goals = [counts.tpr - counts.fpr]
    else:
        goals = [-counts.fp, counts.tp] if set(limits) == {"min_tpr"} else [counts.tp]
    for goal in goals:
        allowed &= goal == xp.where(allowed, goal, -np.inf).max(1, keepdims=True)
    best = _take(counts, first_true(allowed)[:, None])
    return Confusion(*(averaging.per_label(source, field[:, 0], allowed.any(1)) for field in best))
