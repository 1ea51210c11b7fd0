"""Sampling error, after DeLong, DeLong and Clarke-Pearson (1988).

A row's placement is the share of the other class that it is in the right order with. The AUC is the
mean placement of either class, and its variance is the sum of the two means' variances.
"""

import math
import statistics
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from jaxauc._src import areas, arrays, batch, causes, reading, sorting, whole_data
from jaxauc._src.arrays import Array, ArrayLike, namespace, ratio
from jaxauc._src.batch import Task
from jaxauc._src.bounds import Interval
from jaxauc._src.reading import Readable
from jaxauc._src.tally import Source, Split

_TOO_FEW = "a variance needs more than one row of each class, and weights count as rows"


class Comparison(NamedTuple):
    """The ROC AUC of model a less that of model b, its interval, and a two-sided test against 0."""

    difference: jax.Array
    interval: Interval
    z: jax.Array
    p_value: jax.Array


def _placements(positives: Array, negatives: Array) -> tuple[Array, Array]:
    """The placement of a positive and of a negative in each bin, from the top score down."""

    def share_above(mass: Array) -> Array:
        return ratio(arrays.sum_before(mass) + mass / 2, mass.sum(-1, keepdims=True))

    return 1 - share_above(negatives), share_above(positives)


def _variance_of_mean(deviations: Array, mass: Array) -> Array:
    """The variance of the mean of rows with these frequencies, or NaN for one row or less."""
    rows = mass.sum(-1)
    variance = ratio(ratio((mass * deviations**2).sum(-1), rows), rows - 1)
    return namespace(mass).where(rows > 1, variance, np.nan)


def _half_width(variance: Array, level: Array) -> Array:
    if isinstance(variance, jax.Array):
        level = jnp.asarray(level, variance.dtype)
        quantile = jnp.where((level > 0) & (level < 1), -special.ndtri((1 - level) / 2), np.nan)
        return quantile * jnp.sqrt(variance)
    return -statistics.NormalDist().inv_cdf((1 - float(level)) / 2) * np.sqrt(variance)


def confidence_interval(x: Readable, *, level: ArrayLike = 0.95) -> Interval:
    """DeLong's interval for the ROC AUC of the population that the rows were drawn from.

    Rows are taken to be independent, and weights to be frequencies: a weight of 2 is two rows.

    Args:
      x: A state, or the result of `exact`.
      level: The coverage, in (0, 1).

    Returns:
      Scalars, or one entry for each label, clipped to [0, 1].
    """
    level = batch.fraction("level", level, exclude=(0, 1))
    return Interval(*reading.to_device(reading.read(_interval, x, level, cause=_TOO_FEW)))


def _interval(source: Source, level: Array) -> tuple[Array, ...]:
    tally = source.tally(Split.ESTIMATED)
    auc = areas.roc_area(tally, tie=0.5)
    of_positives, of_negatives = _placements(tally.positives, tally.negatives)
    variance = _variance_of_mean(of_positives - auc[:, None], tally.positives)
    variance += _variance_of_mean(of_negatives - auc[:, None], tally.negatives)
    half, sound = _half_width(variance, level), reading.is_sound(source, tally)
    return tuple(
        reading.per_label(source, end.clip(0, 1), sound) for end in (auc - half, auc + half)
    )


def compare(
    labels: ArrayLike,
    scores_a: ArrayLike,
    scores_b: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    level: ArrayLike = 0.95,
) -> Comparison:
    """DeLong's paired test of whether two models differ in ROC AUC on the same rows.

    The input rules are those of `exact`, for one label. `level` is the interval's coverage. Models
    that order the rows alike give z = 0 and a p-value of 1.
    """
    labels, scores_a, _, mask = batch.arguments(labels, scores_a, None, mask, batch.as_array)
    scores_b = batch.as_array("scores_b", scores_b)
    level = batch.fraction("level", level, exclude=(0, 1))
    result, census = whole_data.run(_compare, labels, scores_a, scores_b, mask, level)
    reading.warn_if_nan(result, lambda: causes.of_area(*jax.device_get(census)) or _TOO_FEW)
    return reading.to_device(result)


def _row_placements(scores: Array, positives: Array, negatives: Array) -> Array:
    """The placement of each row, given its weight in either class."""
    xp = namespace(scores)
    keys = arrays.comparable(whole_data.sortable(scores))
    order = xp.argsort(keys)[::-1]
    run = sorting.number_runs(keys[order])
    p, n = (sorting.sum_runs(run, mass[order]) for mass in (positives, negatives))
    of_positives, of_negatives = _placements(p, n)
    run = run[xp.argsort(order)]
    return xp.where(positives > 0, of_positives[run], of_negatives[run])


def _compare(
    labels: Array, scores_a: Array, scores_b: Array, mask: Array | None, level: Array
) -> tuple[Comparison, tuple[Array, ...]]:
    xp = namespace(labels)
    placements, invalid = [], []
    for scores in scores_a, scores_b:
        rows = batch.prepare(Task(), labels, scores, None, mask)
        valid, positive = rows.valid().ravel(), rows.positive.ravel()
        positives, negatives = (
            batch.valid_weights(valid & kind, None) for kind in (positive, ~positive)
        )
        placements.append(_row_placements(rows.scores.ravel(), positives, negatives))
        invalid.append(rows.count_invalid()[0])

    gap = placements[0] - placements[1]
    difference = ratio((gap * positives).sum(), positives.sum())
    variance = _variance_of_mean(gap - difference, positives)
    variance += _variance_of_mean(gap - difference, negatives)
    half = _half_width(variance, level)
    z = ratio(difference, xp.sqrt(variance))
    erfc = math.erfc if xp is np else special.erfc
    interval: Any = (difference - half).clip(-1, 1), (difference + half).clip(-1, 1)
    fields: Any = difference, Interval(*interval), z, erfc(xp.abs(z) / math.sqrt(2))

    faults = xp.maximum(*invalid)
    defined = (faults == 0).all() & (variance >= 0)
    comparison = jax.tree.map(lambda field: xp.where(defined, field, np.nan), Comparison(*fields))
    return comparison, (faults, positives.sum()[None], negatives.sum()[None])
