"""Bounds on the error that a grid makes. The notation is that of `areas`."""

from typing import Any

from jaxauc._src.inputs.options import Average, BoundedCurve, curve_name, one_of
from jaxauc._src.inputs.rules import Needs
from jaxauc._src.numerics.backends import Array, namespace, ordinal, ratio
from jaxauc._src.readers import areas
from jaxauc._src.readers.points import precision
from jaxauc._src.readers.reading import Query, Readable, takes_readable
from jaxauc._src.tally import Interval, Split, Tally

# The bounds move outwards by 16 roundings of a float32 near 1, to cover their own arithmetic.
_MARGIN = 2.0**-20


@takes_readable
def bounds(x: Readable, *, curve: BoundedCurve = "ROC", average: Average = "macro") -> Interval:
    """An interval that is certain to hold the exact ROC AUC or average precision of the rows.

    That is the value once the scores are rounded to float32, as a state or a buffer takes them.

    A grid does not know the order of the rows in one cell. The ends put those in the worst and in
    the best order, and are then stretched to hold the reported value. They say nothing of sampling,
    for which there is `confidence_interval`. For a buffer or a result of `exact`, both ends are the
    value.

    Args:
      x: A state, a buffer or the result of `exact`.
      curve: "ROC" bounds the ROC AUC. "PR" bounds `average_precision`, and not
        `compute(curve="PR")`.
      average: How to combine labels. "macro" is the mean, "weighted" weighs each by its positives,
        "micro" pools their rows, and None gives each. A label with no value is left out of a mean.

    Returns:
      The lower and the upper end, each shaped as the result of `compute`.

    Examples:
      >>> state = jaxauc.update(jaxauc.init(num_thresholds=3), [0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> print("{:.2f} to {:.2f}".format(*jaxauc.bounds(state)))
      0.25 to 0.75
    """
    average, curve = one_of("average", average, Average), curve_name(curve, BoundedCurve)
    needs: Needs = "both classes" if curve == "ROC" else "positives"
    return Query(_bounds, average, needs, is_slow=True, figures=None).read(x, curve=curve)


def _bounds(reported: Tally, *, curve: BoundedCurve) -> Interval:
    value: Any = areas.roc_area(reported) if curve == "ROC" else areas.mean_precision(reported)
    if not (source := reported.source).binned:
        return Interval(value, value)
    if curve == "ROC":
        lower, upper = (source.read(split, areas.roc_area) for split in (Split.WORST, Split.BEST))
    else:
        # Moving positives up can lower the average precision, by breaking their ties. So the best
        # and the worst split would bound nothing here.
        lower, upper = source.read(Split.CERTAIN, _precision_range)
    # Those ends already enclose the exact value, but an estimate can stray a little past them.
    lower, upper = namespace(value).minimum(lower, value), namespace(value).maximum(upper, value)
    return Interval((lower - _MARGIN).clip(0, 1), (upper + _MARGIN).clip(0, 1))


def _precision_range(tally: Tally) -> tuple[Array, Array]:
    """The lowest and the highest average precision that any order within the cells could give.

    The lowest has each cell's positives below its negatives, and the highest has them above and
    tied. A cell that spans one float is a tie in both.

        lowest = Σ [p - (F + n) log(1 + p / (T + F + n))] / P
        highest = Σ p (T + p) / (T + p + F) / P
    """
    p, tp, fp = tally.positives, tally.positives_above, tally.negatives_above
    fp_after = fp + tally.negatives
    least = 1 - ratio(fp_after * areas.log_growth(p, tp + fp_after), p)
    is_tie, tied = ordinal(tally.lowest) == ordinal(tally.highest), precision(tp + p, fp_after)
    lower, upper = (namespace(p).where(is_tie, tied, x) for x in (least, precision(tp + p, fp)))
    return areas.over_positives(tally, lower), areas.over_positives(tally, upper)
