"""Sorts rows into one bin for each distinct score, on the host or on a device.

The distinct scores run from the top down, in the type that they came in, each with its positive
and its negative mass. An empty bin comes first, which gives every curve its first point. On a
device, where lengths are static, further empty bins make up one for each row.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.numerics import indexing
from jaxauc._src.numerics.backends import Array, as_float32, from_ordinal, ordinal, ratio
from jaxauc._src.numerics.histogram import sum_runs
from jaxauc._src.numerics.indexing import count_before, running_max, starts_of_runs


def sortable(scores: Array) -> Array:
    """The scores in a type of 32 bits or more that keeps their order and their ties."""
    return as_float32(scores) if scores.dtype.itemsize < 4 else scores


class Bins(NamedTuple):
    """The distinct scores and their masses and, with weights, `Σw² / Σw` of each class in each."""

    scores: Array
    positives: Array
    negatives: Array
    row_weights: tuple[Array, Array] | None = None


def by_score(
    scores: Array, positive: Any, valid: Array, weights: Any, *, with_row_weights: bool = True
) -> Bins:
    """The bins of each label, from arrays of shape `(labels, rows)`."""
    chex.assert_equal_shape([scores, positive, valid])
    if isinstance(scores, jax.Array):
        bins = jax.vmap(_on_device)(scores, positive, valid, weights)
        return bins if with_row_weights else bins._replace(row_weights=None)

    each = []
    for label, keep in enumerate(valid):
        rows = (label,) if keep.all() else (label, keep)
        wide = None if weights is None else weights[rows].astype(np.float64, copy=False)
        each.append(_on_host(scores[rows], positive[rows], wide, with_row_weights))
    if len(each) == 1:  # One label needs no padding, and so no copy.
        ((scores, p, n, means),) = each
        return Bins(scores[None], p[None], n[None], means and (means[0][None], means[1][None]))
    masses = jax.tree.map(lambda *rows: _stack(rows, "constant"), *(bins[1:] for bins in each))
    return Bins(_stack(tuple(bins.scores for bins in each), "edge"), *masses)


def _weighted_bins(
    distinct: Array, by_class: tuple[Array, Array], add_up: Callable[[Array], Array]
) -> Bins:
    """The bins of sorted rows with weights.

    `by_class` has each row's weight as a positive and as a negative, and `add_up` sums a value of
    the rows over each bin.
    """
    masses, row_weights = [], []
    for weights in by_class:
        # One factor of each square is divided by the heaviest weight, so that it cannot overflow.
        heaviest = weights.max(initial=0)
        masses.append(add_up(weights))
        row_weights.append(ratio(add_up(weights * ratio(weights, heaviest)), masses[-1]) * heaviest)
    return Bins(distinct, masses[0], masses[1], (row_weights[0], row_weights[1]))


def by_group(groups: Array, keys: Array, signed: Array) -> tuple[Array, ...]:
    """Sorts rows by group, and then by key. `signed` is a weight, negated for a negative."""
    if isinstance(groups, np.ndarray):
        order = np.lexsort((keys, groups))
        return groups[order], keys[order], signed[order]
    columns = [jnp.asarray(column) for column in (groups, keys, signed)]
    return tuple(lax.sort(columns, num_keys=2, is_stable=False))


def as_floats(scores: Array) -> tuple[Array, Array | None]:
    """Splits sorted 64-bit host integers into float64 and the bits that are left over.

    `jit` would wrap such integers around. Other scores are given back as they are, with None.
    """
    if not (isinstance(scores, np.ndarray) and scores.dtype.kind in "iu" and scores.itemsize == 8):
        return scores, None
    if np.abs(scores[:, 1:].astype(float)).max(initial=0) < 2**53:
        return as_thresholds(scores), None
    # Without its low 11 bits, any 64-bit integer fits in a float64.
    return as_thresholds(scores >> 11 << 11), (scores & 0x7FF).astype(np.int32)


def with_leftovers(scores: Array, leftovers: Array | None) -> Array:
    """The inverse of `as_floats` on the host, in `longdouble`. A device keeps rounded scores."""
    if leftovers is None or not isinstance(scores, np.ndarray):
        return scores
    return scores.astype(np.longdouble) + leftovers


def as_thresholds(scores: Array) -> Array:
    """Sorted scores as floats, with +inf for the empty first bin."""
    if scores.dtype.kind == "f":
        return scores
    return indexing.pad(scores[:, 1:].astype(float), 1, 0, np.inf)


def _stack(rows: tuple[Any, ...], padding: Literal["edge", "constant"]) -> np.ndarray:
    """Stacks arrays of different lengths, padded at the end."""
    length = max(map(len, rows))
    return np.stack([np.pad(row, (0, length - len(row)), padding) for row in rows])


def _on_host(
    scores: np.ndarray, positive: np.ndarray, weights: np.ndarray | None, with_row_weights: bool
) -> Bins:
    """The bins of one label's valid rows, in NumPy."""
    if weights is None and scores.dtype in (np.float32, np.float64):
        scores, positive = _sort_with_labels(scores, positive)
    else:
        order = _ascending_order(scores)[::-1]
        scores, positive = scores.take(order), positive.take(order)
        weights = None if weights is None else weights.take(order)
    top, starts = np.full(1, _top(scores.dtype)), starts_of_runs(scores)
    if weights is None and starts.all():
        p, n = (np.concatenate([[False], x], dtype=float) for x in (positive, ~positive))
        return Bins(np.concatenate([top, scores]), p, n)
    if not len(scores):
        empty = np.zeros(1)
        return Bins(top, empty, empty, (empty, empty) if with_row_weights else None)
    # The first run is listed twice, which gives the empty bin.
    limits = np.flatnonzero(np.concatenate([[True], starts, [True]]))
    limits[1:] -= 1
    distinct = scores.take(limits[:-1])
    distinct[:1] = top
    if weights is not None:

        def add_up(x: Array) -> Array:
            has_ties = len(limits) - 2 < len(x)
            return np.concatenate([[0], np.add.reduceat(x, limits[1:-1]) if has_ties else x])

        by_class = weights * positive, weights * ~positive
        if with_row_weights:
            return _weighted_bins(distinct, by_class, add_up)
        return Bins(distinct, add_up(by_class[0]), add_up(by_class[1]))
    # Differences of running counts are quicker than `reduceat` on short runs.
    running = np.zeros(len(scores) + 1, np.int32)
    running[1:] = positive
    running = np.cumsum(running, out=running).take(limits)
    p, n = (np.subtract(x[1:], x[:-1], dtype=float) for x in (running, limits))
    return Bins(distinct, p, np.subtract(n, p, out=n))


def _ascending_order(scores: np.ndarray) -> np.ndarray:
    """`argsort`. It is quicker to sort int64s that have a float32 score above an index."""
    if scores.dtype != np.float32:
        return np.argsort(scores)
    words = ordinal(np.ascontiguousarray(scores)).astype(np.int64) << 32
    words |= np.arange(len(scores))
    words.sort()
    return words & 0xFFFFFFFF


def _top(dtype: np.dtype) -> np.number:
    """The score of the empty first bin."""
    return dtype.type(np.inf if dtype.kind == "f" else np.iinfo(dtype).max)


def _sort_with_labels(scores: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorts floats from the top down, with their labels, at the cost of sorting bare integers.

    Among floats of one sign the sign bit says nothing, so shifting it out makes room for the label.
    """
    bits = scores.view(f"u{scores.itemsize}")
    words = bits << 1
    words |= positive
    negative = scores < 0
    upper = len(scores) - np.count_nonzero(negative)
    if upper < len(scores):
        mixed, words = words, np.empty_like(words)
        mixed.compress(~negative, out=words[:upper])
        mixed.compress(negative, out=words[upper:])
    # The bits are inverted for the sort, so that the largest positive scores come first.
    top = words[:upper]
    np.invert(top, out=top).sort()
    np.invert(top, out=top)
    words[upper:].sort()
    positive = (words.astype(np.uint8) & 1).view(bool)
    words >>= 1
    scores = words.view(scores.dtype)
    np.negative(scores[upper:], out=scores[upper:])
    return scores, positive


def _on_device(
    scores: jax.Array, positive: jax.Array, valid: Array, weights: jax.Array | None
) -> Bins:
    """A bin for each row, so that the length is static. The last row of a tie holds its mass."""
    top = _top(scores.dtype)
    if scores.shape == (0,):
        empty = jnp.zeros(1, jnp.float32)
        return Bins(jnp.full(1, top), empty, empty, None if weights is None else (empty, empty))
    amounts = jnp.where(valid, np.float32(1) if weights is None else weights, 0)
    # Absent rows join the lowest score, where they add nothing.
    keys = _descending_keys(jnp.where(amounts > 0, scores, 0))
    keys = jnp.where(amounts > 0, keys, keys.max(where=amounts > 0, initial=keys.min()))
    keys, signed = indexing.sort_pairs(keys, jnp.where(positive, amounts, -amounts))
    scores = jnp.pad(_scores_of(keys, scores.dtype), (1, 0), constant_values=top)
    starts = starts_of_runs(keys)

    def at_ends(sums: Array) -> jax.Array:
        return jnp.pad(jnp.where(jnp.roll(starts, -1), sums, 0), (1, 0))

    def count(flags: jax.Array) -> jax.Array:
        """Counts are differences of a running count, which is exact and needs no scatter."""
        before = count_before(flags)
        in_run = before + flags.astype(jnp.int32) - running_max(jnp.where(starts, before, 0))
        return at_ends(in_run.astype(jnp.float32))

    if weights is None:
        return Bins(scores, count(signed > 0), count(signed < 0))
    run, by_class = indexing.number_runs(keys), (jnp.maximum(signed, 0), jnp.maximum(-signed, 0))
    return _weighted_bins(scores, by_class, lambda x: at_ends(sum_runs(run, x)[run]))


def _descending_keys(scores: jax.Array) -> Any:
    """Keys whose ascending order is the descending order of the scores."""
    if scores.dtype == jnp.float32:
        return ~ordinal(scores)
    return -scores if scores.dtype == jnp.float64 else ~scores


def _scores_of(keys: jax.Array, dtype: np.dtype) -> Array:
    return from_ordinal(~keys) if dtype == jnp.float32 else _descending_keys(keys)
