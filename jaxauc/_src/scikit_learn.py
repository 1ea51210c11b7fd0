"""One call for two arrays, with the arguments and the meaning of scikit-learn's functions.

The first half reads labels and scores by scikit-learn's rules, which are not those of `update`.
"""

from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxauc._src.exact import sorting
from jaxauc._src.inputs import options, rules
from jaxauc._src.inputs.conversion import as_array, gather
from jaxauc._src.inputs.explanations import warn, warn_if_nan
from jaxauc._src.numerics import backends, dispatch, indexing
from jaxauc._src.numerics.backends import Array, ArrayLike, namespace, ratio, widest_float
from jaxauc._src.readers import areas
from jaxauc._src.statistics.compare import row_placements
from jaxauc._src.tally import Tally, TallyReader


class InputErrors:
    """Collects faults in the values. On the host each raises at once. Under jit they give NaN."""

    def __init__(self) -> None:
        self.any: Any = False

    def add(self, faulty: Any, message: str) -> None:
        if namespace(faulty) is np and faulty.any():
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
      named: The value of `pos_label=` or of `labels=`, as numbers like `labels`, or None.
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
    rules.check_rows(scores.shape[0])
    if mask is not None and columns["mask"].shape[1] > labels.shape[1]:
        raise ValueError(f"With one label a row, mask has shape (rows,); got {np.shape(mask)}.")
    return Targets(labels, scores, columns.get("sample_weight"), columns.get("mask"), named)


def _as_numbers(y_true: ArrayLike, named: ArrayLike | None) -> tuple[ArrayLike, Array | None]:
    """Replaces text labels, and those that are named, by their ranks among them all."""
    y_true = gather("y_true", y_true)
    is_text = isinstance(y_true, np.ndarray) and y_true.size > 0 and isinstance(y_true.flat[0], str)
    names = None if named is None else namespace(named).asarray(named).ravel()
    if names is not None and is_text != (names.dtype.kind in "UOT" and isinstance(names[0], str)):
        # Text can match no number, so the named labels become NaN, which equals nothing.
        return _as_numbers(y_true, None)[0], np.full(names.shape, np.nan)
    if not is_text:
        return y_true, None if names is None else as_array("labels", names)
    if y_true.dtype == object and not all(isinstance(label, str) for label in y_true.flat):
        raise ValueError("y_true mixes text with other values, such as missing ones.")
    every = np.array(y_true.ravel().tolist() + ([] if names is None else names.tolist()), str)
    ranks, of_names = np.split(np.unique(every, return_inverse=True)[1], [y_true.size])
    return ranks.reshape(y_true.shape), None if names is None else of_names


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
        classes = indexing.distinct(labels, num_columns)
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


type SklearnAverage = Literal["macro", "weighted", "micro", "samples", None]
type MultiClass = Literal["raise", "ovr", "ovo"]
type Score = float | np.ndarray | jax.Array


def roc_auc_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    average: SklearnAverage = "macro",
    sample_weight: ArrayLike | None = None,
    max_fpr: ArrayLike | None = None,
    multi_class: MultiClass = "raise",
    labels: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> Score:
    """The exact ROC AUC, as `sklearn.metrics.roc_auc_score` gives it.

    Args:
      y_true: Two values of any kind, of which the greater is positive; a class for each row; or
        0 and 1 in a column for each label.
      y_score: Finite scores, in a column for each label or class if there are several. Those of
        classes must sum to 1 in each row, to within about 0.01.
      average: "macro" is the mean over labels, "weighted" weighs each by its positives, "micro"
        pools them, "samples" is the mean over rows of the AUC among their labels, and None gives
        each. A label with one class makes a mean NaN, unless it weighs nothing.
      sample_weight: A non-negative weight for each row.
      max_fpr: Give the standardized area up to this false positive rate.
      multi_class: For classes: "ovr" sets each against the rest, and "ovo" against each other one
        (Hand and Till, 2001).
      labels: The class of each column, in order. The default is those in `y_true`.
      mask: False for rows to ignore, or for single labels of a row.

    Returns:
      A float, or a NumPy array with `average=None`. Under jit it is a JAX array, and is NaN for
      values that would raise.

    Raises:
      ValueError: The input is of a kind that scikit-learn refuses, or a weight is negative.

    Examples:
      >>> jaxauc.roc_auc_score(["ham", "spam", "ham", "spam"], [0.1, 0.3, 0.6, 0.8])
      0.75
    """
    options.one_of("average", average, SklearnAverage)
    options.one_of("multi_class", multi_class, MultiClass)
    limit = None if max_fpr is None else options.fraction("max_fpr", max_fpr, exclude=(0,))
    # `labels` applies only to classes, which have three columns or more.
    y_score = as_array("y_score", y_score)
    uses_labels = labels is not None and y_score.ndim == 2 and y_score.shape[1] > 2
    given = targets_of(y_true, y_score, sample_weight, mask, labels if uses_labels else None)
    if _has_classes(given):
        _check_classes(given, multi_class, average, limit)
    result = dispatch.host_first(_roc_auc, given, limit, average=average, ovo=multi_class == "ovo")
    cause = "the ROC AUC is not defined where only one class is present"
    return _as_score(warn_if_nan(result, lambda: cause))


def average_precision_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    average: SklearnAverage = "macro",
    pos_label: Any = 1,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> Score:
    """The exact average precision, as `sklearn.metrics.average_precision_score` gives it.

    It is the mean, over the positives, of the precision at their score.

    Args:
      y_true: Two values of any kind; a class for each row, which is set against the rest; or 0 and
        1 in a column for each label.
      y_score: Finite scores, in a column for each label or class if there are several.
      average: "macro" is the mean over labels, "weighted" weighs each by its positives, "micro"
        pools them, "samples" is the mean over rows, and None gives each. A label with no positives
        counts as 0.
      pos_label: Which of two values is positive. With several labels or classes it must be 1.
      sample_weight: A non-negative weight for each row.
      mask: False for rows to ignore, or for single labels of a row.

    Returns:
      A float, or a NumPy array with `average=None`. Under jit it is a JAX array, and is NaN for
      values that would raise.

    Raises:
      ValueError: The input is of a kind that scikit-learn refuses, or a weight is negative.

    Examples:
      >>> print(f"{jaxauc.average_precision_score([0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8]):.4f}")
      0.8333
    """
    options.one_of("average", average, SklearnAverage)
    y_score = as_array("y_score", y_score)
    has_columns = y_score.ndim == 2 and y_score.shape[1] > 1
    if has_columns and pos_label != 1:
        raise ValueError(f"pos_label must be 1 with several labels or classes; got {pos_label!r}.")
    given = targets_of(y_true, y_score, sample_weight, mask, None if has_columns else pos_label)
    result, has_positives = dispatch.host_first(_average_precision, given, average=average)
    if not dispatch.is_traced(result) and not has_positives:
        warn("An average precision is 0 where there are no positives.", UserWarning)
    return _as_score(result)


def _as_score(result: Array) -> Score:
    return float(result) if not result.ndim and dispatch.is_on_host(result) else result


def _has_classes(given: Targets) -> bool:
    """Whether each row has one of several classes, judged by the shapes alone."""
    if given.labels.shape[1] == 1 and given.scores.shape[1] == 2:
        raise ValueError(
            "For two classes, y_score has one column, that of the greater label: pass "
            f"`y_score[:, 1]`; got shape {given.scores.shape}."
        )
    return given.labels.shape[1] < given.scores.shape[1]


def _check_classes(
    given: Targets, multi_class: MultiClass, average: SklearnAverage, max_fpr: Array | None
) -> None:
    if max_fpr is not None and (dispatch.is_traced(max_fpr) or max_fpr != 1):
        raise ValueError("max_fpr must be None with several classes.")
    if multi_class == "raise":
        raise ValueError("multi_class must be in ('ovo', 'ovr') when y_score has a column a class.")
    if average == "samples" or (average, multi_class) == ("micro", "ovo"):
        raise ValueError(f"average cannot be {average!r} with multi_class={multi_class!r}.")
    if multi_class == "ovo" and average is None:
        raise NotImplementedError("average=None is not implemented for multi_class='ovo'.")
    if multi_class == "ovo" and given.weights is not None:
        raise ValueError("sample_weight must be None with multi_class='ovo'.")


def _roc_auc(given: Targets, max_fpr: Array | None, *, average: SklearnAverage, ovo: bool) -> Array:
    xp, errors = namespace(given.scores), InputErrors()
    given = checked_targets(given, errors)

    def area(tally: Tally) -> Array:
        value = areas.roc_area(tally) if max_fpr is None else areas.partial_area(tally, max_fpr)
        return xp.where(((tally.totals[0] > 0) & (tally.totals[1] > 0))[:, 0], value, np.nan)

    if _has_classes(given):
        positive = one_hot(given.labels, given.named, given.scores.shape[1], errors)
        # This allows for probabilities that were rounded to 16 bits, or each to four places.
        allowed = 1e-2 + 5e-5 * given.scores.shape[1]
        is_off = given.present(abs(given.scores.astype(float).sum(1, keepdims=True) - 1) > allowed)
        errors.add(is_off, "The scores of classes must be probabilities that sum to 1.")
        if ovo:
            num_classes = given.present(positive).any(0).sum()
            errors.add(num_classes < 2, "Pairs need two classes in y_true.")
            return xp.where(errors.any, np.nan, _one_against_one(given, positive, average))
    elif given.labels.shape[1] == 1:  # One label gives a scalar, whatever the average.
        positive, average = given.labels == two_values(given.labels, errors)[1], "micro"
    else:
        low, high = two_values(given.labels, errors)
        is_odd = (low != high) & ~(equal(high, np.ones(())) & (low.astype(float) >= -1))
        errors.add(is_odd, "With several labels, y_true must hold 0 and 1, or -1 and 1.")
        positive = equal(given.labels, np.ones(()))
    return xp.where(errors.any, np.nan, _averaged(area, given, positive, average))


def _average_precision(given: Targets, *, average: SklearnAverage) -> tuple[Array, Any]:
    xp, errors = namespace(given.scores), InputErrors()
    given = checked_targets(given, errors)
    if _has_classes(given):
        positive = one_hot(given.labels, None, given.scores.shape[1], errors)
    else:
        low, high = two_values(given.labels, errors)
        positive = equal(given.labels, np.ones(()) if given.named is None else given.named[0])
        errors.add((low != high) & ~positive.any(), "pos_label is not one of y_true's labels.")
    average = "micro" if given.scores.shape[1] == 1 else average
    result = _averaged(areas.mean_precision, given, positive, average)
    axis = None if average == "micro" else 1 if average == "samples" else 0  # That of one problem.
    return xp.where(errors.any, np.nan, result), given.present(positive).any(axis).all()


def _averaged(area: TallyReader, given: Targets, positive: Array, average: SklearnAverage) -> Array:
    """An area of each label, of each row or of all, averaged as scikit-learn does it."""
    xp, wide = namespace(positive), widest_float(positive)
    present = given.present(xp.ones(positive.shape, bool))
    counted = present if given.weights is None else present & (given.weights > 0)
    weights = None if given.weights is None else xp.broadcast_to(given.weights, positive.shape)
    columns: Any = sorting.sortable(given.scores), positive, counted, weights
    if average == "samples":  # Each row is a problem, whose weight counts only in the mean.
        columns = *columns[:3], None
    else:
        columns = jax.tree.map(lambda x: x.reshape(1, -1) if average == "micro" else x.T, columns)
    scores, p, n, _ = sorting.by_score(*columns, with_row_weights=False)
    tally = Tally(p.astype(wide), n.astype(wide), scores, scores)
    values = area(tally)
    if average in ("micro", None):
        return values if average is None else values[0]
    if average == "samples":
        importance = xp.where(counted.any(1), wide(1) if weights is None else weights[:, 0], 0)
    else:
        importance = tally.totals[0][:, 0] if average == "weighted" else xp.ones_like(values)
    return ratio((xp.where(importance > 0, values, 0) * importance).sum(), importance.sum())


def _one_against_one(given: Targets, has_class: Array, average: SklearnAverage) -> Array:
    """The mean over pairs of classes. Each column is sorted once, and serves all of its pairs."""
    xp = namespace(has_class)
    members = given.present(has_class).astype(widest_float(has_class))
    sizes = members.sum(0)
    others = members.sum(1)[None] - members.T
    placements = dispatch.each_row(row_placements, given.scores.T, members.T, others)
    # Entry (a, b) is the AUC of class a against class b, by the scores of a.
    against = ratio(backends.matmul(placements, members), sizes[None])
    is_pair = (sizes[:, None] > 0) & (sizes[None] > 0) & ~xp.eye(len(sizes), dtype=bool)
    size_of_pair = sizes[:, None] + sizes[None]
    importance = xp.where(is_pair, size_of_pair if average == "weighted" else 1.0, 0)
    return (against * importance).sum() / importance.sum()
