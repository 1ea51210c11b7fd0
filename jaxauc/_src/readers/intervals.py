"""The sampling error of the ROC AUC."""

from typing import Any

import jax.numpy as jnp

from jaxauc._src.exact.compare import TOO_FEW_ROWS
from jaxauc._src.inputs import options
from jaxauc._src.numerics import dispatch, statistics
from jaxauc._src.numerics.backends import Array, ArrayLike, ratio
from jaxauc._src.readers import areas, crowding, reading
from jaxauc._src.readers.crowding import Estimated
from jaxauc._src.readers.reading import Readable
from jaxauc._src.tally import Interval, Source, Tally

_CAUSE = (
    f"{TOO_FEW_ROWS}, and a state needs weights between about 1e-16 and 1e12 (if a weight stands "
    "for that many rows, pass `frequencies=True`)"
)


@reading.public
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
    return dispatch.to_device(
        reading.read(_interval, x, level, frequencies=frequencies, cause=_CAUSE)
    )


def _interval(source: Source, tally: Tally, level: Array, *, frequencies: bool) -> Estimated:
    auc, masses = areas.roc_area(tally), (tally.positives, tally.negatives)
    row_weights = (None if frequencies else source.row_weights()) or (1.0, 1.0)
    variances = []
    for side, placement in enumerate(statistics.placements(*masses)):
        influences = statistics.influence(masses[side], row_weights[side])
        if tally.interior is not None and not frequencies:
            influences = _as_noise_shows(
                influences, masses[side], tally.interior.weights_vary[side]
            )
        variances.append(statistics.variance_of_mean(placement - auc[:, None], influences))
    half = statistics.half_width(variances[0] + variances[1], level)
    ends: Any = (x.clip(0, 1) for x in (auc - half, auc + half))
    return Estimated(Interval(*ends), crowding.of_pairs(tally))


def _as_noise_shows(influences: Array, mass: Array, weights_vary: Array) -> Array:
    """Moves a class's `Σw²`, which a state records only in total, to the bins where it belongs.

    That matters if weights depend on the score. The variance of a bin's mass is its `Σw²`, and the
    product of its differences from its two neighbours estimates that, even at a step. Ties and
    steep slopes add to it, so it is used only if it comes near the recorded total.
    """
    share = jnp.pad(ratio(mass, mass.sum(-1, keepdims=True)), [(0, 0), (1, 1)])
    noise = (share[:, 1:-1] - share[:, :-2]) * (share[:, 1:-1] - share[:, 2:])
    recorded, seen = influences.sum(-1, keepdims=True), noise.sum(-1, keepdims=True)
    agrees = (seen > recorded / 1.5) & (seen < recorded * 1.5)
    return jnp.where(weights_vary & agrees, noise * ratio(recorded, seen), influences)
