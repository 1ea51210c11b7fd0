"""The input rules: shapes, validity and one-vs-rest. They serve JAX and NumPy arrays alike."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxauc._src.arrays import Array, ArrayLike, is_traced, namespace
from jaxauc._src.causes import Cause

# Counts within one batch are int32.
MAX_ROWS = 2**30


class Task(NamedTuple):
    """How many binary problems a batch holds, and how its labels encode them."""

    kind: Literal["binary", "labels", "classes"] = "binary"
    size: int = 1

    @classmethod
    def of(cls, num_labels: int | None, num_classes: int | None) -> "Task":
        if num_labels is not None and num_classes is not None:
            raise ValueError(
                "Give at most one of num_labels (a 0 or 1 for each label) and num_classes (one "
                f"integer a row); got {num_labels} and {num_classes}."
            )
        if num_labels is not None:
            return cls("labels", whole_number("num_labels", num_labels, least=1))
        if num_classes is not None:
            return cls("classes", whole_number("num_classes", num_classes, least=2))
        return cls()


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
        outside = (self.scores < 0) | (self.scores > 1)
        return self._replace(faults={**self.faults, Cause.SCORE_RANGE: outside})

    def invalid(self) -> Array:
        """Which rows have a fault, whether or not they are present."""
        return functools.reduce(operator.or_, self.faults.values())

    def valid(self) -> Array:
        """Which rows are present and have no fault."""
        return ~self.invalid() if self.present is None else self.present & ~self.invalid()

    def count_invalid(self) -> Array:
        """How many present rows each cause makes invalid, as `(labels, causes)`."""
        xp = namespace(self.scores)
        counts = [xp.zeros(self.scores.shape[-1], xp.int32)] * len(Cause)
        left = True if self.present is None else self.present
        for cause, fault in self.faults.items():
            if xp is jnp or fault.any():
                counts[cause] = (fault & left).sum(tuple(range(fault.ndim - 1)), dtype=xp.int32)
                left = left & ~fault
        return xp.asarray(counts, xp.float32).T


def valid_weights(valid: Array, weights: Array | None) -> Array:
    """Each row's weight, and 0 for rows that are absent or invalid."""
    xp = namespace(valid)
    if weights is None:
        return valid.astype(np.float64 if xp is np else np.float32)
    return xp.where(valid, weights, 0)


def whole_number(name: str, value: Any, *, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}.")
    return operator.index(value)


def as_array(name: str, value: ArrayLike) -> Array:
    """The argument as an array of real numbers. It stays on its device, or on the host."""
    if isinstance(value, np.ma.MaskedArray):
        raise ValueError(
            f"{name} is a NumPy masked array, whose mask would be lost. Pass `{name}.data`, with "
            f"`mask=~np.ma.getmaskarray({name})`."
        )
    if isinstance(value, jax.Array):
        array: Array = value
    else:
        array = namespace(*value if isinstance(value, list | tuple) else ()).asarray(value)
    if array.dtype == object:
        # As a data frame of mixed or nullable columns gives. Its elements may still be numbers.
        array = np.array(array.tolist())
    real = array.dtype.kind in "biuf" or any(
        jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer)
    )
    if not real:
        raise ValueError(
            f"{name} must hold real numbers or booleans; got dtype {array.dtype}. Convert text "
            "with `labels == 'spam'` or `np.unique(ids, return_inverse=True)[1]`, and fill missing "
            "values, as in `mask.fillna(False)` or `frame.to_numpy(float, na_value=np.nan)`."
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def for_device(name: str, value: ArrayLike) -> Array:
    """`as_array`, with wide host types rounded to float32. `jit` would wrap an int64 around."""
    array = as_array(name, value)
    if isinstance(array, np.ndarray) and array.dtype.itemsize > 4:
        with np.errstate(over="ignore"):
            return array.astype(np.float32)
    return array


def arguments(
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None,
    mask: ArrayLike | None,
    convert: Callable[[str, ArrayLike], Array] = for_device,
) -> tuple[Array, Array, Array | None, Array | None]:
    return (
        convert("labels", labels),
        convert("scores", scores),
        None if weights is None else convert("weights", weights),
        None if mask is None else convert("mask", mask),
    )


def fraction(name: str, value: ArrayLike, *, exclude: tuple[int, ...] = ()) -> Array:
    """A scalar in [0, 1]. The range of a traced one is left for the caller to check."""
    array = as_array(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be a scalar; got shape {array.shape}.")
    if is_traced(array):
        return array
    number = float(jax.device_get(array))
    if not 0 <= number <= 1 or number in exclude:
        interval = f"{'(' if 0 in exclude else '['}0, 1{')' if 1 in exclude else ']'}"
        raise ValueError(f"{name} must lie in {interval}; got {number}.")
    return np.asarray(number)


def check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"One batch holds at most 2**30 rows; got {rows:,}. Split the batch.")


def prepare(
    task: Task, labels: Array, scores: Array, weights: Array | None, mask: Array | None
) -> Batch:
    """Applies the input rules. Bad shapes raise, and bad values become faults."""
    xp = namespace(scores)
    labels, scores = _align(task, labels, scores)
    check_rows(math.prod(scores.shape[:-1]))
    faults: dict[Cause, Array] = {}
    present = None
    if mask is not None:
        mask = spread("mask", mask, task, scores.shape)
        present = mask.astype(bool)
        if mask.dtype != bool:
            faults[Cause.MASK] = present & (mask != 1)
    if weights is not None:
        weights = weights.astype(np.float64 if xp is np else np.float32)
        weights = spread("weights", weights, task, scores.shape)
        faults[Cause.WEIGHT] = ~((weights >= 0) & (weights < np.inf))
        present = weights != 0 if present is None else present & (weights != 0)
    positive, label_faults = _read_labels(task, labels)
    faults |= {cause: xp.broadcast_to(fault, scores.shape) for cause, fault in label_faults.items()}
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


def _align(task: Task, labels: Array, scores: Array) -> tuple[Array, Array]:
    """Gives both arrays a last axis for the labels. For classes, that of `labels` has size 1."""
    given = f"got labels {labels.shape} and scores {scores.shape}"
    if task.kind == "classes":
        rows = scores.shape[:-1]
        if scores.shape[-1:] != (task.size,) or labels.shape not in (rows, (*rows, 1)):
            raise ValueError(
                f"With num_classes={task.size}, labels are integers of shape (...) and scores have "
                f"shape (..., {task.size}); {given}. For one-hot labels pass "
                "`labels.argmax(-1)`, and check that the two are not swapped."
            )
        return labels.reshape((*rows, 1)), scores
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


def spread(name: str, values: Array, task: Task, shape: tuple[int, ...]) -> Array:
    """Broadcasts weights, a mask or groups to `shape`. Missing axes are the trailing ones."""
    rows = shape[:-1] if task.kind == "binary" else shape
    # The labels of a class task have one axis less than its scores, and either may be matched.
    lowest = len(shape) - (1 if task.kind == "labels" else 2)
    padded = values.shape + (1,) * (len(shape) - values.ndim)
    if not (
        (values.ndim == 0 or lowest <= values.ndim <= len(shape))
        and all(size in (1, full) for size, full in zip(padded, shape, strict=True))
    ):
        raise ValueError(
            f"{name} must be a scalar, or have the rank of the scores with axes of 1 or full size, "
            f"or be one rank lower and so gain a trailing axis; got {name} {values.shape} for "
            f"scores {rows}. Add the axes that you mean, as in `{name}[None, :]`."
        )
    return namespace(values).broadcast_to(values.reshape(padded), shape)
