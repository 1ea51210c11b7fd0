"""The input rules for values. A value that breaks one makes its row invalid, and raises nothing."""

import functools
import operator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.inputs import shapes
from jaxauc._src.inputs.causes import Cause
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array, may_be_true, namespace, widest_float

# A mixture of labels can miss [0, 1] by a few roundings.
_ROUNDING = 1e-6


class Batch(NamedTuple):
    """The rows of one call, in arrays that all have the shape `(..., labels)`.

    Attributes:
      scores: The scores, in the type that they came in.
      positive: Whether the label is 1.
      weights: The weights as floats, or None if there are none.
      present: False for rows that are masked or weigh nothing. It is None if every row is present.
      faults: For each cause, which rows it makes invalid, whether or not they are present. A row
        with several faults is counted under the first.
      slices: Each row's slice as int32, or 0 if its id is invalid. It is None if there are no
        slices.
      share: With soft labels, the share of each row that is positive.
    """

    scores: Array
    positive: Array
    weights: Array | None
    present: Array | None
    faults: dict[Cause, Array]
    slices: Array | None = None
    share: Array | None = None

    def within_unit_interval(self) -> "Batch":
        """The batch with scores outside [0, 1] marked invalid."""
        return self.with_fault(Cause.SCORE_RANGE, (self.scores < 0) | (self.scores > 1))

    def with_fault(self, cause: Cause, fault: Array) -> "Batch":
        fault = namespace(self.scores).broadcast_to(fault, self.scores.shape)
        return self._replace(faults={**self.faults, cause: fault})

    def with_hard_labels(self) -> "Batch":
        """Makes each row of soft labels a negative and a positive, along a new axis."""
        if self.share is None:
            return self
        shape = (*self.scores.shape[:-1], 2, self.scores.shape[-1])

        def twice(x: Array) -> Array:
            return jnp.broadcast_to(x[..., None, :], shape)

        positive = lax.broadcasted_iota(np.int32, shape, len(shape) - 2) == 1
        share = jnp.where(positive, twice(self.share), 1 - twice(self.share))
        # An invalid row is counted once, as a negative.
        present = jnp.where(twice(self.invalid()), ~positive, share > 0)
        return Batch(
            twice(self.scores),
            positive,
            share if self.weights is None else share * twice(self.weights),
            present if self.present is None else present & twice(self.present),
            {cause: twice(fault) for cause, fault in self.faults.items()},
            None if self.slices is None else twice(self.slices),
        )

    def invalid(self) -> Array:
        """Which rows have a fault, whether or not they are present."""
        return functools.reduce(operator.or_, self.faults.values())

    def valid(self) -> Array:
        """Which rows are present and have no fault."""
        return ~self.invalid() if self.present is None else self.present & ~self.invalid()

    def valid_weights(self) -> Array:
        """Each row's weight, and 0 for rows that are absent or invalid."""
        if self.weights is None:
            return self.valid().astype(widest_float(self.scores))
        return namespace(self.scores).where(self.valid(), self.weights, 0)

    def first_faults(self) -> dict[Cause, Array]:
        """The present rows that are counted under each cause. The host skips unused causes."""
        found, left = {}, True if self.present is None else self.present
        for cause, fault in self.faults.items():
            if may_be_true(fault):
                found[cause], left = fault & left, ~fault & left
        return found

    def count_invalid(self) -> Array:
        """How many present rows each cause makes invalid, as `(labels, causes)`."""
        xp = namespace(self.scores)
        counts = [xp.zeros(self.scores.shape[-1], xp.int32)] * len(Cause)
        for cause, rows in self.first_faults().items():
            counts[cause] = rows.sum(tuple(range(rows.ndim - 1)), dtype=xp.int32)
        return xp.asarray(counts, xp.float32).T


def prepare(task: Task, inputs: Inputs) -> Batch:
    """Applies the input rules for shapes, and then those for values."""
    return validate(task, shapes.align(task, inputs))


def validate(task: Task, aligned: Inputs) -> Batch:
    """Finds which rows of aligned arrays are positive, present and valid."""
    scores, weights, mask = aligned.scores, aligned.weights, aligned.mask
    to_full_shape = functools.partial(namespace(scores).broadcast_to, shape=scores.shape)
    faults: dict[Cause, Array] = {}
    present = slices = share = None
    if aligned.slices is not None and task.num_slices is not None:
        ids = aligned.slices.astype(np.float32)
        is_stray = ~((ids >= 0) & (ids < task.num_slices) & (ids == jnp.floor(ids)))
        slices = to_full_shape(jnp.where(is_stray, 0, ids).astype(np.int32))
        faults[Cause.SLICE] = to_full_shape(is_stray)
    if mask is not None:
        mask = to_full_shape(mask)
        present = mask.astype(bool)
        if mask.dtype != bool:
            faults[Cause.MASK] = present & (mask != 1)
    if weights is not None:
        weights = to_full_shape(weights.astype(widest_float(scores)))
        faults[Cause.WEIGHT] = ~((weights >= 0) & (weights < np.inf))
        present = weights != 0 if present is None else present & (weights != 0)
    if task.soft and aligned.labels.shape == scores.shape:
        share, label_faults = _read_soft_labels(aligned.labels)
        positive = share > 0.5
    else:
        positive, label_faults = _read_labels(task, aligned.labels)
    faults |= {cause: to_full_shape(fault) for cause, fault in label_faults.items()}
    faults[Cause.NAN_SCORE] = scores != scores
    return Batch(scores, positive, weights, present, faults, slices, share)


def _read_soft_labels(labels: Array) -> tuple[Array, dict[Cause, Array]]:
    labels = labels.astype(np.float32)
    faults = {
        Cause.FRACTIONAL_LABEL: labels != labels,
        Cause.NEGATIVE_LABEL: labels < -_ROUNDING,
        Cause.LARGE_LABEL: labels > 1 + _ROUNDING,
    }
    return labels.clip(0, 1), faults


def _read_labels(task: Task, labels: Array) -> tuple[Array, dict[Cause, Array]]:
    xp = namespace(labels)
    faults: dict[Cause, Array] = {}
    if labels.dtype == bool and task.kind != "classes":
        return labels, faults
    if labels.dtype.itemsize < 4:
        # A narrow type may not hold the number of classes.
        labels = labels.astype(
            np.float32 if jnp.issubdtype(labels.dtype, np.floating) else np.int32
        )
    if labels.dtype.kind == "f":
        faults[Cause.FRACTIONAL_LABEL] = labels != xp.floor(labels)
    faults[Cause.NEGATIVE_LABEL] = labels < 0
    if task.kind != "classes":
        return labels == 1, faults | {Cause.LARGE_LABEL: labels > 1}
    classes = xp.arange(task.size, dtype=labels.dtype).reshape((1,) * (labels.ndim - 1) + (-1,))
    return labels == classes, faults | {Cause.LARGE_LABEL: labels >= task.size}
