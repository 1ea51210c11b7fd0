"""Searches, sorts, look-ups and running sums, for NumPy and JAX alike."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.numerics import backends
from jaxauc._src.numerics.backends import Array, comparable, is_static, matmul, namespace
from jaxauc._src.numerics.dispatch import each_row


def pad(x: Array, before: int, after: int, fill: Any = 0) -> Array:
    """`x` with this many entries of `fill` before it and after it, along the last axis."""
    if isinstance(x, jax.Array):
        return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)], constant_values=fill)
    # On short arrays, `np.pad` takes several times as long as this.
    start, end = (np.full((*x.shape[:-1], size), fill, x.dtype) for size in (before, after))
    return np.concatenate([start, x, end], -1)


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
    unrolled = functools.partial(looped, method="scan_unrolled")
    return lax.platform_dependent(cpu=looped, default=unrolled)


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
    """From n stacked tables `(n, labels, size)`, each label's entries at its own indices."""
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
            sorted_values = lax.bitcast_convert_type(words.astype(jnp.uint32), values.dtype)
            return (words >> 32).astype(jnp.int32), sorted_values

    if keys.dtype != jnp.int32:
        return side_by_side()
    return lax.platform_dependent(cpu=packed, default=side_by_side)


def ascending_order(keys: Array) -> Array:
    """`argsort` along the last axis, for int32 keys. It is quickest if they are partly sorted."""
    if isinstance(keys, np.ndarray):
        return np.argsort(keys, stable=True)
    return sort_pairs(keys, lax.broadcasted_iota(jnp.int32, keys.shape, keys.ndim - 1))[1]


# Running sums and maxima work within blocks of this many entries, which fill a vector register.
_BLOCK = 16
# A sum of up to this many entries is one product, which is quicker than a further level of blocks.
# With this many, the bins of the default grid take two levels of blocks. Only speed depends on it.
_SHORT = 72
_EARLIER = np.triu(np.ones((_SHORT, _SHORT)), 1)


def sum_before(x: Array) -> Array:
    """The sum of the entries before each one, along the last axis."""
    return _sum_of_others(x, _EARLIER)


def sum_after(x: Array) -> Array:
    """The sum of the entries after each one, along the last axis."""
    return _sum_of_others(x, _EARLIER.T)


def _sum_of_others(x: Array, triangle: np.ndarray) -> Array:
    """Sums the entries before or after each one, as the triangular matrix of ones says.

    It takes a matrix product within blocks, and recurses over the blocks' totals. Rounding then
    grows with the depth and not with the length, and on a CPU it is faster than `cumsum`.
    """
    xp, (*outer, length) = namespace(x), x.shape
    # On the host, a plain running sum is quickest for a short array, and for float64, which needs
    # no blocks to stay accurate. On a device it is the only way for a symbolic length.
    if (x.size < 2**13 or x.dtype == np.float64) if xp is np else not is_static(length):
        step, wide = 1 if triangle[0, 1] else -1, backends.widest_float(x)
        running = xp.cumulative_sum(x[..., ::step], axis=-1, dtype=wide, include_initial=True)
        return running[..., :-1][..., ::step].astype(x.dtype, copy=False)
    if length <= _SHORT:
        return matmul(x, triangle[:length, :length])
    padded = length + -length % _BLOCK
    blocks = xp.concatenate([x, xp.zeros((*outer, padded - length), x.dtype)], -1)
    blocks = blocks.reshape(*outer, padded // _BLOCK, _BLOCK)
    within = matmul(blocks, triangle[:_BLOCK, :_BLOCK])
    last = -1 if triangle[0, 1] else 0
    within += _sum_of_others(within[..., last] + blocks[..., last], triangle)[..., None]
    return within.reshape(*outer, padded)[..., :length]


def count_before(flags: Array) -> Any:
    """How many of the flags before each one are set, as int32. `flags` has one axis."""
    if is_static(flags.size) and flags.size <= 2**24:  # A float32 counts exactly this far.
        return sum_before(flags.astype(np.float32)).astype(np.int32)
    return flags.cumsum(dtype=np.int32) - flags.astype(np.int32)


def running_max(x: Array) -> Array:
    """The largest entry so far, along the last axis.

    On a device it takes the maximum of the last few entries, and recurses over whole blocks for
    those before. On a CPU, that is several times as quick as `lax.cummax`.
    """
    if isinstance(x, np.ndarray):
        return np.maximum.accumulate(x, axis=-1)
    *outer, length = x.shape
    if not is_static(length) or length <= _BLOCK**2:
        return lax.cummax(x, x.ndim - 1)
    padded_length = length + -length % _BLOCK
    first = jnp.broadcast_to(x[..., :1], (*outer, _BLOCK))
    padded = jnp.concatenate([first, x, first], -1)
    shifted = (padded[..., i + 1 :][..., :padded_length] for i in range(_BLOCK))
    blocks = functools.reduce(jnp.maximum, shifted).reshape(*outer, -1, _BLOCK)
    before = running_max(jnp.concatenate([x[..., :1], blocks[..., :-1, -1]], -1))
    return jnp.maximum(blocks, before[..., None]).reshape(*outer, padded_length)[..., :length]


def monotone_cumsum(mass: Array) -> Array:
    """A running sum of non-negative floats that never falls, and is flat over zeros.

    On a device, a sum in blocks can step back by a rounding, which would put a kink in a curve.
    """
    if isinstance(mass, np.ndarray):
        return mass.cumsum(-1, float).astype(mass.dtype, copy=False)
    sums = jnp.where(mass > 0, sum_before(mass) + mass, 0)
    # Positive floats are in the order of their bits, which are quicker to compare.
    return running_max(sums.view(f"i{sums.dtype.itemsize}")).view(sums.dtype)


def first_true(flags: Array) -> Array:
    """The index of the first true flag, or the last index. Unlike `argmax`, XLA vectorises it."""
    return namespace(flags).where(flags, positions(flags), flags.shape[-1] - 1).min(-1)


def last_true(flags: Array) -> Array:
    """The index of the last true flag along the last axis, or 0."""
    return namespace(flags).where(flags, positions(flags), 0).max(-1)


def positions(x: Array) -> Array:
    """0, 1, 2 and so on along the last axis of `x`, in a shape that broadcasts against it."""
    return namespace(x).arange(x.shape[-1], dtype=np.int32).reshape(*[1] * (x.ndim - 1), -1)


def starts_of_runs(*keys: Array) -> Array:
    """Whether each sorted row differs, in any key, from the row before."""
    xp = namespace(*keys)
    differs = keys[0][1:] != keys[0][:-1]
    for key in keys[1:]:
        differs |= key[1:] != key[:-1]
    return xp.concatenate([xp.ones(keys[0][:1].shape, bool), differs])


def number_runs(*keys: Array) -> Array:
    """Numbers the runs of equal keys among sorted rows, from 0."""
    return starts_of_runs(*keys).cumsum(dtype=np.int32) - 1


def number_ids(ids: Array, *first: Array) -> Array:
    """Numbers the distinct ids from 0, ascending. Any `first` keys sort before the id does."""
    xp = namespace(ids)
    order = xp.lexsort((ids, *first))
    return number_runs(*(key[order] for key in (ids, *first)))[xp.argsort(order)]
