"""The sampling error of the ROC AUC."""

from jaxauc._src.exact.compare import TOO_FEW_ROWS
from jaxauc._src.inputs import options
from jaxauc._src.numerics import dispatch, statistics
from jaxauc._src.numerics.backends import Array, ArrayLike
from jaxauc._src.readers import areas, averaging, reading
from jaxauc._src.readers.reading import Readable
from jaxauc._src.tally import Interval, Source, Split


def confidence_interval(x: Readable, *, level: ArrayLike = 0.95) -> Interval:
    """DeLong's interval for the ROC AUC of the population that the rows were drawn from.

    Rows are taken to be independent, and weights to be frequencies: a weight of 2 is two rows.

    Args:
      x: A state, or the result of `exact`.
      level: The coverage, in (0, 1).

    Returns:
      Scalars, or one entry for each label, clipped to [0, 1].
    """
    level = options.fraction("level", level, exclude=(0, 1))
    return Interval(*dispatch.to_device(reading.read(_interval, x, level, cause=TOO_FEW_ROWS)))


def _interval(source: Source, level: Array) -> tuple[Array, ...]:
    tally = source.tally(Split.ESTIMATED)
    auc = areas.roc_area(tally, tie=0.5)
    of_positives, of_negatives = statistics.placements(tally.positives, tally.negatives)
    variance = statistics.variance_of_mean(of_positives - auc[:, None], tally.positives)
    variance += statistics.variance_of_mean(of_negatives - auc[:, None], tally.negatives)
    half, sound = statistics.half_width(variance, level), averaging.is_sound(source, tally)[:, 0]
    return tuple(
        averaging.per_label(source, end.clip(0, 1), sound) for end in (auc - half, auc + half)
    )
