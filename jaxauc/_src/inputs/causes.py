"""Why a row can be invalid, and the totals that say whether a label has a result."""

import enum
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxauc._src.inputs.conversion import STREAM_ID_ADVICE
from jaxauc._src.numerics.backends import Array

# The rows that a label must have, for a reader to give it a value.
type Needs = Literal["nothing", "rows", "positives", "both classes"]


class Cause(enum.IntEnum):
    """A reason for a row to be invalid, with its wording and the advice for it.

    The values are part of the stored format. `Layout` says which causes a state keeps.
    """

    what: str
    advice: str

    def __new__(cls, value: int, what: str = "", advice: str = "") -> "Cause":
        cause = int.__new__(cls, value)
        cause._value_, cause.what, cause.advice = value, what, advice
        return cause

    MASK = (
        0,
        "rows have a mask that is neither 0 nor 1",
        "pass fractions as `weights=`",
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
        "for logits, give a log loss `from_logits=True`, and an AUC no `num_thresholds=`; for "
        "log-probabilities, pass their exponential",
    )
    DECAY_FACTOR = 7, "calls of `decay` had a factor outside [0, 1]", "they scaled nothing"
    LOST = 8, "rows were lost from a buffer", "`check` of the buffer says why"
    WIDE_ID = (
        9,
        "rows have a group id that an int32 cannot hold",
        STREAM_ID_ADVICE,
    )
    SLICE = (
        10,
        "rows have a slice id out of range",
        "ids are whole numbers from 0 to `num_slices - 1`; such a row may belong to any slice; "
        "to leave it out, pass `mask=`",
    )


def least_mass(like: Array) -> float:
    """The lightest weight of a class whose sums can be trusted, which is 2**-100 in float32.

    Floats underflow at 2**-126. Light rows and bins would be lost first, which would skew a result.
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
        has_rows: Any = {"nothing": True, "rows": p | n, "positives": p, "both classes": p & n}[
            needs
        ]
        return self.is_sound() & has_rows

    def too_light(self) -> Array:
        p, n = ((mass > 0) & (mass < least_mass(mass)) for mass in (self.positives, self.negatives))
        return p | n

    def too_heavy(self) -> Array:
        return ~(self.positives + self.negatives + self.other_sum < np.inf)
