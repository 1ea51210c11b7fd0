"""Running sums, searches and runs of equal keys, for NumPy and JAX alike."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.numerics.backends import Array, is_static, matmul, namespace, widest_float

_BLOCK, _SHORT = 16, 72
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
    # A plain running sum is quickest for a short host array, and the only way for a symbolic
    # length.
    if x.size < 2**13 if xp is np else not is_static(length):
        step = 1 if triangle[0, 1] else -1
        running = xp.cumulative_sum(
            x[..., ::step], axis=-1, dtype=widest_float(x), include_initial=True
        )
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
    """How many of the flags before each one are set, as int32."""
    if is_static(flags.size) and flags.size <= 2**24:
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
    recent = functools.reduce(
        jnp.maximum, (padded[..., i + 1 :][..., :padded_length] for i in range(_BLOCK))
    )
    blocks = recent.reshape(*outer, -1, _BLOCK)
    before = running_max(jnp.concatenate([x[..., :1], blocks[..., :-1, -1]], -1))
    return jnp.maximum(blocks, before[..., None]).reshape(*outer, padded_length)[..., :length]


def monotone_cumsum(mass: Array) -> Array:
    """A running sum of non-negative floats that never falls, and is flat over zeros.

    A sum that is taken in blocks can step back by a rounding, which would put a kink in a curve.
    """
    sums = namespace(mass).where(mass > 0, sum_before(mass) + mass, 0)
    # Positive floats are in the order of their bits, which are quicker to compare.
    return running_max(sums.view(f"i{sums.dtype.itemsize}")).view(sums.dtype)


def first_true(flags: Array, axis: int = -1) -> Array:
    """The index of the first true flag, or the last index. Unlike `argmax`, XLA vectorises it."""
    return namespace(flags).where(flags, _indices(flags, axis), flags.shape[axis] - 1).min(axis)


def last_true(flags: Array) -> Array:
    """The index of the last true flag along the last axis, or 0."""
    return namespace(flags).where(flags, _indices(flags, -1), 0).max(-1)


def _indices(x: Array, axis: int) -> Array:
    shape = [-1 if i == axis % x.ndim else 1 for i in range(x.ndim)]
    return namespace(x).arange(x.shape[axis], dtype=np.int32).reshape(shape)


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
    """Numbers the distinct ids from 0, in the order of any `first` keys and then of the id."""
    xp = namespace(ids)
    order = xp.lexsort((ids, *first))
    return number_runs(*(key[order] for key in (ids, *first)))[xp.argsort(order)]
