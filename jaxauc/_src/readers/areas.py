"""Areas under the ROC and precision-recall curves.

In the formulas, a bin has masses p and n, the bins above it have T and F, and all have P and N.
"""

import jax
import numpy as np

from jaxauc._src.inputs import options
from jaxauc._src.inputs.options import Average, Curve, SummationMethod
from jaxauc._src.numerics.backends import Array, ArrayLike, namespace, ratio
from jaxauc._src.numerics.dispatch import to_device
from jaxauc._src.numerics.scans import sum_before
from jaxauc._src.readers import reading
from jaxauc._src.readers.averaging import summarise
from jaxauc._src.readers.reading import Readable
from jaxauc._src.tally import Source, Split, Tally


def compute(
    x: Readable,
    *,
    curve: Curve = "ROC",
    summation_method: SummationMethod = "careful_interpolation",
    average: Average = "macro",
) -> jax.Array:
    """The area under the curve. For ROC, the share of positive-negative pairs in the right order.

    Args:
      x: A state, or the result of `exact`.
      curve: "ROC" or "PR", in any letter case. The PR area is not the average precision.
      summation_method: How to cross a bin. "careful_interpolation" (or "interpolation") is the
        trapezoid for ROC, so that ties count half, and Davis and Goadrich's (2006) interpolation
        for PR. "trapezoidal", "minoring" and "majoring" take the mean, the lower and the higher of
        the curve's two ends. For PR, the last two are not bounds: see `bounds`.
      average: How to combine labels. "macro" is the mean, "weighted" weighs each by its positives,
        "micro" pools their rows, and None gives each. A label with no value is left out.

    Returns:
      The area. It is NaN after an invalid row, with no positives, or for ROC with no negatives.
    """
    curve = check_options(curve, summation_method, average)
    area = reading.read(_compute, x, curve=curve, method=summation_method, average=average)
    return to_device(area)


def check_options(
    curve: Curve = "ROC",
    summation_method: SummationMethod = "careful_interpolation",
    average: Average = "macro",
) -> Curve:
    """Checks the keywords of `compute`, and returns the curve in upper case."""
    options.one_of("summation_method", summation_method, SummationMethod)
    options.one_of("average", average, Average)
    return options.curve_name(curve)


def macro_roc_auc(source: Source) -> Array:
    return _compute(source, curve="ROC", method="interpolation", average="macro")


def _compute(source: Source, *, curve: Curve, method: SummationMethod, average: Average) -> Array:
    one_sided = method in ("minoring", "majoring")
    tally = source.tally(Split.CERTAIN if one_sided else Split.ESTIMATED, pooled=average == "micro")
    if curve == "ROC":
        area = roc_area(tally, tie={"minoring": 0.0, "majoring": 1.0}.get(method, 0.5))
    else:
        area = _pr_area(tally, method)
    return summarise(source, tally, area, average=average, needs_negatives=curve == "ROC")


def over_positives(tally: Tally, sums: Array) -> Array:
    """`Σ sums / P`, kept within [0, 1] against rounding."""
    return ratio(sums.sum(-1), tally.totals[0][:, 0]).clip(0, 1)


def roc_area(tally: Tally, *, tie: float) -> Array:
    """`1 - Σ p (F + (1 - tie) n) / (P N)`: a pair that shares a bin counts as `tie`."""
    outranking = sum_before(tally.negatives) + (1 - tie) * tally.negatives
    return 1 - over_positives(tally, tally.positives * ratio(outranking, tally.totals[1]))


def precision(tp: Array, fp: Array) -> Array:
    """`tp / (tp + fp)`, and 1 when no row is predicted positive."""
    return namespace(tp).where(fp == 0, 1, ratio(tp, tp + fp))


def log_growth(step: Array, start: Array) -> Array:
    """`log(1 + step / start)`, kept finite: where `start` is 0, its users multiply it by 0."""
    xp = namespace(step)
    return xp.log1p(xp.minimum(ratio(step, start), 1e30))


def _pr_area(tally: Tally, method: SummationMethod) -> Array:
    p, n = tally.positives, tally.negatives
    tp, fp = sum_before(p), sum_before(n)
    if method.endswith("interpolation"):
        # Across a bin, true positives grow in step with predicted positives.
        slope = ratio(p, p + n)
        intercept = tp * ratio(n, p + n) - fp * slope
        return over_positives(tally, slope * (p + intercept * log_growth(p + n, tp + fp)))
    xp = namespace(p)
    ends = precision(tp, fp), precision(tp + p, fp + n)
    if method == "trapezoidal":
        return over_positives(tally, p * (ends[0] + ends[1]) / 2)
    return over_positives(tally, p * (xp.minimum if method == "minoring" else xp.maximum)(*ends))


def average_precision(x: Readable, *, average: Average = "macro") -> jax.Array:
    """The mean, over the positives, of the precision at their score, as scikit-learn defines it.

    Args:
      x: A state, or the result of `exact`.
      average: As in `compute`.

    Returns:
      The average precision. It is 1 with no negatives, and NaN with no positives.

    Example:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> print(f"{jaxauc.average_precision(state):.4f}")
      0.8333
    """
    check_options(average=average)
    return to_device(reading.read(_average_precision, x, average=average))


def _average_precision(source: Source, *, average: Average) -> Array:
    tally = source.tally(Split.ESTIMATED, pooled=average == "micro")
    area = stepped_area(tally, tied_negatives=tally.negatives)
    return summarise(source, tally, area, average=average, needs_negatives=False)


def stepped_area(tally: Tally, *, tied_negatives: Array | float) -> Array:
    """`Σ p (T + p) / (T + p + F + tied_negatives) / P`."""
    p = tally.positives
    fp = sum_before(tally.negatives) + tied_negatives
    return over_positives(tally, p * precision(sum_before(p) + p, fp))


def partial_auc(
    x: Readable, max_fpr: ArrayLike, *, standardized: bool = True, average: Average = "macro"
) -> jax.Array:
    """The area under the ROC curve up to a false positive rate, where the curve is interpolated.

    Args:
      x: A state, or the result of `exact`.
      max_fpr: A scalar in (0, 1].
      standardized: Rescale the area so that chance is 0.5 and perfect is 1 (McClish, 1989), as
        scikit-learn's `max_fpr` does.
      average: As in `compute`.

    Returns:
      The area. It is NaN where the ROC AUC is.
    """
    check_options(average=average)
    max_fpr = options.fraction("max_fpr", max_fpr, exclude=(0,))
    area = reading.read(_partial_auc, x, max_fpr, standardized=standardized, average=average)
    return to_device(area)


def _partial_auc(source: Source, max_fpr: Array, *, standardized: bool, average: Average) -> Array:
    tally = source.tally(Split.ESTIMATED, pooled=average == "micro")
    xp, negatives = namespace(tally.positives), tally.totals[1]
    max_fpr = max_fpr.astype(negatives.dtype)
    # A bin's positives arrive evenly over its width. Each adds the room that is left after it.
    room = xp.maximum(max_fpr - ratio(sum_before(tally.negatives), negatives), 0)
    width = ratio(tally.negatives, negatives)
    mean_room = xp.where(width <= room, room - width / 2, room * ratio(room, width) / 2)
    mean_tpr = over_positives(tally, tally.positives * ratio(mean_room, max_fpr))
    chance = max_fpr / 2
    area = (1 + (mean_tpr - chance) / (1 - chance)) / 2 if standardized else mean_tpr * max_fpr
    area = xp.where((max_fpr > 0) & (max_fpr <= 1), area, np.nan)
    return summarise(source, tally, area, average=average, needs_negatives=True)
