"""From a value for each label to what a reader returns."""

import functools

import numpy as np

from jaxauc._src.inputs.causes import Census
from jaxauc._src.inputs.options import Average
from jaxauc._src.numerics.backends import Array, namespace
from jaxauc._src.numerics.statistics import mean_of_defined
from jaxauc._src.readers.crowding import Estimated
from jaxauc._src.tally import Source, Tally


def is_sound(source: Source, tally: Tally) -> Array:
    """Whether each label of the tally is free of invalid rows and overflow, as `(labels, 1)`."""
    positives, negatives = (total[:, 0] for total in tally.totals)
    # A pooled tally has one label, and the invalid rows of all.
    invalid = source.invalid.reshape(len(positives), -1)
    return Census(positives, negatives, invalid).is_sound()[:, None]


def per_label(source: Source, values: Array, defined: Array | np.bool) -> Array:
    """Values with NaN where they are not defined, and without the label axis of a binary task."""
    return source.task.unwrap(namespace(values).where(defined, values, np.nan))


def summarise(
    source: Source, tally: Tally, values: Array, *, average: Average, needs_negatives: bool = True
) -> Array:
    """Averages over the labels that have a value. One that is not sound makes the average NaN."""
    positives, negatives = (total[:, 0] for total in tally.totals)
    sound = is_sound(source, tally)[:, 0]
    defined = (positives > 0) & ((negatives > 0) | (not needs_negatives))
    if average is None:
        return per_label(source, values, defined & sound)
    weights = positives if average == "weighted" else None
    return mean_of_defined(values, defined & sound.all(), weights)


def estimated(
    source: Source,
    tally: Tally,
    values: Array,
    margins: Array | None,
    *,
    average: Average,
    needs_negatives: bool = True,
) -> Estimated:
    """`summarise` of each label's value, and of how far off it could be."""
    over_labels = functools.partial(
        summarise, source, tally, average=average, needs_negatives=needs_negatives
    )
    return Estimated(over_labels(values), None if margins is None else over_labels(margins))
