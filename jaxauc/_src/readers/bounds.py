"""Bounds on the error that binning makes. The notation is that of `areas`."""

import functools

import jax.numpy as jnp

from jaxauc._src.inputs.options import Average, BoundedCurve, curve_name
from jaxauc._src.numerics.backends import Array, ratio
from jaxauc._src.numerics.dispatch import to_device
from jaxauc._src.numerics.scans import sum_before
from jaxauc._src.readers import areas, averaging, reading
from jaxauc._src.readers.crowding import Estimated
from jaxauc._src.readers.points import precision
from jaxauc._src.readers.reading import Readable
from jaxauc._src.tally import Interval, Source, Split, Tally

# The bounds move outwards by 16 roundings of a float32 near 1, to cover their own arithmetic.
_ROUNDING = 2.0**-20


@reading.public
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

    Example:
      >>> state = jaxauc.update(jaxauc.init(num_thresholds=3), [0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> print("{:.2f} to {:.2f}".format(*jaxauc.bounds(state)))
      0.25 to 0.75
    """
    areas.check_options(average=average)
    curve = curve_name(curve, BoundedCurve)
    return Interval(*to_device(reading.read(_bounds, x, curve=curve, average=average)))


def _bounds(source: Source, reported: Tally, *, curve: BoundedCurve, average: Average) -> Estimated:
    roc, pooled = curve == "ROC", average == "micro"
    summarise = functools.partial(averaging.summarise, source, average=average, needs_negatives=roc)
    value = summarise(reported, areas.roc_area(reported) if roc else areas.mean_precision(reported))
    if not source.binned:
        return Estimated((value, value), None)

    if roc:
        worst, best = (source.tally(split, pooled=pooled) for split in (Split.WORST, Split.BEST))
        lower = summarise(worst, areas.roc_area(worst, tie=0.0))
        upper = summarise(best, areas.roc_area(best, tie=1.0))
    else:
        # No extreme splits: moving positives up can lower the average precision, by breaking ties.
        tally = source.tally(Split.CERTAIN, pooled=pooled)
        lower, upper = (summarise(tally, end) for end in _precision_range(tally))
    # The counts alone hold the exact value. An estimate can stray a little past what they allow.
    lower, upper = jnp.minimum(lower, value), jnp.maximum(upper, value)
    return Estimated(((lower - _ROUNDING).clip(0, 1), (upper + _ROUNDING).clip(0, 1)), None)


def _precision_range(tally: Tally) -> tuple[Array, Array]:
    """The average precision if each bin's positives follow its negatives, and if they lead, tied.

    These are `Σ [p - (F + n) log(1 + p / (T + F + n))] / P` and `Σ p (T + p) / (T + p + F) / P`.
    """
    p, tp, fp = tally.positives, sum_before(tally.positives), sum_before(tally.negatives)
    passed = fp + tally.negatives
    least = 1 - ratio(passed * areas.log_growth(p, tp + passed), p)
    return areas.over_positives(tally, least), areas.over_positives(tally, precision(tp + p, fp))
