"""Exact AUC within groups, such as users or queries."""

import jax
import numpy as np

from jaxauc._src.exact import sorting
from jaxauc._src.inputs import options, shapes
from jaxauc._src.inputs.batch import prepare
from jaxauc._src.inputs.causes import LabelTotals
from jaxauc._src.inputs.conversion import Inputs, as_array, as_ids, inputs_of
from jaxauc._src.inputs.explanations import explain_totals, warn_if_nan
from jaxauc._src.inputs.options import GroupAverage, Task
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import Array, ArrayLike, namespace, ratio
from jaxauc._src.numerics.floats import comparable
from jaxauc._src.numerics.histogram import sum_runs
from jaxauc._src.numerics.means import mean_of_defined
from jaxauc._src.numerics.scans import number_runs, running_max, starts_of_runs, sum_before


def grouped_auc(
    labels: ArrayLike,
    scores: ArrayLike,
    groups: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    average: GroupAverage = "macro",
) -> jax.Array:
    """The exact ROC AUC within each group, averaged. Groups with one class are left out.

    Args:
      labels: As in `exact`, for one label.
      scores: As in `exact`.
      groups: Any integer ids, in any order, shaped like `weights`.
      weights: As in `exact`.
      mask: As in `exact`.
      average: "macro" is the mean over groups. "rows" weighs each group by its rows (with
        weights, by their sum), "weighted" by its positives, and "micro" by its positive-negative
        pairs. None gives each group's AUC, by ascending id, with NaN for groups that are left out;
        under jit, NaN pads that to the number of rows.

    Returns:
      The average, or an array with `average=None`. It is NaN after an invalid row.

    Examples:
      >>> print(jaxauc.grouped_auc([0, 1, 0, 1], [0.1, 0.2, 0.9, 0.8], groups=[7, 7, 3, 3]))
      0.5
    """
    options.one_of("average", average, GroupAverage)
    groups = as_ids("groups", groups)
    inputs = inputs_of(as_array, labels, scores, weights, mask)
    result, counted = dispatch.host_first(_grouped_auc, inputs, groups, average=average)

    def cause() -> str:
        found = explain_totals(counted, Task(), needs_both_classes=False)
        return found or "a group needs both positives and negatives to have an AUC"

    return dispatch.to_device(warn_if_nan(result, cause))


def _grouped_auc(
    inputs: Inputs,
    groups: Array,
    *,
    average: GroupAverage,
) -> tuple[Array, LabelTotals]:
    batch = prepare(Task(), inputs)
    xp, shape = namespace(batch.scores), batch.scores.shape
    groups = shapes.one_for_each_row("groups", groups, Task(), shape).ravel()
    keys = comparable(sorting.sortable(batch.scores)).ravel()
    weights = batch.valid_weights().ravel()
    signed = xp.where(batch.positive.ravel(), weights, -weights)
    groups, keys, signed = sorting.by_group(groups, keys, signed)
    positives, negatives = xp.maximum(signed, 0), xp.maximum(-signed, 0)

    group, tie = number_runs(groups), number_runs(groups, keys)
    group_positives, group_negatives = (sum_runs(group, m) for m in (positives, negatives))
    negatives_of_group = group_negatives[group]
    share = ratio(negatives, negatives_of_group)
    # Each group's shares add up to 1. Taking that off again at its last row keeps the running sum
    # near 0, where differences of it are precise however many groups came before.
    ends = xp.roll(starts_of_runs(groups), -1) & (negatives_of_group > 0)
    running = sum_before(share - ends.astype(share.dtype))
    below = _at_start(running, groups, keys) - _at_start(running, groups)
    placement = (below + sum_runs(tie, share)[tie] / 2).clip(0, 1)
    auc = ratio(sum_runs(group, positives * placement), group_positives)

    counted = LabelTotals(positives.sum()[None], negatives.sum()[None], batch.count_invalid())
    defined = (group_positives > 0) & (group_negatives > 0) & counted.is_sound()
    if average is None:
        return xp.where(defined, auc, np.nan), counted
    pairs = ratio(group_positives, counted.positives) * ratio(group_negatives, counted.negatives)
    importance = {
        "macro": None,
        "weighted": group_positives,
        "micro": pairs,
        "rows": group_positives + group_negatives,
    }[average]
    return mean_of_defined(auc, defined, importance), counted


def _at_start(values: Array, *keys: Array) -> Array:
    """For each row, the value at the first row of its run of equal keys."""
    xp = namespace(values)
    return values[running_max(xp.where(starts_of_runs(*keys), xp.arange(len(values)), 0))]
