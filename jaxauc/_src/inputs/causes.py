"""Why a row is invalid or a result is NaN, and what to tell the user."""

import enum
import inspect
import warnings
from collections.abc import Callable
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

    MASK = 0, "rows have a mask that is neither 0 nor 1", "pass fractions as `weights=`"
    WEIGHT = 1, "rows have a negative, infinite or NaN weight", "for padding, pass `mask=`"
    FRACTIONAL_LABEL = (
        2,
        "rows have a label that is NaN or not a whole number",
        "are the arguments swapped? labels come first, then scores; soft or smoothed labels must "
        "be made 0 or 1",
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
        "for logits, leave out `num_thresholds=`, or give log loss `from_logits=True`",
    )
    DECAY_FACTOR = 7, "calls of `decay` had a factor outside [0, 1]", "they scaled nothing"
    LOST = 8, "rows were lost from a buffer", "`check` of the buffer says why"
    WIDE_ID = (
        9,
        "rows have a group id that an int32 cannot hold",
        "pass ranks: `np.unique(ids, return_inverse=True)[1]`",
    )


_TOO_HEAVY = (
    "the rows add up to more than a float32 holds",
    "are the weights huge, or is the running state passed through `psum` at every step?",
)
_TOO_LIGHT = (
    "a class weighs so little that its sums underflow",
    "multiply all the weights by one large number",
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
            # One bad row of a class task, or one bad call, is counted for every label.
            shared = task.kind == "classes" or cause in (Cause.DECAY_FACTOR, Cause.LOST)
            if count := np.ceil(counts.max() if shared else counts.sum()):
                found.append(f"{count:,.0f} {cause.what}{_for_labels(counts > 0)} ({cause.advice})")
        for flags, (what, advice) in (too_heavy, _TOO_HEAVY), (self._too_light(), _TOO_LIGHT):
            if flags.any():
                found.append(f"{what}{_for_labels(flags)} ({advice})")
        if not (found or self.positives.any() or self.negatives.any()):
            return _EMPTY
        if needs_both_classes:
            for name, mass in ("positives", self.positives), ("negatives", self.negatives):
                if (absent := sound & (mass == 0)).any():
                    found.append(
                        f"there are no {name}{_for_labels(absent)}{_left_out(task, absent)}"
                    )
        return "; ".join(found)


def _listed(flags: Array) -> str:
    numbers = np.flatnonzero(flags)
    return ", ".join(map(str, numbers[:10])) + (", ..." if numbers.size > 10 else "")


def _for_labels(flags: Array) -> str:
    return f" for label {_listed(flags)}" if flags.size > 1 else ""


def _left_out(task: Task, absent: Array) -> str:
    if absent.all():
        return ""
    noun = "class" if task.kind == "classes" else "label"
    return f", so {noun} {_listed(absent)} is left out of the mean"


def warn(message: str, category: type[Warning]) -> None:
    """Issues a warning that points at the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("jaxauc."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_if_nan(result: Result, cause: Callable[[], str]) -> Result:
    """`result`, after a warning if it is concrete and holds a NaN."""
    leaves = jax.tree.leaves(result)
    if not is_traced(leaves) and any(np.isnan(leaf).any() for leaf in to_host(leaves)):
        warn(f"The result is NaN: {cause()}.", NaNWarning)
    return result
