"""Bounds on the error that binning makes. The notation is that of `areas`."""

from typing import NamedTuple

import jax

from jaxauc._src import areas, reading
from jaxauc._src.arrays import Array, sum_before
from jaxauc._src.reading import Readable
from jaxauc._src.tally import Source, Split, Tally

# The bounds move outwards by 16 roundings of a float32 near 1, to cover their own arithmetic.
_ROUNDING = 2.0**-20


class Interval(NamedTuple):
    """The two ends of an interval."""

    lower: jax.Array
    upper: jax.Array


def bounds(x: Readable, *, curve: str = "ROC", average: str | None = "macro") -> Interval:
    """An interval that holds both the exact value of the rows seen and the one that is reported.

    It covers the error of the grid, and says nothing of sampling: see `confidence_interval`. For a
    result of `exact`, both ends are the value.

    Args:
      x: A state, or the result of `exact`.
      curve: "ROC" bounds the ROC AUC, and "PR" the average precision.
      average: As in `compute`.

    Example:
      >>> state = jaxauc.update(jaxauc.init(num_thresholds=3), [0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> print("{:.2f} to {:.2f}".format(*jaxauc.bounds(state)))
      0.25 to 0.75
    """
    curve = areas.check_options(curve, average=average)
    return Interval(*reading.to_device(reading.read(_bounds, x, curve=curve, average=average)))


def _bounds(source: Source, *, curve: str, average: str | None) -> tuple[Array, Array]:
    def end(upper: bool) -> Array:
        # Moving positives up can lower the average precision, by breaking their ties.
        split = Split.CERTAIN if curve == "PR" else Split.BEST if upper else Split.WORST
        tally = source.tally(split, pooled=average == "micro")
        if curve == "ROC":
            area = areas.roc_area(tally, tie=float(upper) if source.binned else 0.5)
        elif not source.binned:
            area = areas.stepped_area(tally, tied_negatives=tally.negatives)
        else:
            area = areas.stepped_area(tally, tied_negatives=0) if upper else _least_precision(tally)
        area = reading.summarise(
            source, tally, area, average=average, needs_negatives=curve == "ROC"
        )
        return (area + (_ROUNDING if upper else -_ROUNDING)).clip(0, 1) if source.binned else area

    return end(upper=False), end(upper=True)


def _least_precision(tally: Tally) -> Array:
    """`Σ [p - (F + n) log(1 + p / (T + F + n))] / P`: a bin's positives follow its negatives."""
    p = tally.positives
    fp = sum_before(tally.negatives) + tally.negatives
    return areas.over_positives(tally, p - fp * areas.log_growth(p, sum_before(p) + fp))
