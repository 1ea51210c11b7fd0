"""Curves, and the confusion matrix at given thresholds."""

from typing import NamedTuple

import numpy as np

from jaxauc._src.inputs.conversion import as_array
from jaxauc._src.numerics.backends import Array, ArrayLike, namespace
from jaxauc._src.readers import averaging, crowding, points, reading
from jaxauc._src.readers.crowding import Estimated
from jaxauc._src.readers.halves import halved
from jaxauc._src.readers.points import Confusion
from jaxauc._src.readers.reading import Readable
from jaxauc._src.tally import Source, Tally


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


@reading.public
def confusion(
    x: Readable, thresholds: ArrayLike | None = None, *, certain: bool = False
) -> Confusion:
    """The confusion matrix at given thresholds, or at every one that `x` knows, descending.

    The default grid estimates the counts at the very threshold that is given. A fixed grid knows
    them only at its own thresholds, and takes the nearest.

    Args:
      x: A state, a buffer or the result of `exact`.
      thresholds: Scores, in any shape. A row is predicted positive if `score >= threshold`.
      certain: Estimate nothing. The default grid then moves a threshold down to one whose counts it
        knows, so that the returned threshold gives exactly the returned counts.

    Returns:
      Arrays with the shape of `thresholds`, after a label axis if `x` has labels or classes. They
      include the thresholds that were used.

    Example:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1, 0, 1], [0.1, 0.5, 0.6, 0.8])
      >>> [float(field) for field in jaxauc.confusion(state, 0.5)]
      [0.5, 2.0, 1.0, 1.0, 0.0]
    """
    if thresholds is None:
        return reading.read(_everywhere, x, certain=certain)
    thresholds = as_array("thresholds", thresholds)
    if isinstance(thresholds, np.ndarray) and thresholds.dtype.kind in "iu":
        # On a device, an int64 would wrap around. On the host, a float64 could round it.
        thresholds = thresholds.astype(np.longdouble if reading.runs_on_host(x) else np.float64)
    return reading.read(_at_thresholds, x, thresholds, certain=certain, cause="a threshold is NaN")


def _everywhere(source: Source, tally: Tally) -> Estimated:
    counts = points.at_every_bin(halved(tally, keep_whole=True))
    sound = averaging.is_sound(source, tally)
    fields = (averaging.per_label(source, field, sound) for field in counts)
    return Estimated(Confusion(*fields), crowding.of_pairs(tally))


def _at_thresholds(source: Source, tally: Tally, thresholds: Array) -> Estimated:
    tally, margin = halved(tally, keep_whole=True), None
    xp, (labels, num_bins) = namespace(tally.positives), tally.positives.shape
    asked = source.snap(thresholds.astype(tally.thresholds.dtype).ravel())
    wanted = xp.broadcast_to(asked, (labels, thresholds.size))
    if source.binned:
        index = points.count_bins(tally, wanted, inclusive=False).clip(0, num_bins - 1)
        if tally.interior is None:
            wanted = points.take(tally.thresholds, index)
    if tally.tie_reaches is None:
        counts = points.after_bins(tally, wanted, points.count_bins(tally, wanted, inclusive=True))
    else:
        # Several bins share the threshold +inf, and only the last of them can have rows.
        index = xp.maximum(index, points.count_bins(tally, wanted, inclusive=True) - 1)
        counts = points.within_bins(tally, wanted, index, tally.tie_reaches(asked))
        inside = wanted > points.take(tally.thresholds, index)
        margin = xp.where(inside, crowding.of_rates(tally, index), 0)
    defined = averaging.is_sound(source, tally) & (thresholds == thresholds).reshape(1, -1)
    fields = (averaging.per_label(source, field, defined) for field in counts)
    shaped = (field.reshape((*field.shape[:-1], *thresholds.shape)) for field in fields)
    return Estimated(Confusion(*shaped), margin)


@reading.public
def roc_curve(x: Readable, *, certain: bool = False) -> RocCurve:
    """The ROC curve, whose area is that of `compute`.

    Its length does not depend on traced values, so empty bins repeat a point.

    Args:
      x: A state, a buffer or the result of `exact`.
      certain: Give only points that their thresholds reproduce exactly, as in `confusion`.

    Returns:
      The points. With labels or classes, each array has a label axis first.
    """
    return reading.read(_roc_curve, x, certain=certain)


def _roc_curve(source: Source, tally: Tally) -> Estimated:
    counts, margin = _everywhere(source, tally)
    return Estimated(RocCurve(_rate(counts.fp), _rate(counts.tp), counts.thresholds), margin)


@reading.public
def pr_curve(x: Readable, *, certain: bool = False) -> PrCurve:
    """The precision-recall curve, laid out as `roc_curve` is. It starts at precision 1.

    Args:
      x: A state, a buffer or the result of `exact`.
      certain: As in `roc_curve`.

    Returns:
      The points. With labels or classes, each array has a label axis first.
    """
    return reading.read(_pr_curve, x, certain=certain)


def _pr_curve(source: Source, tally: Tally) -> Estimated:
    counts, margin = _everywhere(source, tally)
    return Estimated(PrCurve(counts.precision, _rate(counts.tp), counts.thresholds), margin)


def _rate(running: Array) -> Array:
    """A rate along a curve. With one divisor, rounding cannot make it step back."""
    return points.share(running, running[..., -1:])
