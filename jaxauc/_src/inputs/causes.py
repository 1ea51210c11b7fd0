"""Why a row is invalid or a result is NaN, and what to tell the user."""

import enum
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array
from jaxauc._src.numerics.dispatch import is_traced, to_host

Result = TypeVar("Result")


class NaNWarning(UserWarning):
    """A reader that was called outside jit gave NaN. The message says why."""


class CrowdingWarning(UserWarning):
    """Scores crowd so closely that the grid leaves a result open by more than 0.01."""


class Cause(enum.IntEnum):
    """The values are part of the stored format. `Layout` says which of them a state keeps."""

    what: str
    advice: str

    def __new__(cls, value: int, what: str = "", advice: str = "") -> "Cause":
        cause = int.__new__(cls, value)
        cause._value_, cause.what, cause.advice = value, what, advice
        return cause

    MASK = (
        0,
        "rows have a mask that is neither 0 nor 1",
        "pass fractions as `weights=`; `select` and `pool` also count a slice id out of range here",
    )
    WEIGHT = 1, "rows have a negative, infinite or NaN weight", "for padding, pass `mask=`"
    FRACTIONAL_LABEL = (
        2,
        "rows have a label that is NaN or not a whole number",
        "are the arguments swapped? labels come first, then scores; labels between 0 and 1, as "
        "from mixup, need `init(soft_labels=True)`",
    )
    NEGATIVE_LABEL = (
        3,
        "rows have a negative label",
        "for labels of -1 and 1, pass `labels == 1`; for padding such as -1 or -100, pass "
        "`mask=labels >= 0`",
    )
    LARGE_LABEL = (
        4,
        "rows have a label above 1, or past the last class",
        "for labels of 1 and 2, pass `labels == 2`; for several classes, set `num_classes=`; or "
        "are labels and scores swapped?",
    )
    NAN_SCORE = 5, "rows have a NaN score", "has the model diverged? for padding, pass `mask=`"
    SCORE_RANGE = (
        6,
        "rows have a score outside [0, 1]",
        "for logits, give a log loss `from_logits=True`, and an AUC no `num_thresholds=`",
    )
    DECAY_FACTOR = 7, "calls of `decay` had a factor outside [0, 1]", "they scaled nothing"
    LOST = 8, "rows were lost from a buffer", "`check` of the buffer says why"
    WIDE_ID = (
        9,
        "rows have a group id that an int32 cannot hold",
        "pass ranks: `np.unique(ids, return_inverse=True)[1]`",
    )
    SLICE = (
        10,
        "rows have a slice id out of range",
        "ids are whole numbers from 0 to `num_slices - 1`; such a row may belong to any slice; "
        "to leave it out, pass `mask=`",
    )


_TOO_HEAVY = (
    "the rows add up to more than a float32 holds",
    "are the weights huge, or is the running state passed through `psum` at every step?",
)
_TOO_LIGHT = (
    "a class weighs so little that its sums underflow",
    "multiply all the weights by one large number",
)
_NAN_LABEL = (
    "rows have a label that is NaN, or a class number that is not whole",
    "for padding, pass `mask=`",
)
_EMPTY = "there are no rows (none was added, or all were masked, weighed nothing or decayed away)"


def least_mass(like: Array) -> float:
    """The lightest class whose sums can be trusted: 2**-100 in float32.

    Sums underflow 26 octaves further down, light rows and bins first, which would skew a result.
    """
    return float(np.finfo(like.dtype).tiny) * 2.0**26


class Census(NamedTuple):
    """What was counted for each label: all that it takes to say why a result is NaN.

    Attributes:
      positives: Their total weight, as `(labels,)`.
      negatives: The same.
      invalid: Numbers of rows, as `(labels, causes)`.
      other_sum: Any further sum that must stay finite, as `(labels,)`.
    """

    positives: Array
    negatives: Array
    invalid: Array
    other_sum: Array | float = 0.0

    def is_sound(self) -> Array:
        """For each label, whether no row was invalid and no sum has left the range of floats."""
        return (self.invalid == 0).all(-1) & ~self._too_heavy() & ~self._too_light()

    def _too_light(self) -> Array:
        p, n = ((mass > 0) & (mass < least_mass(mass)) for mass in (self.positives, self.negatives))
        return p | n

    def _too_heavy(self) -> Array:
        return ~(self.positives + self.negatives + self.other_sum < np.inf)

    def explain(self, task: Task, *, needs_both_classes: bool = True) -> str:
        """Why some label has no result, or nothing. The census must be on the host."""
        with np.errstate(over="ignore"):
            sound, too_heavy = self.is_sound(), self._too_heavy()
        found = []
        for cause, counts in zip(Cause, self.invalid.T, strict=True):
            if count := _num_rows(task, cause, counts):
                what, advice = cause.what, cause.advice
                if task.soft and cause is Cause.FRACTIONAL_LABEL:
                    what, advice = _NAN_LABEL
                where = "" if cause is Cause.SLICE else _for(task, counts > 0)
                found.append(f"{count:,.0f} {what}{where} ({advice})")
        for flags, (what, advice) in (too_heavy, _TOO_HEAVY), (self._too_light(), _TOO_LIGHT):
            if flags.any():
                found.append(f"{what}{_for(task, flags)} ({advice})")
        is_empty = sound & (self.positives == 0) & (self.negatives == 0)
        if is_empty.all():
            return _EMPTY
        missing = {"rows": is_empty}
        if needs_both_classes:
            missing = {"positives": self.positives == 0, "negatives": self.negatives == 0}
        for name, flags in missing.items():
            if (absent := sound & flags).any():
                found.append(f"there are no {name}{_for(task, absent)}{_left_out(task, absent)}")
        return "; ".join(found)


def _num_rows(task: Task, cause: Cause, counts: Array) -> float:
    """How many rows or calls had a fault. One may have been counted for several problems."""
    counts = task.by_slice(counts)
    if cause in (Cause.DECAY_FACTOR, Cause.LOST, Cause.SLICE):
        return np.ceil(counts.max())
    return np.ceil(counts.max(1).sum() if task.kind == "classes" else counts.sum())


def _listed(names: Sequence[object]) -> str:
    return ", ".join(map(str, names[:10])) + (", ..." if len(names) > 10 else "")


def _for(task: Task, flags: Array) -> str:
    """Names the problems that are flagged."""
    if flags.size == 1:
        return ""
    if task.num_slices is None or task.size == 1:
        noun = "label" if task.num_slices is None else "slice"
        return f" for {noun} {_listed(np.flatnonzero(flags).tolist())}"
    pairs = np.argwhere(task.by_slice(flags)).tolist()
    return f" for (slice, label) {_listed([tuple(pair) for pair in pairs[:11]])}"


def _left_out(task: Task, absent: Array) -> str:
    if absent.all() or task.num_slices is not None:
        return ""
    noun = "class" if task.kind == "classes" else "label"
    return f", so {noun} {_listed(np.flatnonzero(absent).tolist())} is left out of the mean"


def warn(message: str, category: type[Warning]) -> None:
    """Issues a warning that points at the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("jaxauc."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def holds_nan(result: object) -> bool:
    """Whether a result is concrete and has a NaN anywhere."""
    leaves = jax.tree.leaves(result)
    return not is_traced(leaves) and any(np.isnan(leaf).any() for leaf in to_host(leaves))


def warn_if_nan(result: Result, cause: Callable[[], str]) -> Result:
    if holds_nan(result):
        warn(f"The result is NaN: {cause()}.", NaNWarning)
    return result
