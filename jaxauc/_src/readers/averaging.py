"""Turns a value for each label into what a reader returns: an average, or the user's axes."""

from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxauc._src.inputs.causes import LabelTotals
from jaxauc._src.inputs.options import Average, Task
from jaxauc._src.numerics.backends import Array, namespace
from jaxauc._src.numerics.means import mean_of_defined
from jaxauc._src.readers.crowding import Estimated, Margin
from jaxauc._src.tally import Source

# This is the name of an average, or a weight for each label.
type Mean = Average | tuple[float, ...]
type Needs = Literal["nothing", "positives", "both classes"]


class Measured(NamedTuple):
    """What a reader gave, and the totals of its tally. Every array has the labels first."""

    result: Any
    margin: Margin | None
    totals: tuple[Array, Array]


def finish(source: Source, measured: Measured, *, average: Mean, needs: Needs) -> Estimated:
    """Puts NaN where a label has no value, and combines the labels of a result and its margin."""
    positives, negatives = (total[:, 0] for total in measured.totals)
    # A pooled tally has one label a slice, and the invalid rows of all.
    sound = LabelTotals(positives, negatives, source.invalid.reshape(len(positives), -1)).is_sound()
    defined = ((positives > 0) | (needs == "nothing")) & (
        (negatives > 0) | (needs != "both classes")
    )

    def combined(values: Array, are_errors: bool = False) -> Array:
        return over_labels(source.task, values, defined, sound, positives, average, are_errors)

    result, margin = jax.tree.map(combined, measured.result), measured.margin
    return Estimated(
        result, margin and Margin(combined(margin.crowding), combined(margin.chance, True))
    )


def over_labels(
    task: Task,
    values: Array,
    defined: Array,
    sound: Array,
    positives: Array,
    average: Mean,
    are_errors: bool = False,
) -> Array:
    """Averages the labels within each slice, or with no average gives each label's value.

    A label that is not `defined`, as with no positives, is left out of a mean. A label that is not
    `sound`, as after an invalid row, makes the mean NaN.
    """
    xp = namespace(values)
    if average is None or task.kind == "binary":
        has_value = (defined & sound).reshape(-1, *(1,) * (values.ndim - 1))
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
