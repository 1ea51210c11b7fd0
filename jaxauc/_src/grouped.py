"""Exact AUC within groups, such as users or queries."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxauc._src import areas, arrays, batch, causes, reading, sorting, whole_data
from jaxauc._src.arrays import Array, ArrayLike, namespace, ratio
from jaxauc._src.batch import Task


def grouped_auc(
    labels: ArrayLike,
    scores: ArrayLike,
    groups: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    average: str | None = "macro",
) -> jax.Array:
    """The exact ROC AUC within each group, averaged. Groups with one class are left out.

    Args:
      labels: As in `exact`, for one label.
      scores: As in `exact`.
      groups: Any integer ids, in any order, shaped like `weights`.
      weights: As in `exact`.
      mask: As in `exact`.
      average: "macro" is the mean over groups. "weighted" weighs each group by its positives, and
        "micro" by its positive-negative pairs. None gives each group's AUC, by ascending id, with
        NaN for groups that are left out; under jit, NaN pads that to the number of rows.

    Example:
      >>> print(jaxauc.grouped_auc([0, 1, 0, 1], [0.1, 0.2, 0.9, 0.8], groups=[7, 7, 3, 3]))
      0.5
    """
    areas.check_options(average=average)
    groups = batch.as_array("groups", groups)
    if groups.size and groups.dtype.kind not in "biu":
        raise ValueError(
            f"groups must be integer ids; got dtype {groups.dtype}. Pass "
            "`np.unique(groups, return_inverse=True)[1]`, and check the order of the arguments."
        )
    rows = batch.arguments(labels, scores, weights, mask, batch.as_array)
    result, invalid, mass = whole_data.run(_grouped_auc, *rows, groups, average=average)

    def cause() -> str:
        found = causes.of_mean(*jax.device_get((invalid, mass, mass)))
        return found or "a group needs both positives and negatives to have an AUC"

    return reading.to_device(reading.warn_if_nan(result, cause))


def _grouped_auc(
    labels: Array,
    scores: Array,
    weights: Array | None,
    mask: Array | None,
    groups: Array,
    *,
    average: str | None,
) -> tuple[Array, Array, Array]:
    xp = namespace(scores)
    rows = batch.prepare(Task(), labels, scores, weights, mask)
    valid, invalid = rows.valid(), rows.count_invalid()
    groups = batch.spread("groups", groups, Task(), valid.shape).ravel()
    keys = arrays.comparable(whole_data.sortable(rows.scores)).ravel()
    weights = batch.valid_weights(valid, rows.weights).ravel()
    signed = xp.where(rows.positive.ravel(), weights, -weights)
    groups, keys, signed = _sort(groups, keys, signed)
    positives, negatives = xp.maximum(signed, 0), xp.maximum(-signed, 0)

    group, tie = sorting.number_runs(groups), sorting.number_runs(groups, keys)
    group_positives, group_negatives = (sorting.sum_runs(group, m) for m in (positives, negatives))
    negatives_of_group = group_negatives[group]
    share = ratio(negatives, negatives_of_group)
    # Each group's shares add up to 1. Taking that off again at its last row keeps the running sum
    # near 0, where differences of it are precise however many groups came before.
    ends = xp.roll(sorting.starts_of_runs(groups), -1) & (negatives_of_group > 0)
    running = arrays.sum_before(share - ends.astype(share.dtype))
    below = _at_start(running, groups, keys) - _at_start(running, groups)
    placement = (below + sorting.sum_runs(tie, share)[tie] / 2).clip(0, 1)
    auc = ratio(sorting.sum_runs(group, positives * placement), group_positives)

    mass = weights.sum()
    defined = (group_positives > 0) & (group_negatives > 0) & (invalid == 0).all() & (mass < np.inf)
    if average is None:
        return xp.where(defined, auc, np.nan), invalid[0], mass
    pairs = ratio(group_positives, mass) * ratio(group_negatives, mass)
    importance = {"macro": None, "weighted": group_positives, "micro": pairs}[average]
    return reading.mean(auc, defined, importance), invalid[0], mass


def _sort(groups: Array, keys: Array, signed: Array) -> tuple[Array, ...]:
    """Sorts by group and then score. Absent rows go, or on a device join the last group."""
    present = signed != 0
    if isinstance(groups, np.ndarray):
        rows = groups[present], keys[present], signed[present]
        order = np.lexsort((rows[1], rows[0]))
        return tuple(column[order] for column in rows)
    if groups.size:
        groups = jnp.where(present, groups, groups.max(where=present, initial=groups.min()))
    columns = [jnp.asarray(column) for column in (groups, keys, signed)]
    return tuple(jax.lax.sort(columns, num_keys=2, is_stable=False))


def _at_start(values: Array, *keys: Array) -> Array:
    """For each row, the value at the first row of its run of equal keys."""
    xp = namespace(values)
    return values[
        arrays.running_max(xp.where(sorting.starts_of_runs(*keys), xp.arange(len(values)), 0))
    ]
