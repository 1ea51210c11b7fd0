"""Why a row is invalid or a result is NaN, and what to tell the user."""

import enum

import numpy as np


class Cause(enum.IntEnum):
    """The values index slots of the state, so they are part of the stored format."""

    MASK = 0
    WEIGHT = 1
    FRACTIONAL_LABEL = 2
    NEGATIVE_LABEL = 3
    LARGE_LABEL = 4
    NAN_SCORE = 5
    SCORE_RANGE = 6
    DECAY_FACTOR = 7


_MESSAGES = {
    Cause.MASK: "rows have a mask that is neither 0 nor 1 (pass fractions as `weights=`)",
    Cause.WEIGHT: "rows have a negative, infinite or NaN weight",
    Cause.FRACTIONAL_LABEL: (
        "rows have a label that is NaN or not a whole number (are the arguments swapped? labels "
        "come first, then scores; soft or smoothed labels must be made 0 or 1)"
    ),
    Cause.NEGATIVE_LABEL: (
        "rows have a negative label (for labels of -1 and 1, pass `labels == 1`; for padding such "
        "as -1 or -100, pass `mask=labels >= 0`)"
    ),
    Cause.LARGE_LABEL: (
        "rows have a label above 1, or past the last class (for labels of 1 and 2, pass "
        "`labels == 2`; for several classes, set `num_classes=`; or are labels and scores swapped?)"
    ),
    Cause.NAN_SCORE: "rows have a NaN score (has the model diverged? for padding, pass `mask=`)",
    Cause.SCORE_RANGE: (
        "rows have a score outside [0, 1] (for logits, leave out `num_thresholds=`, or give log "
        "loss `from_logits=True`)"
    ),
    Cause.DECAY_FACTOR: "calls of `decay` had a factor outside [0, 1]",
}


_OVERFLOW = (
    "the rows add up to more than a float32 holds (are the weights huge, or is the running "
    "state passed through `psum` at every step?)"
)
_EMPTY = "there are no rows (none was added, or all were masked, weighed 0 or have decayed away)"


def of_mean(invalid: np.ndarray, weight: float, largest_sum: float) -> str:
    """Why a weighted mean is NaN, or nothing. `invalid` has a count for each cause."""
    if invalid.any():
        return "; ".join(f"{invalid[c]:,.0f} {_MESSAGES[c]}" for c in Cause if invalid[c])
    if not np.isfinite(largest_sum):
        return _OVERFLOW
    return "" if weight else _EMPTY


def of_area(invalid: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> str:
    """Why the ROC AUC of some label is NaN, given the totals of each, or nothing."""
    with np.errstate(over="ignore"):
        mass = (positives + negatives).sum()
    found = []
    for kind, totals in ("positives", positives), ("negatives", negatives):
        missing = np.flatnonzero(totals == 0)
        if missing.size:
            listed = ", ".join(map(str, missing[:10])) + (", ..." if missing.size > 10 else "")
            found.append(
                f"there are no {kind}" + (f" for label {listed}" if totals.size > 1 else "")
            )
    return of_mean(invalid, mass, mass) or "; ".join(found)
