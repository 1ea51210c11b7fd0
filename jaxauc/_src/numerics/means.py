"""Means and their sampling error, for NumPy and JAX alike."""

import numpy as np

from jaxauc._src.numerics.backends import Array, namespace, ratio


def mean_of_defined(
    values: Array, defined: Array, weights: Array | None = None, are_errors: bool = False
) -> Array:
    """The mean of the values that are defined, along the last axis, or NaN if none is.

    With `are_errors`, the values are errors of independent terms, and it gives the error of the
    mean.
    """
    xp = namespace(values)
    weights = defined.astype(values.dtype) if weights is None else xp.where(defined, weights, 0)
    weights = ratio(weights, weights.max(-1, keepdims=True, initial=0))
    terms = xp.where(defined, values, 0) * weights
    total = xp.linalg.norm(terms, axis=-1) if are_errors else terms.sum(-1)
    return xp.where(defined.any(-1), ratio(total, weights.sum(-1)), np.nan)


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
    return namespace(influences).where((per_row > 0) & (per_row < 0.9999), variance, np.nan)


TOO_FEW_ROWS = "a variance needs more than one row of each class"
