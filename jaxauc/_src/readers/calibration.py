"""Whether scores, read as probabilities, match how often their rows are positive.

In this file a bin is one point of the reliability curve, and has nothing to do with a grid's bins.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxauc._src.inputs import options
from jaxauc._src.inputs.options import Strategy
from jaxauc._src.numerics.backends import Array, exp, namespace, ratio, widest_float
from jaxauc._src.numerics.dispatch import each_row
from jaxauc._src.numerics.histogram import sum_runs
from jaxauc._src.numerics.indexing import monotone_cumsum, pad, search, take
from jaxauc._src.readers import points, reading
from jaxauc._src.readers.points import SortedTally, sort_cells, with_ties_found
from jaxauc._src.readers.reading import Query, Readable, takes_readable, task_of
from jaxauc._src.tally import Tally

# Each bin takes memory for every label, and a curve has no use for more points than this.
MAX_BINS = 2**16
# A cell's rows are taken to lie at its middle, which is biased for bfloat16 scores: each lies at
# the bottom of its cell. So the exact scores of the heaviest ties are looked up. Bfloat16 has this
# many values from 2**-8 to 1, and lower ones hardly move a mean. Each look-up adds a little time.
_MOST_TIES = 1024
_OUTSIDE = (
    "some scores lie outside [0, 1] (for logits, give `calibration` `from_logits=True`; for "
    "log-probabilities, which are never above 0, give `update` or `exact` their exponential)"
)


class Calibration(NamedTuple):
    """A reliability curve, with a point for each bin of probability, and three figures.

    Attributes:
      predicted: The mean probability in each bin, ascending. It is NaN for an empty bin.
      observed: The share of each bin that is positive. It is NaN for an empty bin.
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
def calibration(
    x: Readable, *, from_logits: bool = False, num_bins: int = 10, strategy: Strategy = "uniform"
) -> Calibration:
    """How well the scores serve as probabilities: a reliability curve, and three figures.

    Rows are put in bins by their probability. In a calibrated model, each bin's mean probability is
    the share of it that is positive. The result is exact for a buffer and for `exact`. The default
    grid estimates where its rows lie. A fixed grid is only as fine as its thresholds, and takes its
    lowest and highest rows to lie within [0, 1].

    Args:
      x: A state, a buffer or the result of `exact`.
      from_logits: The scores are logits. Otherwise one outside [0, 1] makes its label NaN.
      num_bins: The number of bins, at most 65,536. Each includes its upper edge.
      strategy: "uniform" gives bins of equal width, and "quantile" bins of equal weight, as in
        scikit-learn's `calibration_curve`. Use "quantile" for rare positives, whose rows would
        nearly all fall in the first even bin. A tie stays in one bin, as do the rows between two
        thresholds of a fixed grid, so some bins can be empty.

    Returns:
      The curve and the figures, after any slice and label axes.

    Examples:
      >>> result = jaxauc.exact([0, 0, 0, 1], [0.01, 0.03, 0.06, 0.08])
      >>> curve = jaxauc.calibration(result, num_bins=2, strategy="quantile")
      >>> print(curve.predicted, curve.observed, f"{curve.ece:.3f}")
      [0.02 0.07] [0.  0.5] 0.225
    """
    num_bins = options.whole_number("num_bins", num_bins, least=1)
    if num_bins > MAX_BINS:
        raise ValueError(f"num_bins must be at most {MAX_BINS:,}; got {num_bins:,}.")
    if from_logits and task_of(x).kind == "classes":
        raise ValueError(
            "A class's logit does not give its probability without the others of its row. Give "
            "`update` the softmax, and leave out `from_logits`."
        )
    strategy = options.one_of("strategy", strategy, Strategy)
    # Even bins have fixed edges, so the order of the rows in a cell hardly matters to them.
    query = Query(_calibration, is_slow=True, figures=_to_judge if strategy == "quantile" else None)
    result = query.evaluate(x, from_logits=bool(from_logits), num_bins=num_bins, by=strategy)
    if not reading.warn_of_nan(x, result.ece, _OUTSIDE, "rows"):
        reading.warn_of_nan(x, result.ratio, "", "positives", what="The ratio is")
    return reading.for_user(x, result)


def _to_judge(result: Calibration) -> tuple[Array, Array]:
    """The calibration error, and the share of all positives that each bin has."""
    positives = np.nan_to_num(result.observed * result.weight)
    return result.ece, ratio(positives, positives.sum(1, keepdims=True))


def _calibration(tally: Tally, *, from_logits: bool, num_bins: int, by: Strategy) -> Calibration:
    cells = sort_cells(tally)
    xp, dtype = namespace(cells.positives), widest_float(cells.positives)
    positives, negatives = (total.astype(dtype) for total in cells.totals)
    total = positives + negatives
    p, n = (ratio(mass.astype(dtype), total) for mass in (cells.positives, cells.negatives))
    cells = with_ties_found(cells, (p + n).astype(np.float32), _MOST_TIES)
    low = _as_probability(cells.lowest, from_logits)
    high = _as_probability(cells.highest, from_logits) if cells.source.binned else low
    chance = (low + high) / 2
    is_outside = ((cells.highest < 0) | (cells.lowest > 1)) & (not from_logits)
    outside = (is_outside & (cells.positives + cells.negatives > 0)).any(1, keepdims=True)

    if by == "quantile":
        index, passed = _quantile_edges(cells, num_bins)
    else:
        index, passed = _uniform_edges(cells, low, high, num_bins, from_logits)
    in_bins = functools.partial(_in_bins, index, passed)
    weight = in_bins(cells.positives.astype(dtype) + cells.negatives.astype(dtype))
    share, hits, expected = ratio(weight, total), in_bins(p), in_bins((p + n) * chance)
    # Of a cell that an edge cuts, the upper piece lies above the mean and the lower piece below.
    # If a share q is above the edge, its mean is higher by (1 - q) / 2 of the cell's width.
    shift = take((p + n) * (high - low), index) * passed * (1 - passed) / 2
    expected -= xp.diff(pad(shift[:, ::-1], 1, 1))

    defined = ~outside & (total > 0)
    curve = points.share(expected, share), points.share(hits, share), weight
    ece, brier = xp.abs(expected - hits).sum(1), (p * (1 - chance) ** 2 + n * chance**2).sum(1)
    figures = ece, brier, points.share(expected.sum(1), hits.sum(1))
    fields = [xp.where(defined, field, np.nan) for field in curve]
    return Calibration._make(fields + [xp.where(defined[:, 0], x, np.nan) for x in figures])


def _as_probability(scores: Array, from_logits: bool) -> Array:
    scores = scores.astype(widest_float(scores))
    return 1 / (1 + exp(-scores)) if from_logits else scores.clip(0, 1)


def _uniform_edges(
    cells: SortedTally, low: Array, high: Array, num_bins: int, from_logits: bool
) -> tuple[Array, Array]:
    """For each edge between even bins, from the top: its cell, and the share of that cell above it.

    `low` and `high` are the probabilities between which each cell's rows are spread.
    """
    xp, last = namespace(low), low.shape[1] - 1
    edges = np.arange(num_bins - 1, 0, -1) / num_bins
    # The edges are rounded as the scores were, so that a score of 0.6 is at the edge 0.6, and
    # belongs below it, although its float32 is 0.60000002.
    scores = (np.log(edges / (1 - edges)) if from_logits else edges).astype(cells.lowest.dtype)
    scores = xp.broadcast_to(scores, (len(low), len(edges)))
    num_above = points.count_above(cells.lowest, scores, inclusive=False)
    index = num_above.clip(max=last)
    low, high = take(low, index), take(high, index)
    passed = ratio((high - edges.astype(low.dtype)[None]).clip(0, high - low), high - low)
    if cells.is_estimate:
        # A tie that could be at the edge is taken to be there.
        passed = xp.where(take(cells.is_tie, index), 0, passed)
    return index, xp.where(num_above > last, 1, passed)


def _quantile_edges(cells: SortedTally, num_bins: int) -> tuple[Array, Array]:
    """The same for bins of equal weight. Only an estimated cell that is no tie is cut.

    Of n rows, the quantile q is interpolated at rank `q (n - 1)`. With weights, ranks are counted
    in units of the lightest row.
    """
    xp, dtype = namespace(cells.positives), widest_float(cells.positives)
    mass = cells.positives.astype(dtype) + cells.negatives.astype(dtype)
    up_to = pad(monotone_cumsum(mass[:, ::-1])[:, ::-1], 0, 1)
    total, below = up_to[:, :1], up_to[:, 1:]
    unit = total
    for weights in mass, *cells.source.row_weights():
        weights = xp.atleast_2d(xp.asarray(weights, dtype))
        unit = xp.minimum(unit, xp.where(weights > 0, weights, np.inf).min(1, keepdims=True))
    # A nearly weightless row must not make the number of ranks overflow.
    unit = xp.maximum(unit, total * 2.0**-40)
    steps, last = np.arange(num_bins - 1, 0, -1, dtype=dtype)[None], ratio(total, unit) - 1
    # The half keeps a whole quotient from falling just short, as it can in a float's division.
    rank = xp.floor((steps * last + 0.5) / num_bins)
    index = points.cell_of(below, (rank + 0.5) * unit)  # This finds the middle of that row.
    if not cells.is_estimate:
        return index, xp.zeros_like(rank)
    share_below = ratio((rank + 1) * unit - take(below, index), take(mass, index))
    return index, xp.where(take(cells.is_tie, index), 0, 1 - share_below).clip(0)


def _in_bins(index: Array, passed: Array, mass: Array) -> Array:
    """The mass in each bin, ascending, from each edge's cell and the share of it above the edge.

    A bin has the cells between its edges, the piece of a cut cell `below` its upper edge, and the
    piece `above` its lower edge. Differences of running sums would lose a light bin.
    """
    xp, num_bins = namespace(mass), index.shape[1] + 1

    def between(index: Array, mass: Array) -> Array:
        """The mass of the cells in which no edge falls."""
        numbers = xp.arange(len(mass), dtype=index.dtype)
        edges_above = search(index, numbers)
        is_cut = pad(index, 0, 1, -1)[edges_above] == numbers
        return sum_runs(edges_above, xp.where(is_cut, 0, mass), num_bins)

    cut = take(mass, index)
    # A bin gets what is left of the cell of its upper edge, unless it ends in that cell too.
    in_one_cell = pad(index[:, 1:] == index[:, :-1], 0, 1)[:, : index.shape[1]]
    piece_end = xp.where(in_one_cell, xp.roll(passed, -1, 1), 1)
    below = pad(cut * (piece_end - passed).clip(0), 1, 0)
    above = pad(xp.where(xp.roll(in_one_cell, 1, 1), 0, cut * passed), 0, 1)
    return (each_row(between, index, mass) + below + above)[:, ::-1]
