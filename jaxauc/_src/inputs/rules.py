"""The input rules. A shape that breaks one raises an error.

A bad value cannot raise, because it may be traced. It makes its row invalid instead: the row is
counted under a `Cause`, and every result for that column of labels is NaN.
"""

import enum
import functools
import math
import operator
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array, is_static, may_be_true, namespace, widest_float
from jaxauc._src.numerics.histogram import MAX_ROWS

# The rows that a label must have, for a reader to give it a value.
type Needs = Literal["nothing", "rows", "positives", "both classes"]


class Cause(enum.IntEnum):
    """A reason for a row to be invalid. `explanations` has its wording, and the advice for it.

    The values are part of the stored format. `Layout` says which causes a state keeps.
    """

    MASK = 0
    WEIGHT = 1
    FRACTIONAL_LABEL = 2
    NEGATIVE_LABEL = 3
    LARGE_LABEL = 4
    NAN_SCORE = 5
    SCORE_RANGE = 6
    DECAY_FACTOR = 7  # This counts calls of `decay`, and not rows.
    LOST = 8  # A buffer had no room for the row.
    WIDE_ID = 9  # Its group id does not fit in an int32.
    SLICE = 10


def least_mass(like: Array) -> float:
    """The lightest weight of a class whose sums can be trusted, which is 2**-100 in float32.

    Floats underflow at 2**-126. A row or bin that is lost there is then under 2**-26 of its class,
    which is too little to move a float32 result.
    """
    return float(np.finfo(like.dtype).tiny) * 2.0**26


class LabelTotals(NamedTuple):
    """What was counted for each label, which is enough to say why a result is NaN.

    Attributes:
      positives: The total weight of the positives, as `(labels,)`.
      negatives: The total weight of the negatives, as `(labels,)`.
      invalid: Numbers of invalid rows, as `(labels, causes)`.
      other_sum: Any further sum that must stay finite, such as that of the losses.
    """

    positives: Array
    negatives: Array
    invalid: Array
    other_sum: Array | float = 0.0

    def is_sound(self) -> Array:
        """For each label, whether no row was invalid and no sum has left the range of floats."""
        return (self.invalid == 0).all(-1) & ~self.too_heavy() & ~self.too_light()

    def has_value(self, needs: Needs) -> Array:
        """For each label, whether it is sound and has the rows that a reader needs."""
        p, n = self.positives > 0, self.negatives > 0
        has_rows: Any = {"nothing": True, "rows": p | n, "positives": p, "both classes": p & n}
        return self.is_sound() & has_rows[needs]

    def too_light(self) -> Array:
        p, n = ((mass > 0) & (mass < least_mass(mass)) for mass in (self.positives, self.negatives))
        return p | n

    def too_heavy(self) -> Array:
        return ~(self.positives + self.negatives + self.other_sum < np.inf)


def align(task: Task, inputs: Inputs) -> Inputs:
    """Gives the scores the shape `(..., labels)`, and the rest a shape that broadcasts to it."""
    labels, scores = _with_label_axis(task, inputs.labels, inputs.scores)
    check_rows(count_rows(scores))
    weights, mask = (
        None if values is None else _beside(name, values, task, scores.shape)
        for name, values in (("weights", inputs.weights), ("mask", inputs.mask))
    )
    if (task.num_slices is None) != (inputs.slices is None):
        raise ValueError(
            "A state from `init(num_slices=...)` needs `slices=` in every update, and no other "
            f"takes it; got {'no slices' if inputs.slices is None else 'slices'} for "
            f"num_slices={task.num_slices}."
        )
    slices, groups = (
        None if ids is None else _ids(name, ids, task, scores.shape)
        for name, ids in (("slices", inputs.slices), ("groups", inputs.groups))
    )
    return Inputs(labels, scores, weights, mask, slices, groups)


def count_rows(aligned: Array) -> int:
    """The number of rows in an aligned array, whose last axis is for the labels."""
    return math.prod(aligned.shape[:-1])


def check_rows(num_rows: int) -> None:
    if is_static(num_rows) and num_rows > MAX_ROWS:
        raise ValueError(f"One batch holds at most 2**30 rows; got {num_rows:,}. Split the batch.")


def _with_label_axis(task: Task, labels: Array, scores: Array) -> tuple[Array, Array]:
    """Gives both arrays a last axis for the labels. For class numbers it has size 1."""
    given = f"got labels {labels.shape} and scores {scores.shape}"
    if task.kind == "classes":
        leading = scores.shape[:-1]
        if task.soft and labels.shape == scores.shape == (*leading, task.size):
            return labels, scores
        if scores.shape[-1:] != (task.size,) or labels.shape not in (leading, (*leading, 1)):
            raise ValueError(
                f"With num_classes={task.size}, labels are integers of shape (...) and scores have "
                f"shape (..., {task.size}); {given}. For one-hot labels pass "
                "`labels.argmax(-1)`, for soft ones set `soft_labels=True`, and check that the two "
                "are not swapped."
            )
        return labels.reshape((*leading, 1)), scores
    shape = min(labels.shape, scores.shape, key=len)
    if max(scores.shape, labels.shape, key=len) not in (shape, (*shape, 1)):
        raise ValueError(
            f"Labels and scores must have the same shape, apart from a trailing axis of 1; "
            f"{given}. For two-column scores pass `scores[..., 1]` (of logits, "
            "`scores[..., 1] - scores[..., 0]`), and for several classes set `num_classes=`."
        )
    if task.kind == "binary" or (task.size == 1 and (len(shape) < 2 or shape[-1] != 1)):
        shape = (*shape, 1)
    elif shape[-1:] != (task.size,):
        raise ValueError(
            f"With num_labels={task.size}, labels and scores have shape (..., {task.size}); "
            f"{given}. Put the label axis last."
        )
    return labels.reshape(shape), scores.reshape(shape)


def _beside(name: str, values: Array, task: Task, shape: tuple[int, ...]) -> Array:
    """Gives weights, a mask or ids the rank of aligned scores, by adding trailing axes."""
    padded = values.shape + (1,) * (len(shape) - values.ndim)
    if len(padded) > len(shape) or any(a not in (1, b) for a, b in zip(padded, shape, strict=True)):
        as_given = shape[:-1] if task.kind == "binary" else shape
        raise ValueError(
            f"{name} must match the leading axes of the scores, each with a size of 1 or the full "
            f"size; got {name} {values.shape} for scores {as_given}. For a later axis, add the "
            f"ones before it, as in `{name}[None, :]`."
        )
    return values.reshape(padded)


def one_for_each_row(name: str, ids: Array, task: Task, shape: tuple[int, ...]) -> Array:
    """Broadcasts ids to the shape of aligned scores, but with a last axis of 1."""
    return namespace(ids).broadcast_to(_ids(name, ids, task, shape), (*shape[:-1], 1))


def _ids(name: str, ids: Array, task: Task, shape: tuple[int, ...]) -> Array:
    """`_beside` for ids, which all the labels of a row must share."""
    aligned = _beside(name, ids, task, shape)
    if aligned.shape[-1] != 1:
        raise ValueError(
            f"{name} must have one id for each row, which its labels share; got {name} {ids.shape} "
            f"for scores {shape}."
        )
    return aligned


# A mixture of labels can miss [0, 1] by a few roundings.
_LABEL_SLACK = 1e-6


class Batch(NamedTuple):
    """The rows of one call, in arrays that all have the shape `(..., labels)`.

    Attributes:
      scores: The scores, in the type that they came in.
      positive: Whether the label is 1, or is this column's class. With soft labels, see `share`.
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
        """The present rows under each cause. On the host, a cause that no row has is left out."""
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
    return validate(task, align(task, inputs))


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
        Cause.NEGATIVE_LABEL: labels < -_LABEL_SLACK,
        Cause.LARGE_LABEL: labels > 1 + _LABEL_SLACK,
    }
    return labels.clip(0, 1), faults


def _read_labels(task: Task, labels: Array) -> tuple[Array, dict[Cause, Array]]:
    xp = namespace(labels)
    faults: dict[Cause, Array] = {}
    if labels.dtype == bool and task.kind != "classes":
        return labels, faults
    if labels.dtype.itemsize < 4:
        # A narrow type may not hold the number of classes.
        is_float = jnp.issubdtype(labels.dtype, np.floating)
        labels = labels.astype(np.float32 if is_float else np.int32)
    if labels.dtype.kind == "f":
        faults[Cause.FRACTIONAL_LABEL] = labels != xp.floor(labels)
    faults[Cause.NEGATIVE_LABEL] = labels < 0
    if task.kind != "classes":
        return labels == 1, faults | {Cause.LARGE_LABEL: labels > 1}
    classes = xp.arange(task.size, dtype=labels.dtype).reshape((1,) * (labels.ndim - 1) + (-1,))
    return labels == classes, faults | {Cause.LARGE_LABEL: labels >= task.size}
