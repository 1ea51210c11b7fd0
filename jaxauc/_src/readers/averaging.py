"""From a value for each label to what a reader returns."""

import functools
from typing import TypeAlias

import numpy as np

from jaxauc._src.inputs.causes import Census
from jaxauc._src.inputs.options import Average, Task
from jaxauc._src.numerics.backends import Array, namespace
from jaxauc._src.numerics.statistics import mean_of_defined
from jaxauc._src.readers.crowding import Estimated
from jaxauc._src.tally import Source, Tally

# An average, or a weight for each label.
Mean: TypeAlias = Average | tuple[float, ...]


def is_sound(source: Source, tally: Tally) -> Array:
    """Whether each label of the tally is free of invalid rows and overflow, as `(labels, 1)`."""
    positives, negatives = (total[:, 0] for total in tally.totals)
    # A pooled tally has one label a slice, and the invalid rows of all.
    invalid = source.invalid.reshape(len(positives), -1)
    return Census(positives, negatives, invalid).is_sound()[:, None]


def per_label(source: Source, values: Array, defined: Array | np.bool) -> Array:
    """Values with NaN where they are not defined, and the axes that the user knows."""
    return source.task.unwrap(namespace(values).where(defined, values, np.nan))


def summarise(
    source: Source, tally: Tally, values: Array, *, average: Mean, needs_negatives: bool = True
) -> Array:
    """`over_labels`, for values that need positives."""
    positives, negatives = (total[:, 0] for total in tally.totals)
    defined = (positives > 0) & ((negatives > 0) | (not needs_negatives))
    sound = is_sound(source, tally)[:, 0]
    return over_labels(source.task, values, defined, sound, positives, average)


def over_labels(
    task: Task, values: Array, defined: Array, sound: Array, positives: Array, average: Mean
) -> Array:
    """Averages, in each slice, the labels that have a value. One that is not sound makes it NaN."""
    xp = namespace(values)
    if average is None or task.kind == "binary":
        return task.unwrap(xp.where(defined & sound, values, np.nan))
    values, defined, sound, positives = (
        x.reshape(*task.slice_axis, -1) for x in (values, defined, sound, positives)
    )
    weights = positives if average == "weighted" else None
    if isinstance(average, tuple):
        weights = xp.broadcast_to(xp.asarray(average, values.dtype), values.shape)
    if weights is not None:
        defined = defined & (weights > 0)
    return mean_of_defined(values, defined & sound.all(-1, keepdims=True), weights)


def estimated(
    source: Source,
    tally: Tally,
    values: Array,
    margins: Array | None,
    *,
    average: Mean,
    needs_negatives: bool = True,
) -> Estimated:
    """`summarise` of each label's value, and of how far off it could be."""
    summarised = functools.partial(
        summarise, source, tally, average=average, needs_negatives=needs_negatives
    )
    return Estimated(summarised(values), None if margins is None else summarised(margins))
