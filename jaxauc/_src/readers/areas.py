"""Areas under the ROC and precision-recall curves.

In the formulas, a cell has masses p and n, the cells above it have T and F, and all have P and N.
"""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxauc._src.inputs import options
from jaxauc._src.inputs.options import Average, Curve, SummationMethod
from jaxauc._src.inputs.rules import Needs
from jaxauc._src.numerics import backends
from jaxauc._src.numerics.backends import Array, ArrayLike, may_be_true, namespace, ratio
from jaxauc._src.numerics.indexing import pad, sum_after, sum_before
from jaxauc._src.readers.points import precision, sort_cells
from jaxauc._src.readers.reading import Mean, Query, Readable, takes_readable
from jaxauc._src.tally import Tally


@takes_readable
def compute(
    x: Readable,
    *,
    curve: Curve = "ROC",
    summation_method: SummationMethod = "careful_interpolation",
    average: Average = "macro",
) -> jax.Array:
    """The area under the ROC curve, or under a precision-recall curve.

    The ROC AUC is the chance that a random positive scores above a random negative, with ties
    counting half. Chance gives 0.5 and a perfect order 1. With weights w, over positives i and
    negatives j,

        AUC = Σ wᵢ wⱼ ([sᵢ > sⱼ] + [sᵢ = sⱼ] / 2) / Σ wᵢ wⱼ

    Args:
      x: A state, a buffer or the result of `exact`.
      curve: "ROC", "PR" or "PRGAIN", in any letter case. The PR area is TensorFlow's, and is not
        `average_precision`. "PRGAIN" is the area under precision gain against recall gain (Flach
        and Kull, 2015), for which chance gives 0.
      summation_method: How to cross a tie, or a bin of a grid. "careful_interpolation" (or
        "interpolation") is the trapezoid for ROC, and Davis and Goadrich's (2006) interpolation for
        PR. "trapezoidal", "minoring" and "majoring" take the mean, the lower and the higher of the
        curve's two ends. For PR, the last two are not bounds on the exact area.
      average: How to combine labels. "macro" is the mean, "weighted" weighs each by its positives,
        "micro" pools their rows, and None gives each. A label with no value is left out of a mean.

    Returns:
      The area. It is NaN after an invalid row, or if there are no positives. The ROC and PR-gain
      areas are also NaN if there are no negatives.

    Examples:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> print(jaxauc.compute(state), f"{jaxauc.compute(state, curve='PR'):.4f}")
      0.75 0.7973
    """
    return Area.of(curve, summation_method, average)(x)


@dataclasses.dataclass(frozen=True)
class Area:
    """`compute`, with its options checked and fixed. Pickled CLU metrics name this class.

    Attributes:
      curve: The curve's name, in upper case.
      method: The summation method.
      average: How to combine labels, or a weight for each label.
      as_keras: Give Keras's number where that differs from the definition. Keras's majoring takes
        the precision of no rows to be 0, and its PR gain starts at a threshold and not at the
        point, between two thresholds, where the recall gain is 0.
    """

    curve: Curve = "ROC"
    method: SummationMethod = "careful_interpolation"
    average: Mean = "macro"
    as_keras: bool = False

    @classmethod
    def of(cls, curve: Curve, method: SummationMethod, average: Average) -> "Area":
        """Checks the keywords of `compute`."""
        options.one_of("summation_method", method, SummationMethod)
        return cls(options.curve_name(curve), method, options.one_of("average", average, Average))

    def __call__(self, x: Readable) -> jax.Array:
        one_sided = self.method in ("minoring", "majoring")
        needs: Needs = "positives" if self.curve == "PR" else "both classes"
        query = Query(_area, self.average, needs, certain=one_sided, is_slow=self.curve == "PRGAIN")
        return query.read(x, curve=self.curve, method=self.method, as_keras=self.as_keras)


def _area(tally: Tally, *, curve: Curve, method: SummationMethod, as_keras: bool) -> Array:
    if curve == "ROC":
        return roc_area(tally, tie={"minoring": 0.0, "majoring": 1.0}.get(method))
    if curve == "PRGAIN":
        return _gain_area(sort_cells(tally), method, as_keras)
    return _pr_area(tally, method, as_keras)


def over_positives(tally: Tally, values: Array) -> Array:
    """The mean over the positives of their cells' values, kept within [0, 1] against rounding."""
    positives, total = tally.positives, tally.totals[0]
    if may_be_true(is_tiny := total < 2.0**-40):
        # Products of tiny weights would underflow. Any large power of two scales them exactly.
        scale = namespace(total).where(is_tiny, 2.0**60, 1).astype(total.dtype)
        positives, total = positives * scale, total * scale
    return ratio(backends.dot(positives, values), total[:, 0]).clip(0, 1)


def roc_area(tally: Tally, *, tie: float | None = None) -> Array:
    """The ROC AUC of each label: `1 - Σ p (F + (1 - tie) n) / (P N)`.

    A pair that shares a cell counts as `tie`. By default that is a half, plus half its order bias.
    """
    in_order = (1 + tally.order_bias) / 2 if tie is None else tie
    outranking = (1 - in_order) * tally.negatives + tally.negatives_above
    return 1 - over_positives(tally, ratio(outranking, tally.totals[1]))


def log_growth(step: Array, start: Array) -> Array:
    """`log(1 + step / start)`, kept finite. Where `start` is 0, callers multiply it by 0."""
    return backends.log1p(ratio(step, start).clip(max=1e30))


def _pr_area(tally: Tally, method: SummationMethod, as_keras: bool) -> Array:
    """The area under the precision-recall curve of each label, as TensorFlow defines it."""
    p, n = tally.positives, tally.negatives
    # If a cell's positives tend to be on top, it is as if fewer negatives came before them.
    tp, fp = tally.positives_above, (tally.negatives_above - n * tally.order_bias / 2).clip(0)
    if method.endswith("interpolation"):
        # Across a cell, true positives grow in step with predicted positives. So the precision is
        # `slope + intercept / predicted`, whose integral has a logarithm.
        slope = ratio(p, p + n)
        intercept = tp * ratio(n, p + n) - fp * slope
        return over_positives(tally, slope + ratio(intercept * log_growth(p + n, tp + fp), p + n))
    start = ratio(tp, tp + fp) if as_keras and method == "majoring" else precision(tp, fp)
    return over_positives(tally, _height(start, precision(tp + p, fp + n), method))


def _height(start: Array, end: Array, method: SummationMethod) -> Array:
    """The height of a curve across a cell, from the heights at its two ends."""
    if method in ("minoring", "majoring"):
        xp = namespace(start)
        return (xp.minimum if method == "minoring" else xp.maximum)(start, end)
    return (start + end) / 2


def _gain_area(tally: Tally, method: SummationMethod, as_keras: bool) -> Array:
    """The area under the PR-gain curve of a tally whose cells are in order.

    Precision gain is `1 - FPR / TPR`. Recall gain is `1 - (P / N) (1 - TPR) / TPR`, from 0 up.
    """
    xp, odds = namespace(tally.positives), ratio(*tally.totals)
    p, n = ratio(tally.positives, tally.totals[0]), ratio(tally.negatives, tally.totals[1])
    tpr, fpr = (sum_before(pad(x, 0, 1)) for x in (p, n))
    fnr = pad(sum_after(p) + p, 0, 1)
    recall_gain = xp.where(tpr > 0, 1 - ratio(odds * fnr, tpr), 0).clip(0)
    if not as_keras:
        # The curve starts where it crosses a recall gain of 0, at a TPR of P / (P + N). `passed`
        # is the share of each cell that lies above that point.
        start = odds / (1 + odds)
        passed = ratio((start - tpr[:, :-1]).clip(0, p), p)
        passed = xp.where(p > 0, passed, (tpr[:, :-1] < start).astype(p.dtype))
        fpr = xp.where(tpr < start, (n * passed).sum(1, keepdims=True), fpr)
        tpr = xp.maximum(tpr, start)
    gain = 1 - ratio(xp.where(tpr > 0, fpr, 0), tpr)
    return (xp.diff(recall_gain) * _height(gain[:, :-1], gain[:, 1:], method)).sum(-1)


@takes_readable
def average_precision(x: Readable, *, average: Average = "macro") -> jax.Array:
    """The mean, over the positives, of the precision at their score, as scikit-learn defines it.

    That is `Σ (recallₖ - recallₖ₋₁) precisionₖ` over the distinct scores k, from the top down.
    Chance gives the share of rows that are positive, so it says more than the ROC AUC when those
    are rare.

    Args:
      x: A state, a buffer or the result of `exact`.
      average: How to combine labels. "macro" is the mean, "weighted" weighs each by its positives,
        "micro" pools their rows, and None gives each. A label with no value is left out of a mean.

    Returns:
      The average precision. It is 1 if there are no negatives, and NaN if there are no positives.

    Examples:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> print(f"{jaxauc.average_precision(state):.4f}")
      0.8333
    """
    options.one_of("average", average, Average)
    return Query(mean_precision, average, "positives").read(x)


def mean_precision(tally: Tally) -> Array:
    """The average precision of each label.

    A positive is outranked by all higher cells, by the rows of its own cell that tie with it, and
    by some of the other rows there. If a share t ties, the cell is taken to be 1 / t equal ties in
    a random order. The share that outranks the positive then has a mean of (1 + t) / 2 and a
    variance of (1 - t²) / 12. The precision is averaged at one standard deviation to either side.
    """
    p, n, (of_positives, of_negatives) = tally.positives, tally.negatives, tally.imbalances
    # These are the shares of the cell's positives, and of its negatives, that tie with a positive.
    tied_p: Any = of_positives**2
    tied_n: Any = of_positives * of_negatives
    tp = tally.positives_above + p * ((1 + tied_p) / 2)
    fp = tally.negatives_above + n * ((1 + tied_n - tally.order_bias) / 2)
    # The imbalances are one number if every cell is a tie. Then there is no share to average over.
    if not np.ndim(tied_p):
        return over_positives(tally, precision(tp, fp))
    more_tp, more_fp = (m * ((1 - t**2).clip(0) / 12) ** 0.5 for m, t in ((p, tied_p), (n, tied_n)))
    both = precision(tp - more_tp, (fp - more_fp).clip(0)) + precision(tp + more_tp, fp + more_fp)
    return over_positives(tally, both / 2)


@takes_readable
def partial_auc(
    x: Readable, max_fpr: ArrayLike, *, standardized: bool = True, average: Average = "macro"
) -> jax.Array:
    """The area under the ROC curve up to a false positive rate, where the curve is interpolated.

    It judges only the top of the ranking, which is all that matters when false alarms are costly.

    Args:
      x: A state, a buffer or the result of `exact`.
      max_fpr: The false positive rate f at which the area ends, a scalar in (0, 1].
      standardized: Rescale the area A to `(1 + (A - f² / 2) / (f - f² / 2)) / 2`, so that chance
        gives 0.5 and a perfect order 1 (McClish, 1989). scikit-learn's `max_fpr` does the same.
      average: How to combine labels. "macro" is the mean, "weighted" weighs each by its positives,
        "micro" pools their rows, and None gives each. A label with no value is left out of a mean.

    Returns:
      The area. It is NaN if there are no positives or no negatives.

    Examples:
      >>> result = jaxauc.exact([0, 1, 0, 1], [1.0, 3.0, 6.0, 8.0])
      >>> print(jaxauc.partial_auc(result, 0.5, standardized=False))
      0.25
    """
    options.one_of("average", average, Average)
    max_fpr = options.fraction("max_fpr", max_fpr, exclude=(0,))
    return Query(partial_area, average, "both classes").read(x, max_fpr, standardized=standardized)


def partial_area(tally: Tally, max_fpr: Array, *, standardized: bool = True) -> Array:
    """The partial ROC area. Each positive adds what the negatives above it leave of `max_fpr`."""
    xp, max_fpr = namespace(tally.negatives), max_fpr.astype(tally.negatives.dtype)
    width = ratio(tally.negatives, tally.totals[1])
    room = (max_fpr - ratio(tally.negatives_above, tally.totals[1])).clip(0)
    # In the cell that the limit cuts, positives arrive evenly over its width.
    if_cut = room * ratio(room, width) / 2
    mean_room = xp.where(width <= room, room - width * ((1 - tally.order_bias) / 2), if_cut)
    mean_tpr, chance = over_positives(tally, ratio(mean_room, max_fpr)), max_fpr / 2
    area = (1 + (mean_tpr - chance) / (1 - chance)) / 2 if standardized else mean_tpr * max_fpr
    return xp.where((max_fpr > 0) & (max_fpr <= 1), area, np.nan)
