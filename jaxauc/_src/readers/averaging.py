"""Turns a value for each label into what a reader returns: an average, or the user's axes."""

import numpy as np

from jaxauc._src.inputs.causes import LabelTotals, Needs
from jaxauc._src.inputs.options import Average, Task
from jaxauc._src.numerics.backends import Array, namespace
from jaxauc._src.numerics.means import mean_of_defined

# This is the name of an average, or a weight for each label.
type Mean = Average | tuple[float, ...]


def over_labels(
    task: Task,
    totals: LabelTotals,
    needs: Needs,
    average: Mean,
    values: Array,
    are_errors: bool = False,
) -> Array:
    """Averages the labels within each slice, or with no average gives each label's value.

    A label that lacks the rows that the reader `needs` is NaN, and is left out of a mean. A label
    with an invalid row is NaN, and makes the mean NaN too.
    """
    xp, defined, sound, positives = (
        namespace(values),
        totals.has_value(needs),
        totals.is_sound(),
        totals.positives,
    )
    if average is None or task.kind == "binary":
        has_value = defined.reshape(-1, *(1,) * (values.ndim - 1))
        return task.unwrap(xp.where(has_value, values, np.nan))
    values, defined, sound, positives = (
        x.reshape(*task.slice_axis, -1) for x in (values, defined, sound, positives)
    )
    weights = positives if average == "weighted" else None
    if isinstance(average, tuple):
        weights = xp.broadcast_to(xp.asarray(average, values.dtype), values.shape)
    if weights is not None:
        defined = defined & (weights > 0)
    return mean_of_defined(values, defined & sound.all(-1, keepdims=True), weights, are_errors)
