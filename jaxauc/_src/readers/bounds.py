"""Bounds on the error that binning makes. The notation is that of `areas`."""

from typing import Any

from jaxauc._src.inputs.options import Average, BoundedCurve, curve_name
from jaxauc._src.numerics.backends import Array, namespace, ratio
from jaxauc._src.numerics.floats import ordinal
from jaxauc._src.readers import areas, reading
from jaxauc._src.readers.crowding import Estimated
from jaxauc._src.readers.points import precision
from jaxauc._src.state.sources import Readable, takes_readable
from jaxauc._src.tally import Interval, Source, Split, Tally

# The bounds move outwards by 16 roundings of a float32 near 1, to cover their own arithmetic.
_ROUNDING = 2.0**-20


@takes_readable
def bounds(x: Readable, *, curve: BoundedCurve = "ROC", average: Average = "macro") -> Interval:
    """An interval that holds both the exact value of the rows seen and the one that is reported.

    It covers the error of the grid, and says nothing of sampling: see `confidence_interval`. For a
    result of `exact`, both ends are the value.

    Args:
      x: A state, a buffer or the result of `exact`.
      curve: "ROC" bounds the ROC AUC, and "PR" the average precision.
      average: As in `compute`.

    Returns:
      The lower and the upper end, each shaped as the result of `compute`.

    Examples:
      >>> state = jaxauc.update(jaxauc.init(num_thresholds=3), [0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> print("{:.2f} to {:.2f}".format(*jaxauc.bounds(state)))
      0.25 to 0.75
    """
    areas.check_options(average=average)
    curve = curve_name(curve, BoundedCurve)
    needs = "both classes" if curve == "ROC" else "positives"
    return reading.read(_bounds, x, curve=curve, average=average, needs=needs)


def _bounds(source: Source, reported: Tally, *, curve: BoundedCurve) -> Estimated:
    value: Any = areas.roc_area(reported) if curve == "ROC" else areas.mean_precision(reported)
    if not source.binned:
        return Estimated(Interval(value, value), None)
    lower, upper = _by_counts_alone(source, curve=curve)
    # The counts alone hold the exact value. An estimate can stray a little past what they allow.
    lower, upper = namespace(value).minimum(lower, value), namespace(value).maximum(upper, value)
    return Estimated(Interval((lower - _ROUNDING).clip(0, 1), (upper + _ROUNDING).clip(0, 1)), None)


def _by_counts_alone(source: Source, *, curve: BoundedCurve) -> tuple[Array, Array]:
    if curve == "PR":
        # No extreme splits: moving positives up can lower the average precision, by breaking ties.
        return _precision_range(source.tally(Split.CERTAIN))
    return areas.roc_area(source.tally(Split.WORST)), areas.roc_area(source.tally(Split.BEST))


def _precision_range(tally: Tally) -> tuple[Array, Array]:
    """The average precision if each cell's positives follow its negatives, and if they lead, tied.

    These are `Σ [p - (F + n) log(1 + p / (T + F + n))] / P` and `Σ p (T + p) / (T + p + F) / P`.
    A cell of one float is a tie at both ends.
    """
    p, tp, fp = tally.positives, tally.positives_above, tally.negatives_above
    passed = fp + tally.negatives
    least = 1 - ratio(passed * areas.log_growth(p, tp + passed), p)
    is_one_float, as_a_tie = (
        ordinal(tally.lowest) == ordinal(tally.highest),
        precision(tp + p, passed),
    )
    lower, upper = (
        namespace(p).where(is_one_float, as_a_tie, x) for x in (least, precision(tp + p, fp))
    )
    return areas.over_positives(tally, lower), areas.over_positives(tally, upper)
