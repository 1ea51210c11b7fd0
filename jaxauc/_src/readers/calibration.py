"""Whether scores, read as probabilities, match how often their rows are positive.

To tell them from the bins of a tally, the equal parts of [0, 1] are called ranges here.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxauc._src.inputs import options
from jaxauc._src.inputs.explanations import holds_nan, warn_if_nan
from jaxauc._src.numerics.backends import Array, exp, namespace, ratio, widest_float
from jaxauc._src.numerics.histogram import sum_runs
from jaxauc._src.numerics.indexing import search, take
from jaxauc._src.numerics.loops import each_row
from jaxauc._src.readers import crowding, points, reading
from jaxauc._src.readers.crowding import Estimated
from jaxauc._src.readers.line import Line, in_line, with_ties_found
from jaxauc._src.state.sources import Readable, takes_readable, task_of
from jaxauc._src.tally import Source, Tally

MAX_BINS = 2**16
# The heaviest ties are looked for. A tie of bfloat16 scores lies at the
# bottom of its cell, and this many cover the eight octaves that weigh on a mean probability.
_MOST_TIES = 1024
_OUTSIDE = "some scores lie outside [0, 1] (for logits, give `calibration` `from_logits=True`)"


class Calibration(NamedTuple):
    """A reliability curve, with a point for each bin of probability, and three figures.

    Attributes:
      predicted: The mean probability in each bin, ascending. It is NaN for an empty bin.
      observed: The share of the bin that is positive, likewise.
      weight: The weight of the bin's rows.
      ece: The expected calibration error: the mean of `|predicted - observed|`, by weight.
      brier: The mean squared error of the probabilities.
      ratio: Predicted over observed positives. Above 1, the model predicts too many.
    """

    predicted: jax.Array
    observed: jax.Array
    weight: jax.Array
    ece: jax.Array
    brier: jax.Array
    ratio: jax.Array


@takes_readable
def calibration(x: Readable, *, from_logits: bool = False, num_bins: int = 10) -> Calibration:
    """How well the scores serve as probabilities.

    It is exact for a buffer and for `exact`. The default grid estimates where its rows lie. A fixed
    grid spreads them evenly between its thresholds, within [0, 1], and so is only as fine as those.

    Args:
      x: A state, a buffer or the result of `exact`.
      from_logits: The scores are logits. Otherwise one outside [0, 1] makes its label NaN.
      num_bins: The number of equal bins, at most 65,536. Each includes its upper edge, as in
        scikit-learn's `calibration_curve`.

    Returns:
      The curve and the figures, after any slice and label axes.

    Examples:
      >>> result = jaxauc.calibration(jaxauc.exact([0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8]), num_bins=2)
      >>> print(result.predicted, result.observed, f"{result.ece:.2f}")
      [0.2 0.7] [0.5 0.5] 0.25
    """
    num_bins = options.whole_number("num_bins", num_bins, least=1)
    if num_bins > MAX_BINS:
        raise ValueError(f"num_bins must be at most {MAX_BINS:,}; got {num_bins:,}.")
    if from_logits and task_of(x).kind == "classes":
        raise ValueError(
            "A class's logit does not give its probability without the others of its row. Give "
            "`update` the softmax, and leave out `from_logits`."
        )
    settings: Any = {"from_logits": bool(from_logits), "num_bins": num_bins}
    result, margin = reading.evaluate(_calibration, x, **settings)
    crowding.warn_if_open(margin)

    def cause() -> str:
        if found := reading.explain(x, needs_both_classes=False):
            return found
        return _OUTSIDE if holds_nan(result.ece) else reading.explain(x)

    warn_if_nan((result.ece, result.ratio), cause)
    return reading.for_user(x, result)


def _calibration(source: Source, tally: Tally, *, from_logits: bool, num_bins: int) -> Estimated:
    line, edges = in_line(source, tally), _Edges.of(num_bins, from_logits, tally.lowest.dtype)
    xp, dtype = namespace(line.positives), widest_float(line.positives)
    positives, negatives = (total.astype(dtype) for total in line.totals)
    total = positives + negatives
    p, n = (ratio(mass.astype(dtype), total) for mass in (line.positives, line.negatives))
    line = with_ties_found(line, (p + n).astype(np.float32), _MOST_TIES)
    low = _as_probability(line.lowest, from_logits)
    high = _as_probability(line.highest, from_logits) if source.binned else low
    chance = (low + high) / 2
    is_outside = ((line.highest < 0) | (line.lowest > 1)) & (not from_logits)
    outside = (is_outside & (line.positives + line.negatives > 0)).any(1, keepdims=True)

    index, passed, width = edges.cut(line, low, high)
    in_ranges = functools.partial(_in_ranges, index, passed)
    weight = in_ranges(line.positives.astype(dtype) + line.negatives.astype(dtype))
    share, hits, expected = ratio(weight, total), in_ranges(p), in_ranges((p + n) * chance)
    # Of a bin that an edge cuts, the upper piece lies above the mean and the lower piece below.
    lift = take(p + n, index) * width * passed * (1 - passed) / 2
    expected -= xp.diff(xp.pad(lift[:, ::-1], [(0, 0), (1, 1)]))
    gaps = xp.abs(expected - hits)

    defined = ~outside & (total > 0)
    curve = points.share(expected, share), points.share(hits, share), weight
    figures = (
        gaps.sum(1),
        (p * (1 - chance) ** 2 + n * chance**2).sum(1),
        points.share(expected.sum(1), hits.sum(1)),
    )
    fields = [xp.where(defined, field, np.nan) for field in curve]
    fields += [xp.where(defined[:, 0], field, np.nan) for field in figures]
    margin = crowding.at_thresholds(
        source, tally, line.in_tally(index), (passed > 0) & (passed < 1)
    )
    return Estimated(Calibration(*fields), margin)


def _as_probability(scores: Array, from_logits: bool) -> Array:
    scores = scores.astype(widest_float(scores))
    return 1 / (1 + exp(-scores)) if from_logits else scores.clip(0, 1)


class _Edges(NamedTuple):
    """The edges between the ranges, descending.

    Attributes:
      probabilities: In float64.
      scores: The nearest scores of the tally's type.
      strictly: Whether a row at that score is below the edge, as it is unless rounding raised it.
    """

    probabilities: np.ndarray
    scores: np.ndarray
    strictly: np.ndarray

    @classmethod
    def of(cls, num_bins: int, from_logits: bool, dtype: np.dtype) -> "_Edges":
        edges = np.linspace(0, 1, num_bins + 1)[-2:0:-1]
        scores = np.log(edges / (1 - edges)) if from_logits else edges
        return cls(edges, scores.astype(dtype), scores.astype(dtype) <= scores)

    def cut(self, line: Line, low: Array, high: Array) -> tuple[Array, Array, Array]:
        """For each edge: its cell, the share of that above it, and the cell's width.

        `low` and `high` are the probabilities between which each cell's rows are spread.
        """
        xp, last = namespace(low), low.shape[1] - 1
        scores = xp.broadcast_to(self.scores, (len(low), len(self.scores)))
        above, reached = (
            points.count_above(line.lowest, scores, inclusive=x) for x in (False, True)
        )
        whole = xp.where(self.strictly[None], above, reached)
        low, high = (take(end, whole.clip(max=last)) for end in (low, high))
        inside = (high - self.probabilities.astype(low.dtype)[None]).clip(0, high - low)
        return (
            whole.clip(max=last),
            xp.where(whole > last, 1, ratio(inside, high - low)),
            high - low,
        )


def _in_ranges(index: Array, passed: Array, mass: Array) -> Array:
    """The mass in each range, ascending. Differences of running sums would lose a light one."""
    xp, num_ranges = namespace(mass), index.shape[1] + 1

    def between(index: Array, mass: Array) -> Array:
        """That of the bins in which no edge falls."""
        bins = xp.arange(len(mass), dtype=index.dtype)
        edges_above = search(index, bins)
        is_cut = xp.pad(index, (0, 1), constant_values=-1)[edges_above] == bins
        return sum_runs(edges_above, xp.where(is_cut, 0, mass), num_ranges)

    cut, first, last = take(mass, index), [(0, 0), (1, 0)], [(0, 0), (0, 1)]
    # A range gets what is left of the bin of its upper edge, unless it ends in that bin too.
    in_one_bin = xp.pad(index[:, 1:] == index[:, :-1], last)[:, : index.shape[1]]
    goes_on = xp.where(in_one_bin, xp.roll(passed, -1, 1), 1)
    below = xp.pad(cut * (goes_on - passed).clip(0), first)
    above = xp.pad(xp.where(xp.roll(in_one_bin, 1, 1), 0, cut * passed), last)
    return (each_row(between, index, mass) + below + above)[:, ::-1]
