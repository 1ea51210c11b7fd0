"""Turns rows into a tally with one bin for each distinct score, on the host or on a device.

`on_host` and `on_device` take one label's valid rows, as 1-D arrays. They return the distinct
scores from the top down, in the type that they came in, with the positive and the negative mass of
each. An empty bin comes first.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src import sums
from jaxauc._src.arrays import Array, from_ordinal, namespace, ordinal


def starts_of_runs(*keys: Array) -> Array:
    """Whether each sorted row differs, in any key, from the row before."""
    xp = namespace(*keys)
    differs = keys[0][1:] != keys[0][:-1]
    for key in keys[1:]:
        differs |= key[1:] != key[:-1]
    return xp.concatenate([xp.ones(len(keys[0][:1]), bool), differs])


def number_runs(*keys: Array) -> Array:
    """Numbers the runs of equal keys among sorted rows, from 0."""
    return starts_of_runs(*keys).cumsum(dtype=np.int32) - 1


def sum_runs(run: Array, weights: Array) -> Array:
    """The weight in each run. On a device, zeros pad the result to the number of rows."""
    if isinstance(run, np.ndarray):
        return np.bincount(run, weights).astype(np.float64, copy=False)
    return sums.weighted_histogram([run], jnp.asarray(weights), len(run))[0]


def on_host(
    scores: np.ndarray, positive: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if weights is None and scores.dtype in (np.float32, np.float64):
        scores, positive = _sort_with_labels(scores, positive)
    else:
        order = np.argsort(scores)[::-1]
        scores, positive = scores[order], positive[order]
        weights = None if weights is None else weights[order]
    if not len(scores):
        return np.full(1, _top(scores.dtype)), np.zeros(1), np.zeros(1)
    # The first run is listed twice, which gives the empty bin.
    limits = np.flatnonzero(np.concatenate([[True], starts_of_runs(scores), [True]]))
    limits[1:] -= 1
    distinct = scores.take(limits[:-1])
    distinct[0] = _top(scores.dtype)
    if weights is not None:
        p, n = (np.add.reduceat(weights * rows, limits[:-1]) for rows in (positive, ~positive))
        p[0] = n[0] = 0
        return distinct, p, n
    # Differences of running counts are quicker than `reduceat` on short runs. From here on, time
    # goes mostly to memory, so counts are float32 for as long as that holds every sum of them.
    dtype = np.float32 if len(scores) <= 2**24 else np.float64
    running = np.zeros(len(scores) + 1, np.int32)
    running[1:] = positive
    running = np.cumsum(running, out=running).take(limits)
    p, n = (np.subtract(x[1:], x[:-1], dtype=dtype) for x in (running, limits))
    n -= p
    return distinct, p, n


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
    # Inverted, the largest magnitudes come first.
    top = words[:upper]
    np.invert(top, out=top).sort()
    np.invert(top, out=top)
    words[upper:].sort()
    positive = (words.astype(np.uint8) & 1).view(bool)
    words >>= 1
    scores = words.view(scores.dtype)
    np.negative(scores[upper:], out=scores[upper:])
    return scores, positive


def on_device(
    scores: jax.Array, positive: jax.Array, weights: jax.Array
) -> tuple[Array, Array, Array]:
    """Rows of weight 0 are absent. The last score repeats, so that the length is static."""
    if not len(scores):
        return jnp.full(1, _top(scores.dtype)), jnp.zeros(1, jnp.float32), jnp.zeros(1, jnp.float32)
    present = weights > 0
    keys = _descending_keys(jnp.where(present, scores, 0))
    keys = jnp.where(present, keys, keys.max(where=present, initial=keys.min()))
    keys, signed = _sort_pairs(keys, jnp.where(positive, weights, -weights))

    run = number_runs(keys)
    positives, negatives = (sum_runs(run, jnp.maximum(mass, 0)) for mass in (signed, -signed))
    distinct = jnp.broadcast_to(keys[-1], keys.shape).at[run].set(keys, indices_are_sorted=True)
    distinct = jnp.pad(
        _scores_of(distinct, scores.dtype), (1, 0), constant_values=_top(scores.dtype)
    )
    return distinct, jnp.pad(positives, (1, 0)), jnp.pad(negatives, (1, 0))


def _descending_keys(scores: jax.Array) -> jax.Array:
    if scores.dtype == jnp.float32:
        return ~ordinal(scores)
    return -scores if scores.dtype == jnp.float64 else ~scores


def _scores_of(keys: jax.Array, dtype: np.dtype) -> jax.Array:
    return from_ordinal(~keys) if dtype == jnp.float32 else _descending_keys(keys)


def _sort_pairs(keys: jax.Array, values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Sorts float32 values by their keys."""

    def side_by_side() -> tuple[jax.Array, jax.Array]:
        sorted_keys, sorted_values = lax.sort((keys, values), num_keys=1, is_stable=False)
        return sorted_keys, sorted_values

    def packed() -> tuple[jax.Array, jax.Array]:
        # XLA's CPU backend sorts one array three times as fast as two.
        with jax.enable_x64(True):
            low = lax.bitcast_convert_type(values, jnp.uint32).astype(jnp.int64)
            words = lax.sort((keys.astype(jnp.int64) << 32) | low, is_stable=False)
            return (
                (words >> 32).astype(jnp.int32),
                lax.bitcast_convert_type(words.astype(jnp.uint32), jnp.float32),
            )

    if keys.dtype != jnp.int32:
        return side_by_side()
    return lax.platform_dependent(cpu=packed, default=side_by_side)
