"""The sampling error of the ROC AUC."""

import numpy as np

from jaxauc._src.inputs import options
from jaxauc._src.inputs.explanations import holds_nan
from jaxauc._src.inputs.options import IntervalMethod
from jaxauc._src.numerics import means
from jaxauc._src.numerics.backends import Array, ArrayLike, exp, may_be_true, namespace, ratio
from jaxauc._src.numerics.distributions import normal_critical, student_critical
from jaxauc._src.numerics.means import TOO_FEW_ROWS
from jaxauc._src.readers import areas, crowding, reading
from jaxauc._src.readers.reading import Query
from jaxauc._src.state.sources import Readable, takes_readable, task_of
from jaxauc._src.tally import Interval, PerCell, Source, Tally

UNKNOWN_WEIGHTS = (
    "the weights differ within a class, and the counts do not show which scores have the heavy "
    "rows (use `jackknife`, or a buffer from `init(capacity=...)`)"
)
_CAUSE = (
    f"{TOO_FEW_ROWS}, and a state needs weights between about 1e-16 and 1e12 (if a weight stands "
    "for that many rows, pass `frequencies=True`)"
)


@takes_readable
def confidence_interval(
    x: Readable,
    *,
    level: ArrayLike = 0.95,
    frequencies: bool = False,
    method: IntervalMethod = "logit",
) -> Interval:
    """An interval for the ROC AUC of the population that the rows were drawn from.

    It uses the variance `V` of DeLong, DeLong and Clarke-Pearson (1988), which takes the rows to
    be independent. For rows that share a user or a patient, use `jackknife` or `bootstrap`.

    By default the ends are `sigmoid(logit(AUC) ± t √V / (AUC (1 - AUC)))`. Student's `t` has the
    degrees of freedom of Brunner and Munzel (2000), which widens the interval when one class has
    few rows. Where `V` is 0, as for a perfect order, it is Wilson's interval for the smaller class.

    A weight says how much a row stands for, as after sampling, balancing or `decay`. So scaling
    all of a class's weights changes nothing. A state takes weights from about 1e-16 to 1e12. If
    they differ within a class, it must also see which scores have the heavy rows. It cannot on a
    fixed grid, or if many scores tie, and then gives NaN: use `jackknife` or a buffer.

    Args:
      x: A state, a buffer or the result of `exact`.
      level: The coverage, in (0, 1).
      frequencies: A weight is a number of rows that were really seen, so that 2 is two rows.
      method: "logit", or "wald" for `AUC ± z √V` clipped to [0, 1], which is what pROC gives.
        Wald's interval is too narrow on small samples and for an AUC near 1.

    Returns:
      The two ends: scalars, or one entry for each slice and label. They are NaN unless each class
      has more than one row.

    Examples:
      >>> result = jaxauc.exact([0, 0, 1, 0, 1, 1] * 5, range(30))
      >>> print("{:.2f} to {:.2f}".format(*jaxauc.confidence_interval(result)))
      0.36 to 0.77
    """
    level = options.fraction("level", level, exclude=(0, 1))
    method = options.one_of("method", method, IntervalMethod)
    how = ("frequencies", bool(frequencies)), ("method", method)
    query = Query(roc_interval, how, needs="both classes", stand_in=areas.roc_area)
    (interval, is_unknown), doubt = reading.evaluate(query, x, level)
    crowding.warn_of(doubt, task_of(x))
    if holds_nan(interval):
        flags, is_unknown = np.isnan(interval.lower).ravel(), np.ravel(is_unknown == 1)
        causes = [UNKNOWN_WEIGHTS] * is_unknown.any().item() + [_CAUSE] * (
            flags > is_unknown
        ).any().item()
        reading.warn_of_nan(x, flags, ", or ".join(causes), needs="both classes")
    return reading.for_user(x, interval)


def roc_interval(
    source: Source,
    tally: Tally,
    level: Array,
    *,
    frequencies: bool = False,
    method: IntervalMethod = "logit",
) -> tuple[Interval, Array]:
    """Each label's `confidence_interval`, and 1 if it is NaN because of `UNKNOWN_WEIGHTS`."""
    auc, masses = areas.roc_area(tally), (tally.positives, tally.negatives)
    placements = means.placements(*masses, tally.positives_above, tally.negatives_above)
    row_weights = (1.0, 1.0) if frequencies else source.row_weights()
    weights_vary = (False, False) if frequencies else source.weights_vary()
    xp, variances, sizes = namespace(auc), [], []
    is_unknown = xp.zeros_like(auc)
    for side, placement in enumerate(placements):
        influences = means.influence(masses[side], row_weights[side])
        if may_be_true(weights_vary[side]):
            shown = _as_signs_show(influences, masses[side], tally.balances[side])
            influences = xp.where(weights_vary[side], shown, influences)
            is_unknown = xp.where(xp.isnan(influences[:, 0]), 1, is_unknown)
        variances.append(means.variance_of_mean(placement - auc[:, None], influences))
        sizes.append(1 / influences.sum(-1))
    if method == "logit":
        return _on_logit_scale(auc, xp.stack(variances), xp.stack(sizes), level), is_unknown
    half = normal_critical(level, auc) * xp.sqrt(variances[0] + variances[1])
    return Interval((auc - half).clip(0, 1), (auc + half).clip(0, 1)), is_unknown


def _on_logit_scale(auc: Array, variances: Array, sizes: Array, level: Array) -> Interval:
    """`variances` has each class's part of the variance, and `sizes` its effective count."""
    xp, error = namespace(auc), namespace(auc).sqrt(variances.sum(0))
    # This is Welch and Satterthwaite's formula.
    dof = 1 / (ratio(variances, variances.sum(0, keepdims=True)) ** 2 / (sizes - 1)).sum(0)
    odds = exp(student_critical(level, dof.clip(1)) * error / (auc * (1 - auc)))
    ends = auc / (auc + (1 - auc) * odds), auc / (auc + (1 - auc) / odds)

    prior = normal_critical(level, auc) ** 2 / sizes.min(0)
    half = xp.sqrt(prior * auc * (1 - auc) + prior**2 / 4)
    wilson = (((auc + prior / 2 + x) / (1 + prior)).clip(0, 1) for x in (-half, half))
    # An error within the rounding of the AUC is no error at all.
    is_flat = error <= 4 * float(np.finfo(auc.dtype).eps)
    return Interval(*(xp.where(is_flat, *pair) for pair in zip(wilson, ends, strict=True)))


def _as_signs_show(influences: Array, mass: Array, balance: PerCell) -> Array:
    """Moves a class's `Σw²`, which a state records only in total, to the cells where it belongs.

    That matters if weights depend on the score. Distinct scores have independent signs, so the
    square of a cell's signed mass is an unbiased estimate of its `Σw²`. Ties add to that square,
    so it is used only if its sum comes within a half of the recorded total. Otherwise this is NaN.
    """
    squares = (ratio(mass, mass.sum(-1, keepdims=True)) * balance) ** 2
    recorded, seen = influences.sum(-1, keepdims=True), squares.sum(-1, keepdims=True)
    agrees = (abs(seen - recorded) < recorded / 2) | (recorded == 0)
    return namespace(mass).where(agrees, squares * ratio(recorded, seen), np.nan)
