"""Sampling error: the interval of the ROC AUC, DeLong's variance, and critical values."""

import math
import statistics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from jaxauc._src.inputs import options
from jaxauc._src.inputs.options import IntervalMethod
from jaxauc._src.numerics import backends, dispatch
from jaxauc._src.numerics.backends import Array, ArrayLike, exp, log1p, namespace, ratio
from jaxauc._src.readers import areas, reading
from jaxauc._src.readers.reading import Query, Readable, takes_readable
from jaxauc._src.tally import Interval, PerCell, Tally

TOO_FEW_ROWS = "a variance needs more than one row of each class"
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
    query = Query(roc_interval, needs="both classes", stand_in=areas.roc_area)
    interval, is_unknown = query.evaluate(x, level, frequencies=bool(frequencies), method=method)
    is_of_weights = not dispatch.is_traced(is_unknown) and np.any(is_unknown == 1)
    reading.warn_of_nan(x, interval, UNKNOWN_WEIGHTS if is_of_weights else _CAUSE, "both classes")
    return reading.for_user(x, interval)


def roc_interval(
    tally: Tally, level: Array, *, frequencies: bool = False, method: IntervalMethod = "logit"
) -> tuple[Interval, Array]:
    """Each label's `confidence_interval`, and 1 if it is NaN because of `UNKNOWN_WEIGHTS`."""
    auc, masses = areas.roc_area(tally), (tally.positives, tally.negatives)
    by_class = placements(*masses, tally.positives_above, tally.negatives_above)
    row_weights = (1.0, 1.0) if frequencies else tally.source.row_weights()
    weights_vary = (False, False) if frequencies else tally.source.weights_vary()
    xp, variances, sizes = namespace(auc), [], []
    is_unknown = xp.zeros_like(auc)
    for side, placement in enumerate(by_class):
        influences = influence(masses[side], row_weights[side])
        if backends.may_be_true(weights_vary[side]):
            shown = _as_hash_bits_show(influences, masses[side], tally.imbalances[side])
            influences = xp.where(weights_vary[side], shown, influences)
            is_unknown = xp.where(xp.isnan(influences[:, 0]), 1, is_unknown)
        variances.append(variance_of_mean(placement - auc[:, None], influences))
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
    factor = exp(student_critical(level, dof.clip(1)) * error / (auc * (1 - auc)))
    ends = auc / (auc + (1 - auc) * factor), auc / (auc + (1 - auc) / factor)

    prior = normal_critical(level, auc) ** 2 / sizes.min(0)  # This is Wilson's z² / n.
    half = xp.sqrt(prior * auc * (1 - auc) + prior**2 / 4)
    wilson = (((auc + prior / 2 + x) / (1 + prior)).clip(0, 1) for x in (-half, half))
    # An error within the rounding of the AUC is no error at all.
    is_flat = error <= 4 * float(np.finfo(auc.dtype).eps)
    return Interval(*(xp.where(is_flat, *pair) for pair in zip(wilson, ends, strict=True)))


def _as_hash_bits_show(influences: Array, mass: Array, imbalance: PerCell) -> Array:
    """Moves a class's `Σw²`, which a state records only in total, to the cells where it belongs.

    That matters if weights depend on the score. Give each row's weight a sign by its hash bit. For
    different scores the signs are independent, so the square of a cell's signed sum is an unbiased
    estimate of its `Σw²`, as in the AMS sketch. Ties add to that square, so it is used only if its
    sum comes within 50% of the recorded total. Otherwise the result is NaN.
    """
    squares = (ratio(mass, mass.sum(-1, keepdims=True)) * imbalance) ** 2
    recorded, seen = influences.sum(-1, keepdims=True), squares.sum(-1, keepdims=True)
    agrees = (abs(seen - recorded) < recorded / 2) | (recorded == 0)
    return namespace(mass).where(agrees, squares * ratio(recorded, seen), np.nan)


def placements(
    positives: Array, negatives: Array, positives_above: Array, negatives_above: Array
) -> tuple[Array, Array]:
    """The placement of a positive and of a negative in each cell.

    A row's placement is the share of the other class that it is in the right order with. The AUC is
    the mean placement of either class, and its variance is the sum of the two means' variances
    (DeLong, DeLong and Clarke-Pearson, 1988).
    """

    def share_above(mass: Array, above: Array) -> Array:
        return ratio(above + mass / 2, mass.sum(-1, keepdims=True))

    return 1 - share_above(negatives, negatives_above), share_above(positives, positives_above)


def influence(mass: Array, row_weight: Array | float = 1.0) -> Array:
    """Each cell's `Σw²` over the square of the total weight, given its `Σw² / Σw` as `row_weight`.

    These add up to one over the effective number of rows.
    """
    total = mass.sum(-1, keepdims=True)
    return ratio(mass, total) * (row_weight / namespace(mass).where(total > 0, total, 1))


def variance_of_mean(deviations: Array, influences: Array) -> Array:
    """The variance of a weighted mean, from the cells' deviations. NaN for one row or less."""
    per_row = influences.sum(-1)
    variance = ratio((influences * deviations**2).sum(-1), 1 - per_row).clip(0)
    # `per_row` is 1 over the effective number of rows. For one row, rounding can leave it just
    # under 1, which would give a huge variance in place of none.
    return namespace(influences).where((per_row > 0) & (per_row < 0.9999), variance, np.nan)


# Gauss-Legendre quadrature with this many points integrates Student's density to seven digits.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


def normal_critical(level: Array, like: Array) -> Array:
    """The z for which [-z, z] holds `level` of a standard normal, in the type of `like`.

    It is NaN if the level, a scalar, is outside (0, 1).
    """
    if isinstance(like, jax.Array):
        z = -special.ndtri(jnp.asarray((1 - level) / 2, like.dtype))
        return jnp.where((level > 0) & (level < 1), z, np.nan)
    return np.asarray(-statistics.NormalDist().inv_cdf((1 - float(level)) / 2))


def student_critical(level: Array, dof: Array) -> Array:
    """The t for which [-t, t] holds `level` of Student's distribution, for any `dof` from 1 up.

    With `t = √dof tan(angle)`, the angle's density is in proportion to `cos(angle)**(dof - 1)`.
    Newton's method finds the angle from Wallace's (1959) lower bound. JAX has no such quantile, and
    its `betainc` would put a loop in every program.
    """
    xp, z = namespace(dof), normal_critical(level, dof)
    shape, dof = (*dof.shape, len(_NODES)), dof[..., None]
    nodes, weights = (xp.broadcast_to(x.astype(dof.dtype), shape) for x in (_NODES, _WEIGHTS))
    # Past twelve standard deviations there is nothing left to integrate.
    top = xp.minimum(12 / xp.sqrt(dof), math.pi / 2)

    def density(angle: Array) -> Array:
        return exp((1 - dof) / 2 * log1p(xp.tan(angle) ** 2))

    def beyond(angle: Array) -> Array:
        half = (top - angle) / 2
        return half * (weights * density(angle + half * (nodes + 1))).sum(-1, keepdims=True)

    wanted = xp.asarray(1 - level, dof.dtype) * beyond(0 * top)
    angle = xp.arctan(xp.sqrt(xp.expm1(z**2 / dof)))
    for _ in range(4):
        angle = angle + (beyond(angle) - wanted) / density(angle)
    return (xp.sqrt(dof) * xp.tan(angle))[..., 0]


def two_sided_p_value(z: Array) -> Array:
    """The probability that a standard normal is further from 0 than `z`."""
    erfc: Any = special.erfc if isinstance(z, jax.Array) else np.vectorize(math.erfc, [float])
    return erfc(namespace(z).abs(z) / math.sqrt(2))
