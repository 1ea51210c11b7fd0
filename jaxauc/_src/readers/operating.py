"""Single points of the curve: the best one under limits, and the one of equal errors."""

import functools
import operator
from typing import Any

import jax
import numpy as np

from jaxauc._src.inputs import options
from jaxauc._src.inputs.options import Average, Goal
from jaxauc._src.numerics.backends import Array, ArrayLike, from_ordinal, namespace, ordinal, ratio
from jaxauc._src.numerics.dispatch import each_in_turn
from jaxauc._src.numerics.indexing import first_true, last_true, put, take
from jaxauc._src.readers import points, reading
from jaxauc._src.readers.points import Confusion, SortedTally, TopRows
from jaxauc._src.readers.reading import Query, Readable, takes_readable
from jaxauc._src.tally import Tally

# The limits that were given, by their keyword: a budget of rows, or else an `_allowed_error`.
type Limits = dict[str, Array]

# How many thresholds are tried inside a cell through which a limit passes. With this many, even a
# cell that holds every row is cut to within 0.4% of them.
_STEPS = 256
_RATES, _TOP_ROWS = operator.attrgetter("tpr", "fpr"), operator.attrgetter("tpr", "precision")
_GOALS: dict[Goal | None, Any] = {
    "precision": lambda point: point.precision,
    "f1": lambda point: point.f1,
    None: lambda point: point.tpr - point.fpr,
}
_NO_ROWS = (
    "the best threshold selects no rows (`operating_point` never cuts a tie at the top, and "
    "`precision_at_k` does)"
)


@takes_readable
def operating_point(
    x: Readable,
    *,
    max_fpr: ArrayLike | None = None,
    min_tpr: ArrayLike | None = None,
    min_precision: ArrayLike | None = None,
    max_predicted: ArrayLike | None = None,
    maximize: Goal | None = None,
    certain: bool = False,
) -> Confusion:
    """The best threshold that meets every given limit, with its counts. It never splits a tie.

    | Limits | The best threshold has |
    | --- | --- |
    | None | The highest `tpr - fpr`, which is Youden's J |
    | `min_tpr` alone | The lowest FPR, and then the highest TPR |
    | `max_predicted` alone | As many rows as the limit allows: the top k |
    | Any others | The highest TPR, and then the lowest FPR |

    With rows of one class only, it is the threshold nearest to breaking that class's limit. The
    default grid estimates the counts at a threshold, so the rows themselves can miss a limit by a
    few. With `certain=True` they cannot.

    Args:
      x: A state, a buffer or the result of `exact`.
      max_fpr: The highest false positive rate to allow. Each limit is a scalar or an array, and
        they broadcast together.
      min_tpr: The lowest true positive rate to allow.
      min_precision: The lowest precision to allow. Some row must then be predicted positive.
      max_predicted: The most rows to predict positive, or with weights the most weight, in each
        slice and label. This is a budget of alerts. If more rows than that tie at the top, none is
        predicted positive. `precision_at_k` cuts such a tie.
      maximize: Take the highest "precision" or "f1" for best, and then the highest TPR.
      certain: Choose only among thresholds whose counts are known exactly, as in `confusion`.

    Returns:
      The threshold and its counts, with the shape of the limits after any slice and label axes.
      They are NaN where no threshold meets the limits. Where the best threshold selects no rows,
      its precision and lift are NaN.

    Examples:
      >>> result = jaxauc.exact([0, 1, 0, 1], [1.0, 3.0, 6.0, 8.0])
      >>> point = jaxauc.operating_point(result, max_fpr=0.1)
      >>> print(point.thresholds, point.tpr, point.fpr)
      8.0 0.5 0.0
      >>> top = jaxauc.operating_point(result, max_predicted=[1, 2])
      >>> print(top.precision, top.lift)
      [1.  0.5] [2. 1.]
    """
    if maximize is not None:
        options.one_of("maximize", maximize, Goal)
    given = {"max_fpr": max_fpr, "min_tpr": min_tpr, "min_precision": min_precision}
    limits = {
        name: _allowed_error(name, options.fractions(name, limit))
        for name, limit in given.items()
        if limit is not None
    }
    if max_predicted is not None:
        limits["max_predicted"] = options.amounts("max_predicted", max_predicted)
    shapes = {name: limit.shape for name, limit in limits.items() if limit.ndim}
    if 0 in np.broadcast_shapes(*shapes.values()):
        raise ValueError(f"An array of limits needs at least one; got shapes {shapes}.")
    # The crowding warning judges only the figures that the point was chosen for. Another point that
    # is about as good can lie far away, and that is no error.
    if maximize is None and limits:
        figures = _TOP_ROWS if "max_predicted" in limits else _RATES
    else:
        figures = _GOALS[maximize]
    query = Query(_operating_points, figures=figures, certain=certain, is_slow=True)
    point = query.evaluate(x, limits, goal=maximize)
    if max_predicted is None:
        point = points.OperatingPoint(*point)  # It warns of no rows only if its precision is read.
    is_unmet = reading.warn_of_nan(x, point, "no threshold meets the limits", "both classes")
    if max_predicted is not None and not is_unmet:
        reading.warn_of_nan(x, point.precision, _NO_ROWS, "rows", what="The precision and lift are")
    return reading.for_user(x, point)


def _allowed_error(name: str, limit: Array) -> Array:
    """The share of mistakes that a limit allows, or NaN if it is out of range.

    A limit such as `1 - 0.9` is a little off, so it gets the slack of one rounding near 1. That is
    capped at about a thousandth of the share, so that a share of 0 still allows no mistake.
    """
    xp = namespace(limit)
    allowed = limit if name == "max_fpr" else 1 - limit
    slack = xp.minimum(float(np.finfo(limit.dtype).eps), allowed / 1024)
    return xp.where((limit >= 0) & (limit <= 1), allowed + slack, np.nan)


def _meets(name: str, limit: Array, counts: Confusion) -> Array:
    """Whether each point keeps a limit: a budget, or else an `_allowed_error`.

    It compares counts and not rates, because a GPU's quotients are inexact.
    """
    if name == "max_predicted":
        # The slack allows for the rounding of float32 weights, and never for a whole row.
        budget = limit.astype(counts.tp.dtype)
        return counts.tp + counts.fp <= budget + (budget * 2.0**-22).clip(max=0.25)
    wrong, right = {
        "max_fpr": (counts.fp, counts.tn),
        "min_tpr": (counts.fn, counts.tp),
        "min_precision": (counts.fp, counts.tp),
    }[name]
    with_rounding = 1 + 2 * float(np.finfo(wrong.dtype).eps)  # For the sum and the product below.
    allowed = limit.astype(wrong.dtype) * with_rounding * (wrong + right)
    return (wrong <= allowed) & (wrong + right > 0)


def _operating_points(tally: Tally, limits: Limits, *, goal: Goal | None) -> TopRows:
    cells = points.sort_cells(tally)
    running = points.running_counts(cells)
    best = functools.partial(_best_point, cells, running, points.at_every_cell(running), goal)
    xp, shape = namespace(cells.lowest), np.broadcast_shapes(*(x.shape for x in limits.values()))
    if not shape:
        return best(limits)
    limits = {name: xp.broadcast_to(limit, shape).ravel() for name, limit in limits.items()}
    found = each_in_turn(best, limits, size=tally.positives.size)
    return jax.tree.map(lambda x: x.T.reshape(-1, *shape), found)


def _best_point(
    cells: SortedTally, running: Confusion, counts: Confusion, goal: Goal | None, limits: Limits
) -> TopRows:
    """The best point for one value of each limit.

    Of the points that meet the limits, it keeps those that are best by each of `goals` in turn, and
    then takes the one with the highest threshold.
    """
    xp = namespace(cells.positives)
    if cells.is_estimate:
        crossed = [_last_change(_meets(*limit, counts)) for limit in limits.items()]
        inner = (_inside(cells, running, index) for index in crossed)
        counts = jax.tree.map(lambda *fields: xp.concatenate(fields, 1), counts, *inner)

    positives, negatives = cells.totals
    meets = (_meets(*limit, counts) for limit in limits.items())
    allowed = functools.reduce(operator.and_, meets, xp.ones(counts.tp.shape, bool))
    if goal is not None:
        allowed = allowed & (positives > 0) & (counts.tp + counts.fp > 0)
        goals = [_GOALS[goal](counts), counts.tp]
    elif not limits:
        goals = [_GOALS[None](counts)]
    elif set(limits) == {"max_predicted"}:
        goals = [counts.tp, counts.fp]
    elif set(limits) == {"min_tpr"}:
        goals = [-counts.fp, xp.where(negatives > 0, counts.tp, -counts.tp)]
    else:
        goals = [counts.tp, xp.where(positives > 0, -counts.fp, counts.fp)]
    for value in goals:
        allowed = allowed & (value == xp.where(allowed, value, -np.inf).max(1, keepdims=True))

    best, found = first_true(allowed)[:, None], allowed.any(1)
    return TopRows(*(xp.where(found, take(x, best)[:, 0], np.nan) for x in counts))


def _last_change(flags: Array) -> Array:
    """For each label, the last cell whose flag differs from that of the cell before it, or 0."""
    before = namespace(flags).concatenate([flags[:, :1], flags[:, :-1]], 1)
    return last_true(flags != before)[:, None]


def _inside(cells: SortedTally, running: Confusion, index: Array) -> Confusion:
    """The counts at evenly spaced thresholds inside one cell of each label. A tie is not split."""
    xp = namespace(index)
    cells = points.with_ties_found(cells, put(xp.zeros_like(cells.positives), index, 1), 1)
    low, high = (ordinal(take(end, index)) for end in (cells.lowest, cells.highest))
    steps = np.arange(_STEPS, dtype=np.float32)[None] / _STEPS
    inner = from_ordinal(high - (steps * (high - low + 1).astype(np.float32)).astype(np.int32))
    thresholds = xp.where(take(cells.is_tie, index), take(cells.thresholds, index), inner)
    return points.counts_at(cells, thresholds, running)


@takes_readable
def equal_error_rate(x: Readable, *, average: Average = "macro") -> jax.Array:
    """The false positive rate at the point where it equals the false negative rate.

    The ROC curve is interpolated between thresholds, so the two rates are equal even across a tie.
    Lower is better: a perfect order gives 0, and chance 0.5.

    Args:
      x: A state, a buffer or the result of `exact`.
      average: How to combine labels. "macro" is the mean, "weighted" weighs each by its positives,
        "micro" pools their rows, and None gives each. A label with no value is left out of a mean.

    Returns:
      The rate. It is NaN if there are no positives or no negatives.

    Examples:
      >>> print(jaxauc.equal_error_rate(jaxauc.exact([0, 0, 1, 1], [1, 2, 2, 3])))
      0.25
    """
    options.one_of("average", average, Average)
    return Query(_equal_error_rate, average, "both classes").read(x)


def _equal_error_rate(tally: Tally) -> Array:
    p, tpr = (ratio(x, tally.totals[0]) for x in (tally.positives, tally.positives_above))
    n, fpr = (ratio(x, tally.totals[1]) for x in (tally.negatives, tally.negatives_above))
    # The two errors are equal where the two rates add up to 1.
    return (n * ratio((1 - tpr - fpr).clip(0, p + n), p + n)).sum(-1)


@takes_readable
def precision_at_k(x: Readable, k: ArrayLike) -> jax.Array:
    """The share of the k rows with the highest scores that are positive.

    A tie that crosses k is cut at random, and the result is the average over all such cuts. So it
    is defined even where `operating_point(max_predicted=k)` selects no rows.

    Args:
      x: A state, a buffer or the result of `exact`.
      k: The number of rows, or with weights their total weight, in each slice and label. It is
        above 0, and is a scalar or an array. If there are fewer rows, all of them count.

    Returns:
      The precision, with the shape of `k` after any slice and label axes. It is NaN with no rows.

    Examples:
      >>> result = jaxauc.exact([1, 0, 1, 0, 0], [9, 5, 5, 5, 1])
      >>> print(jaxauc.precision_at_k(result, [1, 2, 4]).round(3))
      [1.    0.667 0.5  ]
    """
    k = options.amounts("k", k, allow_zero=False)
    if not k.size:
        raise ValueError(f"An array of k needs at least one; got shape {k.shape}.")
    return Query(_precision_at_k, needs="rows").read(x, k)


def _precision_at_k(tally: Tally, k: Array) -> Array:
    mass, above = tally.positives + tally.negatives, tally.positives_above + tally.negatives_above
    chance = ratio(tally.positives, mass)

    def at(k: Array) -> Array:
        taken = (k.astype(mass.dtype) - above).clip(0, mass)
        return points.share((taken * chance).sum(-1), taken.sum(-1))

    return each_in_turn(at, k.ravel(), size=mass.size).T.reshape(-1, *k.shape)
