"""DeLong's paired test of two models."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxauc._src.exact import sorting
from jaxauc._src.inputs import options, rules
from jaxauc._src.inputs.conversion import Inputs, as_array, as_ids, inputs_of
from jaxauc._src.inputs.explanations import explain_totals, warn_if_nan
from jaxauc._src.inputs.options import Task
from jaxauc._src.inputs.rules import LabelTotals, prepare
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import Array, ArrayLike, comparable, namespace, ratio
from jaxauc._src.numerics.histogram import sum_runs
from jaxauc._src.numerics.indexing import number_ids, number_runs, sum_before
from jaxauc._src.readers import intervals
from jaxauc._src.readers.intervals import TOO_FEW_ROWS, normal_critical, two_sided_p_value
from jaxauc._src.tally import Interval


class Comparison(NamedTuple):
    """The result of DeLong's paired test.

    Attributes:
      difference: The ROC AUC of model a less the ROC AUC of model b.
      interval: The confidence interval of the difference.
      z: The difference over its standard error.
      p_value: The two-sided p-value of no difference. Outside jit it is a NumPy float64.
    """

    difference: jax.Array
    interval: Interval
    z: jax.Array
    p_value: Array


def compare(
    labels: ArrayLike,
    scores_a: ArrayLike,
    scores_b: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    level: ArrayLike = 0.95,
    num_labels: int | None = None,
    clusters: ArrayLike | None = None,
) -> Comparison:
    """DeLong's paired test of whether two models differ in ROC AUC on the same rows.

    Two models make many of the same errors, so their difference is known far better than their own
    intervals suggest. The test is of `z = difference / standard error` against a normal
    distribution (DeLong, DeLong and Clarke-Pearson, 1988). For a stream, or for another figure, use
    `jackknife`.

    Args:
      labels: Booleans, or 0 and 1 in any type.
      scores_a: The scores of one model.
      scores_b: The scores of the other model, for the same rows.
      weights: Sampling weights, which say how much each row stands for. Their scale does not
        matter.
      mask: False for rows to ignore.
      level: The coverage of the interval, in (0, 1).
      num_labels: The size of the last axis, if that holds labels. Each is tested on its own.
      clusters: An integer id for each row, such as its patient or user, if rows are not
        independent. The variance is then Obuchowski's (1997), which needs some dozens of clusters.

    Returns:
      The difference, a minus b, with its interval and test. Models that order the rows alike give
      z = 0 and a p-value of 1.

    Examples:
      >>> labels = [0, 0, 0, 1, 1, 1]
      >>> result = jaxauc.compare(labels, [1, 2, 3, 4, 5, 6], [1, 5, 3, 4, 2, 6])
      >>> print(f"{result.difference:.2f} {result.p_value:.2f}")
      0.33 0.22
    """
    inputs = inputs_of(labels, scores_a, weights, mask)
    level = options.fraction("level", level, exclude=(0, 1))
    task, scores_b = Task.of(num_labels, None), as_array("scores_b", scores_b)
    ids = None if clusters is None else as_ids("clusters", clusters)
    result, counted = dispatch.host_first(_compare, inputs, scores_b, ids, level, task=task)
    too_few = TOO_FEW_ROWS if ids is None else "each class needs rows in more than one cluster"
    warn_if_nan(result, lambda: explain_totals(counted, task) or too_few)
    # A float32 cannot hold the p-value of a z above 13.
    return dispatch.to_device(result)._replace(p_value=result.p_value)


def row_placements(scores: Array, positives: Array, negatives: Array) -> Array:
    """The share of the other class that each row is in the right order with, by weight."""
    xp = namespace(scores)
    keys = comparable(sorting.sortable(scores))
    order = xp.argsort(keys)[::-1]
    run = number_runs(keys[order])
    p, n = (sum_runs(run, mass[order]) for mass in (positives, negatives))
    of_positives, of_negatives = intervals.placements(p, n, sum_before(p), sum_before(n))
    run = run[xp.argsort(order)]
    return xp.where(positives > 0, of_positives[run], of_negatives[run])


def _compare(
    inputs: Inputs, scores_b: Array, clusters: Array | None, level: Array, *, task: Task
) -> tuple[Comparison, LabelTotals]:
    xp = namespace(scores_b)
    placements, invalid = [], []
    for scores in inputs.scores, scores_b:
        batch = prepare(task, inputs._replace(scores=scores))
        columns = batch.scores, batch.valid_weights(), batch.positive
        scores, weights, positive = (x.reshape(-1, task.size).T for x in columns)
        positives, negatives = xp.where(positive, weights, 0), xp.where(positive, 0, weights)
        placements.append(dispatch.each_row(row_placements, scores, positives, negatives))
        invalid.append(batch.count_invalid())

    gap = placements[0] - placements[1]
    difference = ratio((gap * positives).sum(1), positives.sum(1))
    deviations, masses = gap - difference[:, None], (positives, negatives)
    if clusters is None:
        # Each row is a cell of its own, so its mass is also its typical weight.
        parts = [intervals.variance_of_mean(deviations, intervals.influence(m, m)) for m in masses]
        variance = parts[0] + parts[1]
    else:
        ids = rules.one_for_each_row("clusters", clusters, task, batch.scores.shape).ravel()
        by_cluster = functools.partial(_clustered_variance, number_ids(ids))
        variance = dispatch.each_row(by_cluster, deviations, *masses)
    half = normal_critical(level, variance) * xp.sqrt(variance)
    z = ratio(difference, xp.sqrt(variance))
    interval: Any = (difference - half).clip(-1, 1), (difference + half).clip(-1, 1)
    fields: Any = difference, Interval(*interval), z, two_sided_p_value(z)

    counted = LabelTotals(positives.sum(1), negatives.sum(1), xp.maximum(*invalid))
    defined = counted.is_sound() & (variance >= 0)
    fields = jax.tree.map(lambda x: task.unwrap(xp.where(defined, x, np.nan)), fields)
    return Comparison(*fields), counted


def _clustered_variance(
    cluster: Array, deviations: Array, positives: Array, negatives: Array
) -> Array:
    """Obuchowski's (1997) variance, from the sum of each class's deviations in each cluster."""
    xp = namespace(deviations)
    shares = [ratio(mass, mass.sum()) for mass in (positives, negatives)]
    p, n = (sum_runs(cluster, share) for share in shares)
    # `sum_runs` takes no negative terms, so the two signs are added apart.
    terms = [deviations * share for share in shares]
    of_p, of_n = (sum_runs(cluster, x.clip(0)) - sum_runs(cluster, (-x).clip(0)) for x in terms)

    def unbiased(products: Array, mass: Array) -> Array:
        count = (mass > 0).sum(dtype=products.dtype)
        return xp.where(count > 1, products.sum() * count / (count - 1), np.nan)

    variance = unbiased(of_p**2, p) + unbiased(of_n**2, n) + 2 * unbiased(of_p * of_n, p + n)
    return xp.maximum(variance, 0)
