"""The sampling error of the ROC AUC."""

from typing import Any

from jaxauc._src.inputs import options
from jaxauc._src.numerics import means
from jaxauc._src.numerics.backends import Array, ArrayLike, may_be_true, namespace, ratio
from jaxauc._src.numerics.means import TOO_FEW_ROWS
from jaxauc._src.readers import areas, crowding, reading
from jaxauc._src.readers.crowding import Estimated
from jaxauc._src.state.sources import Readable, takes_readable
from jaxauc._src.tally import Interval, PerCell, Source, Tally

_CAUSE = (
    f"{TOO_FEW_ROWS}, and a state needs weights between about 1e-16 and 1e12 (if a weight stands "
    "for that many rows, pass `frequencies=True`)"
)


@takes_readable
def confidence_interval(
    x: Readable, *, level: ArrayLike = 0.95, frequencies: bool = False
) -> Interval:
    """DeLong's interval for the ROC AUC of the population that the rows were drawn from.

    Rows are taken to be independent. A weight says how much a row stands for, as after sampling,
    balancing or `decay`, so scaling all of a class's weights changes nothing. A state takes
    weights from about 1e-16 to 1e12, and on a fixed grid takes them not to depend on the score.

    Args:
      x: A state, a buffer or the result of `exact`.
      level: The coverage, in (0, 1).
      frequencies: A weight is a number of rows that were really seen: 2 is two rows.

    Returns:
      Scalars, or one entry for each slice and label, clipped to [0, 1]. Each class needs more
      than one row.
    """
    level = options.fraction("level", level, exclude=(0, 1))
    return reading.read(_interval, x, level, frequencies=frequencies, cause=_CAUSE)


def _interval(source: Source, tally: Tally, level: Array, *, frequencies: bool) -> Estimated:
    auc, masses = areas.roc_area(tally), (tally.positives, tally.negatives)
    placements = means.placements(*masses, tally.positives_above, tally.negatives_above)
    row_weights = (1.0, 1.0) if frequencies else source.row_weights()
    weights_vary = (False, False) if frequencies else source.weights_vary()
    variance: Any = 0
    for side, placement in enumerate(placements):
        influences = means.influence(masses[side], row_weights[side])
        if may_be_true(weights_vary[side]):
            shown = _as_signs_show(influences, masses[side], tally.balances[side])
            influences = namespace(shown).where(weights_vary[side], shown, influences)
        variance += means.variance_of_mean(placement - auc[:, None], influences)
    half = means.half_width(variance, level)
    ends: Any = (x.clip(0, 1) for x in (auc - half, auc + half))
    return Estimated(Interval(*ends), crowding.of_pairs(source, tally))


def _as_signs_show(influences: Array, mass: Array, balance: PerCell) -> Array:
    """Moves a class's `Σw²`, which a state records only in total, to the cells where it belongs.

    That matters if weights depend on the score. Distinct scores have independent signs, so the
    square of a cell's signed mass is an unbiased estimate of its `Σw²`. Ties add to that square,
    so it is used only if its sum comes within a half of the recorded total.
    """
    squares = (ratio(mass, mass.sum(-1, keepdims=True)) * balance) ** 2
    recorded, seen = influences.sum(-1, keepdims=True), squares.sum(-1, keepdims=True)
    agrees = abs(seen - recorded) < recorded / 2
    return namespace(mass).where(agrees, squares * ratio(recorded, seen), influences)
