"""Searches, sorts and look-ups, for NumPy and JAX alike."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.numerics.backends import Array, namespace
from jaxauc._src.numerics.floats import comparable
from jaxauc._src.numerics.loops import each_row


def first_rows(x: Array, count: Array) -> Array:
    """`x[:count]` on the host. On a device, where lengths are static, it is all of `x`."""
    return x[:count] if isinstance(x, np.ndarray) else x


def in_rows(values: Array, lengths: Array, fill: Any) -> np.ndarray:
    """Cuts flat host values into rows of these lengths, and pads the short rows with `fill`."""
    rows = np.full((len(lengths), lengths.max()), fill, values.dtype)
    rows[np.arange(rows.shape[1]) < lengths[:, None]] = values
    return rows


def distinct(x: Array, expected: int) -> Array:
    """The distinct values, ascending. On a device, the first `expected`, padded with the lowest."""
    return np.unique(x) if isinstance(x, np.ndarray) else jnp.unique(x, size=expected)


def search(ascending: Array, values: Array, side: Literal["left", "right"] = "left") -> Array:
    """`searchsorted`. An accelerator gets no loop."""
    if namespace(ascending, values) is np:
        return np.searchsorted(ascending, values, side)
    looped = functools.partial(jnp.searchsorted, ascending, values, side)
    return lax.platform_dependent(
        cpu=looped, default=functools.partial(looped, method="scan_unrolled")
    )


def search_rows(ascending: Array, values: Array, side: Literal["left", "right"]) -> Array:
    """`searchsorted` of each row of `values` in the same row of `ascending`."""
    return each_row(functools.partial(search, side=side), comparable(ascending), comparable(values))


def top_indices(values: Array, number: int) -> Array:
    """The indices of the largest non-negative float32 values in each row. The first wins a tie."""
    if isinstance(values, jax.Array):
        return lax.top_k(values, number)[1]
    # With the index in its low bits, no two words are equal, so the host chooses as a device does.
    words = (~values.view(np.int32)).astype(np.int64) << 32 | np.arange(values.shape[-1])
    return np.sort(np.partition(words, number - 1)[..., :number]).astype(np.int32)


def put(array: Any, indices: Any, values: Array | float) -> Array:
    """A copy of `array` with `values` at `indices` along the last axis."""
    if namespace(array, indices) is jnp:
        return jnp.put_along_axis(array, indices, values, -1, inplace=False)
    array = array.copy()
    np.put_along_axis(array, indices, values, -1)
    return array


def replaced(array: Array, index: Any, values: Array | float) -> Array:
    """A copy of `array` with `values` at a static index."""
    if isinstance(array, jax.Array):
        return array.at[index].set(values)
    array = array.copy()
    array[index] = values
    return array


def look_up(table: Array, slots: Array) -> Array:
    """The entries of a table `(n, labels, size)` at each label's slots, `(labels, ...)`."""
    flat = table.reshape(len(table), -1)
    return namespace(table).take(flat, _flat_slots(slots, table.shape[-1]), 1, mode="clip")


def take(values: Any, index: Array) -> Array:
    """Each label's values at its own indices."""
    return look_up(values[None], index)[0]


def sum_at(values: Array, slots: Array, size: int) -> Array:
    """The table `(n, labels, size)` that has `values` added at each label's slots."""
    flat, shape = _flat_slots(slots, size), (len(values), len(slots), size)
    if isinstance(values, np.ndarray):
        sums = [np.bincount(flat.ravel(), x.ravel(), len(slots) * size) for x in values]
        return np.array(sums, values.dtype).reshape(shape)
    zeros = jnp.zeros((len(values), len(slots) * size), values.dtype)
    return zeros.at[:, flat].add(values, wrap_negative_indices=False).reshape(shape)


def _flat_slots(slots: Array, size: int) -> Array:
    firsts = np.arange(len(slots), dtype=slots.dtype) * size
    return slots + firsts.reshape(-1, *[1] * (slots.ndim - 1))


def sort_pairs(keys: jax.Array, values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Sorts 32-bit values by their keys, along the last axis."""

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
                lax.bitcast_convert_type(words.astype(jnp.uint32), values.dtype),
            )

    if keys.dtype != jnp.int32:
        return side_by_side()
    return lax.platform_dependent(cpu=packed, default=side_by_side)


def ascending_order(keys: Array) -> Array:
    """`argsort` along the last axis, for int32 keys that come in a few sorted runs."""
    if isinstance(keys, np.ndarray):
        return np.argsort(keys, stable=True)
    return sort_pairs(keys, lax.broadcasted_iota(jnp.int32, keys.shape, keys.ndim - 1))[1]
