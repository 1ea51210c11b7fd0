"""How far scores that are too crowded for the estimate leave a result open."""

from typing import Any, NamedTuple

import jax

from jaxauc._src.inputs import causes
from jaxauc._src.numerics.backends import Array, namespace, ratio, weighted_sum
from jaxauc._src.numerics.dispatch import is_traced
from jaxauc._src.tally import Tally

_TOLERATED = 0.01


class Estimated(NamedTuple):
    """What a reader gives to the wrapper: its result, and how far off that could be, if at all."""

    result: Any
    margin: Array | None


def of_pairs(tally: Tally) -> Array | None:
    """For each label, half the share of pairs whose order is unknown."""
    if tally.interior is None:
        return None
    p, n = _shares(tally)
    return weighted_sum(tally.interior.doubt, p * n) / 2


def of_rates(tally: Tally, index: Array) -> Array | None:
    """How far a rate could be off at a threshold within the bins `index`."""
    if tally.interior is None:
        return None
    xp = namespace(index)
    return xp.take_along_axis(tally.interior.doubt * xp.maximum(*_shares(tally)), index, 1) / 4


def _shares(tally: Tally) -> tuple[Array, Array]:
    return ratio(tally.positives, tally.totals[0]), ratio(tally.negatives, tally.totals[1])


def warn_if_open(margin: Array | None) -> None:
    if margin is None or is_traced(margin):
        return
    margins = jax.device_get(margin)
    if (margins > _TOLERATED).any():
        causes.warn(
            "Scores crowd too closely for the grid to order them, so this result could be off by "
            f"{margins[margins > _TOLERATED].max():.2g}. For the exact value use `exact`, or "
            "`init(capacity=...)`. Or spread the scores: pass logits for probabilities, subtract "
            "their centre, or with many labels ask for `resolution='high'`.",
            causes.CrowdingWarning,
        )
