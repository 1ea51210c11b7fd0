"""The input rules for values. A value that breaks one makes its row invalid, and raises nothing."""

import functools
import operator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxauc._src.inputs import shapes
from jaxauc._src.inputs.causes import Cause
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array, may_be_true, namespace, widest_float


class Batch(NamedTuple):
    """Arrays of one shape, `(..., labels)`.

    Attributes:
      scores: As they came.
      positive: Whether the label is 1.
      weights: Floats, or None if there are none.
      present: False for rows that are masked or weigh nothing; None if every row is present.
      faults: Which rows each cause makes invalid, absent rows included. The first cause counts.
    """

    scores: Array
    positive: Array
    weights: Array | None
    present: Array | None
    faults: dict[Cause, Array]

    def within_unit_interval(self) -> "Batch":
        """The batch with scores outside [0, 1] marked invalid."""
        return self.with_fault(Cause.SCORE_RANGE, (self.scores < 0) | (self.scores > 1))

    def with_fault(self, cause: Cause, fault: Array) -> "Batch":
        fault = namespace(self.scores).broadcast_to(fault, self.scores.shape)
        return self._replace(faults={**self.faults, cause: fault})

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

    def count_invalid(self) -> Array:
        """How many present rows each cause makes invalid, as `(labels, causes)`."""
        xp = namespace(self.scores)
        counts = [xp.zeros(self.scores.shape[-1], xp.int32)] * len(Cause)
        left = True if self.present is None else self.present
        for cause, fault in self.faults.items():
            if may_be_true(fault):
                counts[cause] = (fault & left).sum(tuple(range(fault.ndim - 1)), dtype=xp.int32)
                left = left & ~fault
        return xp.asarray(counts, xp.float32).T


def prepare(task: Task, inputs: Inputs) -> Batch:
    """Applies all the input rules."""
    return judge(task, shapes.align(task, inputs))


def judge(task: Task, aligned: Inputs) -> Batch:
    """Finds which rows are positive, present and valid."""
    scores, weights, mask = aligned.scores, aligned.weights, aligned.mask
    to_full_shape = functools.partial(namespace(scores).broadcast_to, shape=scores.shape)
    faults: dict[Cause, Array] = {}
    present = None
    if mask is not None:
        mask = to_full_shape(mask)
        present = mask.astype(bool)
        if mask.dtype != bool:
            faults[Cause.MASK] = present & (mask != 1)
    if weights is not None:
        weights = to_full_shape(weights.astype(widest_float(scores)))
        faults[Cause.WEIGHT] = ~((weights >= 0) & (weights < np.inf))
        present = weights != 0 if present is None else present & (weights != 0)
    positive, label_faults = _read_labels(task, aligned.labels)
    faults |= {cause: to_full_shape(fault) for cause, fault in label_faults.items()}
    faults[Cause.NAN_SCORE] = scores != scores
    return Batch(scores, positive, weights, present, faults)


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
