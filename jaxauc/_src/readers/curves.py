"""Curves, and the confusion matrix at given thresholds."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs.conversion import as_array, for_device
from jaxauc._src.inputs.options import Task, whole_number
from jaxauc._src.numerics.backends import Array, ArrayLike, may_be_true, namespace
from jaxauc._src.numerics.dispatch import is_traced, to_host
from jaxauc._src.numerics.indexing import last_true, monotone_cumsum, put, search_rows, take
from jaxauc._src.readers import points
from jaxauc._src.readers.areas import mean_precision, roc_area
from jaxauc._src.readers.points import Confusion, sort_cells, with_ties_found
from jaxauc._src.readers.reading import Query, Readable, is_host_result, takes_readable, task_of
from jaxauc._src.tally import Tally

_NAN_GIVEN = "a threshold is NaN"


class RocCurve(NamedTuple):
    """Points of the ROC curve, with thresholds descending.

    Attributes:
      fpr: The false positive rates.
      tpr: The true positive rates.
      thresholds: The threshold of each point. The first is +inf.
    """

    fpr: Array
    tpr: Array
    thresholds: Array


class PrCurve(NamedTuple):
    """Points of the precision-recall curve, with thresholds descending.

    Attributes:
      precision: The precisions, which are 1 where no row is predicted positive.
      recall: The true positive rates.
      thresholds: The threshold of each point. The first is +inf.
    """

    precision: Array
    recall: Array
    thresholds: Array


@takes_readable
def confusion(
    x: Readable,
    thresholds: ArrayLike | None = None,
    *,
    per_label: bool | None = None,
    certain: bool = False,
) -> Confusion:
    """The confusion matrix at given thresholds, or at every threshold that `x` knows, descending.

    A row is predicted positive if `score >= threshold`, for the threshold that is returned. The
    default grid estimates the counts at the very threshold that you give. A fixed grid moves yours
    to the nearest of its own thresholds t, and counts `score > t` as TensorFlow does. So it returns
    the next float above t, and a score that equals t is predicted negative.

    Args:
      x: A state, a buffer or the result of `exact`.
      thresholds: Scores, in any shape.
      per_label: True gives each label its own thresholds: their leading axes are then the slice
        and label axes, as `operating_point` returns them, and a size of 1 is broadcast. False reads
        every label at every threshold. So does None, but it raises if the shape could mean either.
      certain: Estimate nothing. The default grid then moves a threshold down to one whose counts it
        knows, so that the returned threshold gives exactly the returned counts. It always knows
        those at 0, 0.5 and 1.

    Returns:
      The thresholds that were used and the four counts, with any slice and label axes first, and
      then the other axes of `thresholds`. Counts are float32, and so are rounded past `2**24`,
      except that a result of `exact` from outside jit gives float64.

    Raises:
      ValueError: `per_label` is None, and the shape of `thresholds` starts with the label axes.

    Examples:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1, 0, 1], [0.1, 0.5, 0.6, 0.8])
      >>> counts = jaxauc.confusion(state, 0.5)
      >>> print(counts.tp, counts.fp, counts.tn, counts.fn, counts.accuracy)
      2.0 1.0 1.0 0.0 0.75
    """
    if thresholds is None:
        if per_label:
            raise ValueError("per_label=True needs thresholds, with one for each label.")
        return Query(_at_every_cell, certain=certain, per_cell=True, stand_in=roc_area).read(x)
    thresholds = as_array("thresholds", thresholds)
    if isinstance(thresholds, np.ndarray) and not isinstance(x, Exact):
        # The scores were rounded to float32, so a threshold that equals one must be rounded too.
        thresholds = for_device(thresholds)
    elif isinstance(thresholds, np.ndarray) and thresholds.dtype.kind in "iu":
        # On a device, an int64 would wrap around. On the host, a float64 could round it.
        thresholds = thresholds.astype(np.longdouble if is_host_result(x) else np.float64)
    query = Query(_at_thresholds, certain=certain, is_slow=True, figures=_rates, cause=_NAN_GIVEN)
    return query.read(x, by_label=(_for_each_label(thresholds, task_of(x), per_label),))


def _for_each_label(thresholds: Array, task: Task, per_label: bool | None) -> Array:
    """The thresholds, with one first axis for the labels of all slices."""
    axes, shape = task.axes, thresholds.shape
    if per_label is None and axes and shape[: len(axes)] == axes:
        raise ValueError(
            f"thresholds has shape {shape}, which starts with the slice and label axes {axes}. To "
            "give each label its own threshold, as from `operating_point`, pass `per_label=True`. "
            "To read every label at every threshold, pass `per_label=False`."
        )
    if per_label:
        leading, shape = shape[: len(axes)], shape[len(axes) :]
        sizes = zip(leading, axes, strict=False)
        if len(leading) < len(axes) or any(given not in (1, full) for given, full in sizes):
            raise ValueError(
                "With per_label=True, the shape of thresholds starts with the slice and label axes "
                f"{axes}, or 1 for an axis that shares them; got {thresholds.shape}."
            )
    thresholds = thresholds if is_traced(thresholds) else to_host(thresholds)
    thresholds = namespace(thresholds).broadcast_to(thresholds, axes + shape)
    return thresholds.reshape(task.num_problems, *shape)


def _rates(counts: Confusion) -> tuple[Array, ...]:
    return counts.tpr, counts.fpr, counts.precision


def _at_every_cell(tally: Tally) -> Confusion:
    return points.at_every_cell(points.running_counts(sort_cells(tally)))


def _at_thresholds(tally: Tally, thresholds: Array) -> Confusion:
    cells, xp = sort_cells(tally), namespace(tally.positives)
    asked = thresholds.astype(cells.lowest.dtype).reshape(len(thresholds), -1)
    wanted = tally.source.snap(asked)
    if cells.is_estimate:
        is_asked = put(xp.zeros_like(cells.positives), points.cell_of(cells.lowest, wanted), 1)
        cells = with_ties_found(cells, priority=is_asked, number=wanted.shape[1])
    elif tally.source.binned:
        # With no estimate, counts are known only at a cell's own threshold.
        wanted = take(cells.thresholds, points.cell_of(cells.thresholds, wanted))
    counts = points.counts_at(cells, wanted)
    if may_be_true(is_nan := asked != asked):
        counts = jax.tree.map(lambda x: xp.where(is_nan, np.nan, x), counts)
    return jax.tree.map(lambda x: x.reshape(thresholds.shape), counts)


@takes_readable
def roc_curve(x: Readable, *, max_points: int | None = None, certain: bool = False) -> RocCurve:
    """The ROC curve: the true against the false positive rate, as the threshold falls.

    Its area is that of `compute`, to within the error of the grid. On a grid or under jit its
    length does not depend on the rows, so points can repeat.

    Args:
      x: A state, a buffer or the result of `exact`.
      max_points: Keep only this many points, evenly spaced along the curve and with both of its
        ends. A curve with no more distinct points than that keeps them all.
      certain: Estimate nothing. The default grid then gives only thresholds at which it knows the
        counts exactly.

    Returns:
      The points. Each array has any slice and label axes first.

    Examples:
      >>> result = jaxauc.exact([0, 1, 0, 1], [1.0, 3.0, 6.0, 8.0])
      >>> curve = jaxauc.roc_curve(result)
      >>> print(curve.fpr, curve.tpr)
      [0.  0.  0.5 0.5 1. ] [0.  0.5 0.5 1.  1. ]
    """
    query = Query(_curve, certain=certain, per_cell=True, stand_in=roc_area)
    return query.read(x, kind=RocCurve, max_points=_checked(max_points))


@takes_readable
def pr_curve(x: Readable, *, max_points: int | None = None, certain: bool = False) -> PrCurve:
    """The precision-recall curve, as the threshold falls. It starts at a precision of 1.

    On a grid or under jit its length does not depend on the rows, so points can repeat. Draw it in
    steps, since a straight line between two points overstates the precision.

    Args:
      x: A state, a buffer or the result of `exact`.
      max_points: Keep only this many points, evenly spaced along the curve and with both of its
        ends. A curve with no more distinct points than that keeps them all.
      certain: Estimate nothing. The default grid then gives only thresholds at which it knows the
        counts exactly.

    Returns:
      The points. Each array has any slice and label axes first.

    Examples:
      >>> result = jaxauc.exact([0, 1, 0, 1], [1.0, 3.0, 6.0, 8.0])
      >>> curve = jaxauc.pr_curve(result)
      >>> print(curve.recall, curve.precision.round(2))
      [0.  0.5 0.5 1.  1. ] [1.   1.   0.5  0.67 0.5 ]
    """
    query = Query(_curve, certain=certain, per_cell=True, stand_in=mean_precision)
    return query.read(x, kind=PrCurve, max_points=_checked(max_points))


def _checked(max_points: int | None) -> int | None:
    return None if max_points is None else whole_number("max_points", max_points, least=2)


def _curve(tally: Tally, *, kind: type, max_points: int | None) -> RocCurve | PrCurve:
    counts = _at_every_cell(tally)
    first = _rate(counts.fp) if kind is RocCurve else counts.precision
    return kind(*_thinned(first, _rate(counts.tp), counts.thresholds, max_points))


def _thinned(x: Array, y: Array, thresholds: Array, max_points: int | None) -> list[Array]:
    """Marks `max_points` even distances along each curve, and keeps the first point from each."""
    xp, length = namespace(x), x.shape[1]
    if max_points is None or length <= max_points:
        return [x, y, thresholds]
    steps: Any = sum(xp.nan_to_num(xp.abs(xp.diff(v, prepend=v[:, :1]))) for v in (x, y))
    mark, moves = xp.arange(max_points, dtype=x.dtype)[None], (steps > 0).astype(x.dtype)
    # If there is room for every distinct point, each counts as one step, so that all are kept.
    has_room = moves.sum(1, keepdims=True) < max_points
    distance = monotone_cumsum(xp.where(has_room, moves, steps))
    whole = distance[:, -1:]
    wanted = xp.where(has_room, mark, mark * whole / (max_points - 1))
    kept = search_rows(distance, xp.minimum(wanted, whole), "left")
    # The last point is named outright, because rounding can lose short steps at the end.
    last = last_true(moves > 0)[:, None]
    kept = xp.where(mark == max_points - 1, last, kept)
    return [take(field, kept) for field in (x, y, thresholds)]


def _rate(running: Array) -> Array:
    """Running counts over their total. With one divisor, rounding cannot make a curve step back."""
    return points.share(running, running[..., -1:])
