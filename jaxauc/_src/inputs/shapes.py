"""The input rules for shapes. A shape that breaks one raises."""

import math

from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array, is_static, namespace
from jaxauc._src.numerics.entries import MAX_ROWS


def align(task: Task, inputs: Inputs) -> Inputs:
    """Gives the scores the shape `(..., labels)`, and the rest a shape that broadcasts to it."""
    labels, scores = _with_label_axis(task, inputs.labels, inputs.scores)
    check_rows(count_rows(scores))
    weights, mask = (
        None if values is None else beside_scores(name, values, task, scores.shape)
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


def beside_scores(name: str, values: Array, task: Task, shape: tuple[int, ...]) -> Array:
    """Gives weights, a mask or ids the rank of aligned scores, by adding trailing axes."""
    padded = values.shape + (1,) * (len(shape) - values.ndim)
    if values.ndim > len(shape) or any(
        size not in (1, full) for size, full in zip(padded, shape, strict=True)
    ):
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
    """`beside_scores` for ids, which all the labels of a row must share."""
    aligned = beside_scores(name, ids, task, shape)
    if aligned.shape[-1] != 1:
        raise ValueError(
            f"{name} must have one id for each row, which its labels share; got {name} {ids.shape} "
            f"for scores {shape}."
        )
    return aligned
