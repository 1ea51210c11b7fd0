"""An interval for any reader, from resamples of rows or of clusters.

The rows are sorted once. A resample only changes their weights, and so the masses of the same bins.
A unit is what is drawn: a row that is present, or a cluster that has one.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.exact import sorting
from jaxauc._src.exact.exact import Exact, exact_of
from jaxauc._src.inputs import options, rules
from jaxauc._src.inputs.conversion import Inputs, as_ids, inputs_of
from jaxauc._src.inputs.explanations import NaNWarning, holds_nan, silenced, warn, warn_if_nan
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import Array, ArrayLike, namespace, widest_float
from jaxauc._src.numerics.histogram import sum_runs
from jaxauc._src.numerics.indexing import count_before, number_ids, search_rows
from jaxauc._src.readers import reading
from jaxauc._src.readers.intervals import student_critical, two_sided_p_value
from jaxauc._src.tally import Interval

# The host draws about this many units at a time, in 1 MiB, which spreads the cost of a call.
_BLOCK_SIZE = 2**18
# A class that has one unit is missing from a quarter of the resamples or more, and should give no
# interval. So a smaller share than that may be NaN.
_MOST_UNDEFINED = 0.2
_TOO_FEW = (
    "there is only one row or cluster, or the reader has no value for over a fifth of the "
    "resamples (each class needs several rows or clusters)"
)
_NO_SPREAD = (
    "Resampling shows no spread, as when the rows are in a perfect order, so an interval has no "
    "width and understates the error. For the ROC AUC, `confidence_interval` allows for that."
)


class _Sorted(NamedTuple):
    """Sorted rows, with all that it takes to weigh them again.

    Attributes:
      whole: The result of all the rows.
      places: For each score, its bin among those of all labels and both classes, flat.
      weights: The weight of each score, or 0 if it is absent or invalid, as `(labels, rows)`.
      units: The unit of each row.
      num_units: The number of units.
    """

    whole: Exact
    places: Array
    weights: Array
    units: Array
    num_units: Array

    def read(self, reader: Callable[[Exact], Any], draws: Array) -> Any:
        """The reader's value when each unit counts as often as it was drawn."""
        whole, shape = self.whole, (2, *self.whole.positives.shape)
        weights = self.weights * draws.take(self.units)[None]
        masses = sum_runs(self.places, weights.ravel(), math.prod(shape))
        masses = masses.astype(whole.positives.dtype).reshape(shape)
        value = reader(dataclasses.replace(whole, negatives=masses[0], positives=masses[1]))
        if whole.task.size == 1:
            return value

        # A label that lost a class has no value, so a mean would be over other labels. The reader
        # is called again with that class's original rows put back. What was NaN stays NaN.
        xp = namespace(masses)
        original = xp.stack([whole.negatives, whole.positives])
        is_lost = original.any(-1, keepdims=True) & ~masses.any(-1, keepdims=True)

        def with_every_label() -> Any:
            negatives, positives = xp.where(is_lost, original, masses)
            again = reader(dataclasses.replace(whole, negatives=negatives, positives=positives))
            return jax.tree.map(lambda a, b: xp.where(a != a, a, b), value, again)

        return dispatch.if_needed(is_lost, with_every_label, lambda: value)


def bootstrap(
    reader: Callable[[Exact], Any],
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    key: jax.Array,
    mask: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    num_samples: int = 1000,
    level: ArrayLike = 0.95,
    num_labels: int | None = None,
    num_classes: int | None = None,
) -> Interval:
    """A bootstrap interval for any reader, from resamples of rows or of clusters.

    It is the expanded percentile interval (Hesterberg, 2015): the percentiles are moved outwards by
    as much as Student's interval is wider than the normal one, which matters with few clusters. A
    resample for which the reader gives NaN is left out. If over a fifth do, the interval is NaN.
    A mean is over the same labels in every resample: a label that loses all its positives, or all
    its negatives, keeps its original ones.

    Args:
      reader: A function from a result of `exact` to numbers, such as `jaxauc.average_precision`.
      labels: Booleans, or 0 and 1 in any type. With `num_classes`, class numbers.
      scores: Real numbers, higher for more positive.
      weights: Finite and non-negative. A row keeps its weight each time that it is drawn.
      key: A JAX random key. It gives the same resamples inside and outside `jit`.
      mask: False for rows to ignore. A row that is masked for every label is never drawn.
      clusters: An integer id for each row, such as its patient or user. Whole clusters are then
        drawn, as is right for rows that are not independent.
      num_samples: The number of resamples. Only their results are kept.
      level: The coverage, in (0, 1).
      num_labels: The size of the last axis, if that holds labels. A row is drawn with all of them.
      num_classes: The size of the scores' last axis, if labels are class numbers.

    Returns:
      The two ends, each with the structure and shape of what `reader` gives.

    Examples:
      >>> labels, scores = [0, 0, 1, 0, 1, 1] * 50, [1, 2, 3, 4, 5, 6] * 50
      >>> ends = jaxauc.bootstrap(jaxauc.average_precision, labels, scores, key=jax.random.key(0))
      >>> print("{:.2f} to {:.2f}".format(*ends))
      0.89 to 0.94
    """
    reading.require_reader(reader)
    if isinstance(key, int):
        raise TypeError(f"key must be a JAX random key; got {key}. Pass `jax.random.key({key})`.")
    num_samples = options.whole_number("num_samples", num_samples, least=2)
    level = options.fraction("level", level, exclude=(0, 1))
    inputs = inputs_of(labels, scores, weights, mask)
    ids = None if clusters is None else as_ids("clusters", clusters)
    rows = dispatch.host_first(_sort, inputs, ids, task=Task.of(num_labels, num_classes))
    # If the reader has no value for the rows as they are, this call warns of the cause.
    value = reader(rows.whole)
    keys = jax.random.split(key, num_samples)
    if not dispatch.is_traced((rows, keys, value)):
        samples = _on_host(reader, rows, keys, value)
    else:
        samples = dispatch.compiled_once(_on_device)(rows, keys, reader=reader)

    interval = dispatch.host_first(_interval, samples, value, rows.num_units, level)
    return checked_interval(interval, value, _TOO_FEW)


def checked_interval(interval: Interval, value: Any, too_few: str) -> Interval:
    """The interval around `value` in JAX arrays, with a warning if it is NaN or has no width."""
    if not holds_nan(value):
        warn_if_nan(interval, lambda: too_few)
    interval = dispatch.to_device(interval)
    if dispatch.is_traced(interval):
        return interval
    # Some fields of a result can rightly have no spread, such as an FPR that is held at a limit.
    is_flat = jax.tree.map(lambda a, b: (a == b).any(), *dispatch.to_host(interval))
    if all(jax.tree.leaves(is_flat)):
        warn(_NO_SPREAD, UserWarning)
    return interval


def _sort(inputs: Inputs, clusters: Array | None, *, task: Task) -> _Sorted:
    batch = rules.prepare(task, inputs)
    xp, whole = namespace(batch.scores), exact_of(batch, task)
    columns = sorting.sortable(batch.scores), batch.positive, batch.valid_weights()
    scores, positive, weights = (x.reshape(-1, task.size).T for x in columns)

    distinct = sorting.with_leftovers(whole.scores, whole.leftovers)
    num_bins = distinct.shape[1]
    below = search_rows(distinct[:, ::-1], scores.astype(distinct.dtype), "left")
    label = xp.arange(task.size, dtype=below.dtype)[:, None]
    tally = xp.where(positive, label + task.size, label)
    places = tally * num_bins + (num_bins - 1 - below).clip(0)

    present = xp.any(weights > 0, 0)
    if clusters is None:
        units, num_units = count_before(present), present.sum(dtype=np.int32)
    else:
        ids = rules.one_for_each_row("clusters", clusters, task, batch.scores.shape).ravel()
        units = number_ids(ids, ~present)
        num_units = xp.where(present, units + 1, 0).max(initial=0)
    units = xp.where(present, units, 0).astype(places.dtype)
    return _Sorted(whole, places.ravel(), weights, units, num_units)


def _draws(key: jax.Array, num_units: Array, size: int) -> jax.Array:
    """How often each unit is drawn, padded with zeros to `size`. The padding changes no draw."""
    with jax.threefry_partitionable(True):
        bits = jax.random.bits(key, (size,), jnp.uint32)
    drawn = lax.rem(bits, jnp.maximum(num_units, 1).astype(jnp.uint32))
    counts = (lax.iota(jnp.int32, size) < num_units).astype(jnp.int32)
    return jnp.zeros(size, jnp.int32).at[drawn].add(counts).astype(jnp.float32)


@functools.partial(jax.jit, static_argnames="size")
def _block_of_draws(keys: jax.Array, turns: Array, num_units: Array, size: int) -> jax.Array:
    return lax.map(lambda turn: _draws(keys[turn], num_units, size), turns)


def _draws_on_host(keys: jax.Array, num_units: Array) -> Iterator[np.ndarray]:
    # Sizes are padded to one of four in each doubling, so that most new lengths compile nothing.
    step = 2 ** max(int(num_units).bit_length() - 3, 8)
    size = (int(num_units) // step + 1) * step
    length = min(max(_BLOCK_SIZE // size, 1), len(keys))
    for start in range(0, len(keys), length):
        turns = np.arange(start, start + length, dtype=np.int32).clip(max=len(keys) - 1)
        block = _block_of_draws(keys, *jax.device_put((turns, np.int32(int(num_units)))), size)
        yield from jax.device_get(block)[: len(keys) - start]


def _on_host(reader: Callable[[Exact], Any], rows: _Sorted, keys: jax.Array, value: Any) -> Any:
    """The reader's value for each resample, with the structure of `value` and a new first axis."""
    leaves, structure = jax.tree.flatten(value)
    samples = [np.empty((len(keys), *np.shape(leaf))) for leaf in leaves]
    with silenced(NaNWarning), jax.transfer_guard_device_to_host("allow"):
        for i, draws in enumerate(_draws_on_host(keys, rows.num_units)):
            leaves = jax.tree.leaves(rows.read(reader, draws))
            for column, leaf in zip(samples, leaves, strict=True):
                column[i] = leaf
    return jax.tree.unflatten(structure, samples)


def _on_device(rows: _Sorted, keys: jax.Array, *, reader: Callable[[Exact], Any]) -> Any:
    size = max(rows.units.size, 1)
    return lax.map(lambda key: rows.read(reader, _draws(key, rows.num_units, size)), keys)


def _interval(samples: Any, value: Any, num_units: Array, level: Array) -> Interval:
    """The samples nearest to two quantiles. Interpolation would fail on an infinite threshold."""
    ordered = jax.tree.map(lambda x: namespace(x).sort(x.astype(widest_float(x)), 0), samples)

    def quantile(share: Array, samples: Array, value: Array) -> Array:
        xp, count = namespace(samples), (samples == samples).sum(0, dtype=np.int32)
        place = share.astype(samples.dtype) * (count - 1).astype(samples.dtype)
        index = xp.round(place).astype(np.int32).clip(0, len(samples) - 1)
        found = xp.take_along_axis(samples, index[None], 0)[0]
        enough = (count >= round((1 - _MOST_UNDEFINED) * len(samples))) & (num_units > 1)
        return xp.where(enough & (value == value) & (level > 0) & (level < 1), found, np.nan)

    # Percentiles of few units lie too close together, so Hesterberg (2015) takes them further out.
    count = namespace(level).asarray(num_units, widest_float(level)).clip(2)
    tail = two_sided_p_value(student_critical(level, count - 1) * (count / (count - 1)) ** 0.5) / 2
    shares = tail, 1 - tail
    return Interval(*(jax.tree.map(functools.partial(quantile, x), ordered, value) for x in shares))
