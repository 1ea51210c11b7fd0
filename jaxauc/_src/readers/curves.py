"""Curves, and the confusion matrix at given thresholds."""

from typing import Any, NamedTuple

import numpy as np

from jaxauc._src.inputs.conversion import as_array
from jaxauc._src.inputs.options import whole_number
from jaxauc._src.numerics.backends import Array, ArrayLike, namespace
from jaxauc._src.numerics.indexing import put, search_rows, take
from jaxauc._src.numerics.scans import last_true, monotone_cumsum
from jaxauc._src.readers import crowding, points, reading
from jaxauc._src.readers.crowding import Estimated
from jaxauc._src.readers.line import in_line, with_ties_found
from jaxauc._src.readers.points import Confusion
from jaxauc._src.state.sources import Readable, is_host_result, takes_readable
from jaxauc._src.tally import Source, Tally


class RocCurve(NamedTuple):
    """Points of the ROC curve, with thresholds descending.

    Attributes:
      fpr: The false positive rates.
      tpr: The true positive rates.
      thresholds: They start at +inf.
    """

    fpr: Array
    tpr: Array
    thresholds: Array


class PrCurve(NamedTuple):
    """Points of the precision-recall curve, with thresholds descending.

    Attributes:
      precision: It is 1 where no row is predicted positive.
      recall: The true positive rates.
      thresholds: They start at +inf.
    """

    precision: Array
    recall: Array
    thresholds: Array


@takes_readable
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
        knows, so that the returned threshold gives exactly the returned counts. 0, 0.5 and 1 stay.

    Returns:
      Arrays with the shape of `thresholds`, after any slice and label axes. They include
      the thresholds that were used. Counts are float32, and so are rounded past `2**24`, except
      that an exact result on the host gives float64 NumPy arrays.

    Examples:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1, 0, 1], [0.1, 0.5, 0.6, 0.8])
      >>> [float(field) for field in jaxauc.confusion(state, 0.5)]
      [0.5, 2.0, 1.0, 1.0, 0.0]
    """
    if thresholds is None:
        return reading.read(_everywhere, x, certain=certain)
    thresholds = as_array("thresholds", thresholds)
    if isinstance(thresholds, np.ndarray) and thresholds.dtype.kind in "iu":
        # On a device, an int64 would wrap around. On the host, a float64 could round it.
        thresholds = thresholds.astype(np.longdouble if is_host_result(x) else np.float64)
    return reading.read(_at_thresholds, x, thresholds, certain=certain, cause="a threshold is NaN")


def _at_every_cell(source: Source, tally: Tally) -> Confusion:
    return points.at_every_cell(points.running_counts(in_line(source, tally)))


def _everywhere(source: Source, tally: Tally) -> Estimated:
    return Estimated(_at_every_cell(source, tally), crowding.of_pairs(source, tally))


def _at_thresholds(source: Source, tally: Tally, thresholds: Array) -> Estimated:
    line, xp = in_line(source, tally), namespace(tally.positives)
    asked = source.snap(thresholds.astype(line.lowest.dtype).ravel())
    wanted = xp.broadcast_to(asked, (len(line.lowest), thresholds.size))
    if line.digits:
        is_asked = put(xp.zeros_like(line.positives), points.cell_of(line.lowest, wanted), 1)
        line = with_ties_found(line, is_asked, thresholds.size)
    elif source.binned:
        # With no estimate, counts are known only at a cell's own threshold.
        wanted = take(line.thresholds, points.cell_of(line.thresholds, wanted))
    counts = points.at_thresholds(source, line, wanted)
    cut = points.cell_of(line.lowest, wanted)
    margin = crowding.at_thresholds(
        source, tally, line.in_tally(cut), wanted > take(line.lowest, cut)
    )
    fields = (xp.where((thresholds == thresholds).reshape(1, -1), x, np.nan) for x in counts)
    return Estimated(Confusion(*(x.reshape(len(x), *thresholds.shape) for x in fields)), margin)


@takes_readable
def roc_curve(x: Readable, *, max_points: int | None = None, certain: bool = False) -> RocCurve:
    """The ROC curve, whose area is that of `compute`, to within the error of the grid.

    Its length does not depend on traced values, so empty cells repeat a point.

    Args:
      x: A state, a buffer or the result of `exact`.
      max_points: Keep only this many, evenly spaced along the curve and with both of its ends. If
        it has no more distinct points than that, they are all kept.
      certain: Give only points that their thresholds reproduce exactly, as in `confusion`.

    Returns:
      The points. Each array has any slice and label axes first.
    """
    return reading.read(_roc_curve, x, max_points=_checked(max_points), certain=certain)


def _roc_curve(source: Source, tally: Tally, *, max_points: int | None) -> Estimated:
    counts = _at_every_cell(source, tally)
    curve = _thinned(_rate(counts.fp), _rate(counts.tp), counts.thresholds, max_points)
    return Estimated(RocCurve(*curve), crowding.of_pairs(source, tally))


@takes_readable
def pr_curve(x: Readable, *, max_points: int | None = None, certain: bool = False) -> PrCurve:
    """The precision-recall curve, laid out as `roc_curve` is. It starts at precision 1.

    Args:
      x: A state, a buffer or the result of `exact`.
      max_points: As in `roc_curve`.
      certain: As in `roc_curve`.

    Returns:
      The points. Each array has any slice and label axes first.
    """
    return reading.read(_pr_curve, x, max_points=_checked(max_points), certain=certain)


def _pr_curve(source: Source, tally: Tally, *, max_points: int | None) -> Estimated:
    counts = _at_every_cell(source, tally)
    curve = _thinned(counts.precision, _rate(counts.tp), counts.thresholds, max_points)
    return Estimated(PrCurve(*curve), crowding.of_pairs(source, tally))


def _checked(max_points: int | None) -> int | None:
    return None if max_points is None else whole_number("max_points", max_points, least=2)


def _thinned(x: Array, y: Array, thresholds: Array, max_points: int | None) -> list[Array]:
    """The first points at or past even distances along each label's curve."""
    xp, length = namespace(x), x.shape[1]
    if max_points is None or length <= max_points:
        return [x, y, thresholds]
    steps: Any = sum(xp.nan_to_num(xp.abs(xp.diff(v, prepend=v[:, :1]))) for v in (x, y))
    turn, moves = xp.arange(max_points, dtype=x.dtype)[None], (steps > 0).astype(x.dtype)
    # If every point that moves has room, distance is counted in moves.
    has_room = moves.sum(1, keepdims=True) < max_points
    distance = monotone_cumsum(xp.where(has_room, moves, steps))
    whole = distance[:, -1:]
    wanted = xp.where(has_room, turn, turn * whole / (max_points - 1))
    kept = search_rows(distance, xp.minimum(wanted, whole), "left")
    # Rounding can lose the last steps, which are short.
    last = last_true(moves > 0)[:, None]
    kept = xp.where(turn == max_points - 1, last, kept)
    return [take(field, kept) for field in (x, y, thresholds)]


def _rate(running: Array) -> Array:
    """A rate along each label's curve. With one divisor, rounding cannot make it step back."""
    return points.share(running, running[..., -1:])
