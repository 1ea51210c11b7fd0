"""DeLong's paired test of two models."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxauc._src.exact import sorting
from jaxauc._src.inputs import options
from jaxauc._src.inputs.batch import prepare
from jaxauc._src.inputs.causes import LabelTotals
from jaxauc._src.inputs.conversion import Inputs, as_array, inputs_of
from jaxauc._src.inputs.explanations import explain_totals, warn_if_nan
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics import dispatch, means
from jaxauc._src.numerics.backends import Array, ArrayLike, namespace, ratio
from jaxauc._src.numerics.distributions import two_sided_p_value
from jaxauc._src.numerics.floats import comparable
from jaxauc._src.numerics.histogram import sum_runs
from jaxauc._src.numerics.loops import each_row
from jaxauc._src.numerics.means import TOO_FEW_ROWS
from jaxauc._src.numerics.scans import number_runs, sum_before
from jaxauc._src.tally import Interval


class Comparison(NamedTuple):
    """The result of DeLong's paired test.

    Attributes:
      difference: The ROC AUC of model a less that of model b.
      interval: That of the difference.
      z: The difference over its standard error.
      p_value: Of a two-sided test against 0. Outside jit it is a NumPy float64.
    """

    difference: jax.Array
    interval: Interval
    z: jax.Array
    p_value: Array


def compare(
    labels: ArrayLike,
    scores_a: ArrayLike,
    scores_b: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    level: ArrayLike = 0.95,
    num_labels: int | None = None,
) -> Comparison:
    """DeLong's paired test of whether two models differ in ROC AUC on the same rows.

    Args:
      labels: As in `exact`.
      scores_a: The scores of one model.
      scores_b: Those of the other, for the same rows.
      mask: As in `exact`.
      level: The coverage of the interval, in (0, 1).
      num_labels: As in `exact`. Each label is tested on its own.

    Returns:
      The difference, a minus b. Models that order the rows alike give z = 0 and a p-value of 1.
    """
    inputs = inputs_of(as_array, labels, scores_a, None, mask)
    level = options.fraction("level", level, exclude=(0, 1))
    task, scores_b = Task.of(num_labels, None), as_array("scores_b", scores_b)
    result, counted = dispatch.host_first(_compare, inputs, scores_b, level, task=task)
    warn_if_nan(result, lambda: explain_totals(counted, task) or TOO_FEW_ROWS)
    # A float32 cannot hold the p-value of a z above 13.
    return dispatch.to_device(result)._replace(p_value=result.p_value)


def row_placements(scores: Array, positives: Array, negatives: Array) -> Array:
    """The placement of each row, given its weight in either class."""
    xp = namespace(scores)
    keys = comparable(sorting.sortable(scores))
    order = xp.argsort(keys)[::-1]
    run = number_runs(keys[order])
    p, n = (sum_runs(run, mass[order]) for mass in (positives, negatives))
    of_positives, of_negatives = means.placements(p, n, sum_before(p), sum_before(n))
    run = run[xp.argsort(order)]
    return xp.where(positives > 0, of_positives[run], of_negatives[run])


def _compare(
    inputs: Inputs, scores_b: Array, level: Array, *, task: Task
) -> tuple[Comparison, LabelTotals]:
    xp = namespace(scores_b)
    placements, invalid = [], []
    for scores in inputs.scores, scores_b:
        batch = prepare(task, inputs._replace(scores=scores))
        columns = batch.scores, batch.valid_weights(), batch.positive
        scores, weights, positive = (x.reshape(-1, task.size).T for x in columns)
        positives, negatives = xp.where(positive, weights, 0), xp.where(positive, 0, weights)
        placements.append(each_row(row_placements, scores, positives, negatives))
        invalid.append(batch.count_invalid())

    gap = placements[0] - placements[1]
    difference = ratio((gap * positives).sum(1), positives.sum(1))
    variance = means.variance_of_mean(gap - difference[:, None], means.influence(positives))
    variance += means.variance_of_mean(gap - difference[:, None], means.influence(negatives))
    half = means.half_width(variance, level)
    z = ratio(difference, xp.sqrt(variance))
    interval: Any = (difference - half).clip(-1, 1), (difference + half).clip(-1, 1)
    fields: Any = difference, Interval(*interval), z, two_sided_p_value(z)

    counted = LabelTotals(positives.sum(1), negatives.sum(1), xp.maximum(*invalid))
    defined = counted.is_sound() & (variance >= 0)
    comparison = jax.tree.map(
        lambda x: task.unwrap(xp.where(defined, x, np.nan)), Comparison(*fields)
    )
    return comparison, counted
