"""Exact AUC within groups, such as users or queries."""

import functools

import jax
import numpy as np

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact import sorting
from jaxauc._src.exact.buffer import Buffer
from jaxauc._src.inputs import options, rules
from jaxauc._src.inputs.conversion import Inputs, as_ids, inputs_of
from jaxauc._src.inputs.explanations import explain_totals, warn_if_nan
from jaxauc._src.inputs.options import GroupAverage, Task
from jaxauc._src.inputs.rules import LabelTotals, prepare
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import Array, ArrayLike, comparable, namespace, ratio
from jaxauc._src.numerics.histogram import sum_runs
from jaxauc._src.numerics.indexing import number_runs, running_max, starts_of_runs, sum_before
from jaxauc._src.readers import reading


def grouped_auc(
    labels: ArrayLike | Buffer,
    scores: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    average: GroupAverage = "macro",
) -> jax.Array:
    """The exact ROC AUC within each group, averaged. Groups with one class are left out.

    It asks how well each user's own items are ordered, where the plain AUC also rewards telling
    one user from another. It takes arrays or, like any reader, a buffer that has groups.

    Args:
      labels: Booleans, or 0 and 1 in any type. Or a buffer from `init(capacity=..., grouped=True)`.
      scores: Real numbers, higher for more positive.
      groups: An integer id for each row, in any order.
      weights: Finite and non-negative.
      mask: False for rows to ignore.
      average: "macro" is the mean over groups. "rows" weighs each group by its rows (with
        weights, by their sum), "weighted" by its positives, and "micro" by its positive-negative
        pairs. None gives each group's AUC, by ascending id, with NaN for groups that are left out.
        Under jit, NaN pads those to the number of rows.

    Returns:
      The average, or an array with `average=None`. A buffer of several labels gives a result for
      each, along a first axis. It is NaN after an invalid row.

    Examples:
      >>> print(jaxauc.grouped_auc([0, 1, 0, 1], [0.1, 0.2, 0.9, 0.8], groups=[7, 7, 3, 3]))
      0.5
      >>> buffer = jaxauc.init(capacity=4, grouped=True)
      >>> buffer = jaxauc.update(buffer, [0, 1, 0, 1], [0.1, 0.2, 0.9, 0.8], groups=[7, 7, 3, 3])
      >>> print(jaxauc.grouped_auc(buffer, average=None))
      [0. 1.]
    """
    options.one_of("average", average, GroupAverage)
    if isinstance(labels, Buffer) and buffers.unpack(labels)[0].grouped:
        options.at_most_one(buffer=labels, scores=scores, groups=groups, weights=weights, mask=mask)
        result = dispatch.host_first(_of_buffer, labels, average=average)
        cause = functools.partial(reading.explain, labels, needs="rows")
    elif isinstance(labels, reading.Readable.__value__) or scores is None or groups is None:
        raise TypeError(
            "grouped_auc takes labels, scores and groups, or a buffer from "
            f"`init(capacity=..., grouped=True)`; got {type(labels).__name__} with no groups."
        )
    else:
        inputs = inputs_of(labels, scores, weights, mask)
        inputs = inputs._replace(groups=as_ids("groups", groups))
        result, counted = dispatch.host_first(_of_rows, inputs, task=Task(), average=average)
        cause = functools.partial(explain_totals, counted, Task(), needs="rows")
    one_class = "a group needs both positives and negatives to have an AUC"
    return dispatch.to_device(warn_if_nan(result, lambda: cause() or one_class))


def _of_buffer(buffer: Buffer, *, average: GroupAverage) -> Array:
    inputs, task = Inputs(**buffers.rows_of(buffer)._asdict()), buffers.unpack(buffer)[0].task
    return _of_rows(inputs, task=task, average=average)[0]


def _of_rows(inputs: Inputs, *, task: Task, average: GroupAverage) -> tuple[Array, LabelTotals]:
    batch = prepare(task, inputs)
    assert inputs.groups is not None
    groups = rules.one_for_each_row("groups", inputs.groups, task, batch.scores.shape).ravel()
    xp, weights = namespace(batch.scores), batch.valid_weights()
    scores, signed = sorting.sortable(batch.scores), xp.where(batch.positive, weights, -weights)
    keys, signed = (x.reshape(-1, task.size).T for x in (comparable(scores), signed))
    counted = LabelTotals(signed.clip(0).sum(1), (-signed).clip(0).sum(1), batch.count_invalid())
    of_label = functools.partial(_of_one_label, groups, average=average)
    return task.unwrap(dispatch.each_row(of_label, keys, signed, counted.is_sound())), counted


def _of_one_label(
    groups: Array, keys: Array, signed: Array, is_sound: Array, *, average: GroupAverage
) -> Array:
    """`keys` have the order of the scores, and `signed` is each weight, negated for a negative."""
    xp = namespace(keys)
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

    defined = (group_positives > 0) & (group_negatives > 0) & is_sound
    if average is None:
        return xp.where(defined, auc, np.nan)
    pairs = ratio(group_positives, positives.sum()) * ratio(group_negatives, negatives.sum())
    sizes = {"weighted": group_positives, "micro": pairs, "rows": group_positives + group_negatives}
    return reading.mean_of_defined(auc, defined, sizes.get(average))


def _at_start(values: Array, *keys: Array) -> Array:
    """For each row, the value at the first row of its run of equal keys."""
    xp = namespace(values)
    return values[running_max(xp.where(starts_of_runs(*keys), xp.arange(len(values)), 0))]
