"""Reads labels and scores by scikit-learn's rules, which are not those of `update`."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxauc._src.inputs.conversion import as_array, gather
from jaxauc._src.inputs.shapes import check_rows
from jaxauc._src.numerics.backends import Array, ArrayLike, may_be_true, namespace
from jaxauc._src.numerics.indexing import distinct


class InputErrors:
    """Collects faults in the values. On the host each raises at once. Under jit they give NaN."""

    def __init__(self) -> None:
        self.any: Any = False

    def add(self, faulty: Any, message: str) -> None:
        if namespace(faulty) is np and may_be_true(faulty):
            raise ValueError(message)
        self.any = self.any | faulty.any()


class Targets(NamedTuple):
    """The arguments of one call, as numbers.

    Attributes:
      labels: Shaped `(rows, 1)`, or `(rows, labels)` if there are several. Text is replaced by its
        rank.
      scores: Shaped `(rows, columns)`.
      weights: Shaped `(rows, 1)`, or None.
      mask: Booleans, as `(rows, 1)` or shaped like the scores, or None.
      named: The labels that the call names, as the positive one or as the classes, or None.
    """

    labels: Array
    scores: Array
    weights: Array | None
    mask: Array | None
    named: Array | None

    def present(self, flags: Array) -> Array:
        """The flags of the entries that are not masked."""
        return flags if self.mask is None else flags & self.mask


def targets_of(
    y_true: ArrayLike,
    y_score: ArrayLike,
    sample_weight: ArrayLike | None,
    mask: ArrayLike | None,
    named: ArrayLike | None,
) -> Targets:
    """Converts the arguments, and checks their shapes."""
    y_true, named = _as_numbers(y_true, named)
    given = {"y_true": y_true, "y_score": y_score, "sample_weight": sample_weight, "mask": mask}
    arrays = {name: as_array(name, value) for name, value in given.items() if value is not None}
    columns = {name: x[:, None] if x.ndim == 1 else x for name, x in arrays.items()}
    labels, scores = columns["y_true"], columns["y_score"]
    for name, x in columns.items():
        widths = (1,) if name == "sample_weight" else (1, *scores.shape[1:])
        if x.ndim != 2 or x.shape[0] != scores.shape[0] or x.shape[1] not in widths or 0 in x.shape:
            shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
            raise ValueError(
                "y_score must have shape (rows,) or (rows, columns) with at least one row, y_true "
                f"and mask that shape or (rows,), and sample_weight (rows,); got {shapes}."
            )
    check_rows(scores.shape[0])
    if "mask" in columns and columns["mask"].shape[1] > labels.shape[1]:
        raise ValueError(
            f"With one label a row, mask has shape (rows,); got {arrays['mask'].shape}."
        )
    return Targets(labels, scores, columns.get("sample_weight"), columns.get("mask"), named)


def _as_numbers(y_true: ArrayLike, named: ArrayLike | None) -> tuple[ArrayLike, Array | None]:
    """Replaces text labels, and those that are named, by their ranks among them all."""
    y_true = gather("y_true", y_true)
    is_text = isinstance(y_true, np.ndarray) and y_true.size > 0 and isinstance(y_true.flat[0], str)
    names = None if named is None else namespace(named).asarray(named).ravel()
    if names is not None and is_text != (
        names.dtype.kind in "UOT" and isinstance(names.flat[0], str)
    ):
        # Text can match no number, so the named labels become NaN, which equals nothing.
        return _as_numbers(y_true, None)[0], np.full(names.shape, np.nan)
    if not is_text:
        return y_true, None if names is None else as_array("labels", names)
    if y_true.dtype == object and not all(isinstance(label, str) for label in y_true.flat):
        raise ValueError("y_true mixes text with other values, such as missing ones.")
    every = np.array(y_true.ravel().tolist() + ([] if names is None else names.tolist()), str)
    ranks = np.unique(every, return_inverse=True)[1]
    return ranks[: y_true.size].reshape(y_true.shape), None if names is None else ranks[
        y_true.size :
    ]


def checked_targets(targets: Targets, errors: InputErrors) -> Targets:
    """Checks the values, makes the mask boolean, and puts a real label in each masked place."""
    labels, scores, weights, mask, _ = targets
    xp = namespace(scores)
    if mask is not None:
        errors.add(mask.astype(bool) & (mask != True), "mask must hold only 0 and 1.")  # noqa: E712
        mask = mask.astype(bool)
        errors.add(~mask.any(), "Every row is masked.")
        full = xp.broadcast_to(mask, labels.shape)
        labels = xp.where(full, labels, labels.ravel()[full.argmax()])
        targets = targets._replace(labels=labels, mask=mask)
    errors.add(targets.present(~xp.isfinite(scores)), "y_score contains NaN or infinity.")
    if labels.dtype.kind not in "biu":
        errors.add(
            ~xp.isfinite(labels) | (labels != xp.floor(labels)),
            "y_true contains NaN, infinity or fractions, and continuous labels are not supported. "
            "Are the arguments swapped?",
        )
    if weights is not None:
        weights = weights.astype(float)
        usable = (weights >= 0) & (weights < np.inf)
        errors.add(targets.present(~usable), "sample_weight must be finite and not negative.")
        errors.add(~targets.present(weights > 0).any(), "sample_weight must not be all zeros.")
    return targets._replace(weights=weights)


def two_values(labels: Array, errors: InputErrors) -> tuple[Array, Array]:
    """The lower and the higher label, which are the same if there is one."""
    low, high = labels.min(), labels.max()
    if labels.dtype != bool:
        errors.add(
            (labels != low) & (labels != high),
            "y_true has more than two values. For several classes, y_true has shape (rows,) and "
            "y_score has a column for each.",
        )
    return low, high


def one_hot(labels: Array, classes: Array | None, num_columns: int, errors: InputErrors) -> Array:
    """Whether each row has the class of each column. The classes ascend."""
    if classes is None:
        classes = distinct(labels, num_columns)
        problem = f"The number of classes in y_true is not that of y_score's {num_columns} columns."
    else:
        problem = f"labels must be {num_columns} distinct values in order, and cover y_true."
    if len(classes) != num_columns:
        raise ValueError(problem)
    flags = equal(labels, classes[None])
    errors.add(classes[1:] <= classes[:-1], problem)
    errors.add(~flags.any(1), problem)
    return flags


def equal(a: Array, b: Array) -> Array:
    """`a == b` for any two types of number."""
    with jax.numpy_dtype_promotion("standard"):
        return a == b
