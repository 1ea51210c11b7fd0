"""The operations that differ between NumPy on the host and JAX on a device.

Code that is written with these, and with `namespace`, serves both without asking which it has.
"""

import functools
import math
import operator
import statistics
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

Array: TypeAlias = jax.Array | np.ndarray
# Whatever `np.asarray` takes: arrays, scalars, lists, data frame columns.
ArrayLike: TypeAlias = Any
_NUMPY = np.ndarray, np.generic
# How many calls `each_in_turn` makes together, and how many entries an accelerator has room for.
_AT_ONCE, _ACCELERATOR_ROOM = 8, 2**26


def namespace(*arrays: object) -> ModuleType:
    """`jax.numpy` if any argument is a JAX array, and otherwise `numpy`."""
    for array in arrays:
        # The first test only spares the second, which is slow.
        if not isinstance(array, _NUMPY) and isinstance(array, jax.Array):
            return jnp
    return np


def is_static(size: int) -> bool:
    """Whether a size is a number. Under `jax.export` it can be a symbol, which has no order."""
    return not jax.export.is_symbolic_dim(size)


def _accurate(on_host: np.ufunc, on_device: Callable[..., jax.Array]) -> Callable[[Array], Array]:
    """A function that asks for full accuracy. A TPU's default logarithm can be 4,000 ULPs off."""
    on_device = functools.partial(on_device, accuracy=lax.AccuracyMode.HIGHEST)
    return lambda x: on_device(x) if isinstance(x, jax.Array) else on_host(x)


exp = _accurate(np.exp, lax.exp)
log = _accurate(np.log, lax.log)
log1p = _accurate(np.log1p, lax.log1p)


def widest_float(like: Array) -> Any:
    """The type to compute in: float64 on the host, and float32 on a device."""
    return np.float64 if isinstance(like, _NUMPY) else np.float32


def as_float32(x: Array) -> Array:
    """A cast that keeps the rounding of a narrow float, which a GPU's compiler would skip."""
    wide = x.astype(np.float32)
    if isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4:
        return lax.reduce_precision(wide, exponent_bits=8, mantissa_bits=jnp.finfo(x.dtype).nmant)
    return wide


def prefers_cumsum(x: Array) -> bool:
    """Whether a plain running sum, in the widest float, is the quickest or the only way."""
    if isinstance(x, np.ndarray):
        return x.size < 2**13
    return not is_static(x.shape[-1])


def may_be_true(flags: Array | bool) -> bool:
    """False if no flag is known to be set, so that the host can skip work."""
    return namespace(flags) is jnp or bool(np.any(flags))


def ordinal(x: Array) -> Any:
    """Numbers the float32 values in order, as int32, with both zeros at 0.

    A float's magnitude grows with its bits, so the signed magnitude orders every float.
    """
    bits = x.view(np.int32)
    return namespace(x).where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def from_ordinal(number: Array) -> Any:
    """The inverse of `ordinal`."""
    return namespace(number).where(number < 0, -number | -(2**31), number).view(np.float32)


def comparable(x: Array) -> Array:
    """An array with the order and the ties of `x`. XLA's CPU backend compares subnormals as 0."""
    return ordinal(x) if isinstance(x, jax.Array) and x.dtype == jnp.float32 else x


def ratio(part: Array, whole: Array) -> Array:
    """`part / whole`, and 0 where `part` is 0.

    XLA would multiply by the reciprocal of a broadcast divisor, and 41 / 41 would miss 1. A divisor
    that depends on `part` is not a broadcast.
    """
    if isinstance(whole, np.ndarray) and whole.size < part.size and whole.all():
        return part / whole
    return part / namespace(part, whole).where(part == 0, 1, whole)


def weighted_sum(weights: Array, values: Array) -> Array:
    """`Σ weights * values` along the last axis."""
    return (weights * values).sum(-1)


def matmul(x: Array, matrix: Array) -> Array:
    """`x @ matrix` in the full precision of `x`, which is not an accelerator's default."""
    if isinstance(x, np.ndarray):
        return x @ matrix.astype(x.dtype)
    return jnp.tensordot(x, matrix.astype(x.dtype), 1, precision="highest")


def repeat(times: int, step: Callable[[Any, Any], Any], start: Any) -> Any:
    """`lax.fori_loop` from 0, or its like on the host. An accelerator gets no loop."""
    if namespace(*jax.tree.leaves(start)) is jnp:
        loop = functools.partial(lax.fori_loop, 0, times, step, start)
        return lax.platform_dependent(cpu=loop, default=functools.partial(loop, unroll=True))
    return functools.reduce(lambda x, turn: step(turn, x), np.arange(times), start)


def each_row(function: Callable[..., Any], *arrays: Array) -> Any:
    """`jax.vmap` of a function, or on the host a loop."""
    if isinstance(arrays[0], jax.Array):
        return jax.vmap(function)(*arrays)
    return each_in_turn(lambda rows: function(*rows), arrays)


def each_in_turn(function: Callable[[Any], Any], tree: Any, *, size: int = 1) -> Any:
    """`jax.vmap` of a function of arrays of about this size, in turns if that bounds its memory."""
    leaves = jax.tree.leaves(tree)
    if namespace(*leaves) is np:
        each = [function(jax.tree.map(operator.itemgetter(i), tree)) for i in range(len(leaves[0]))]
        return jax.tree.map(lambda *values: np.stack(values), *each)
    in_turns = functools.partial(lax.map, function, tree)
    if len(leaves[0]) <= _AT_ONCE:
        return in_turns(batch_size=_AT_ONCE)
    return lax.platform_dependent(
        cpu=lambda: in_turns(batch_size=_AT_ONCE),
        default=lambda: in_turns(batch_size=max(_AT_ONCE, _ACCELERATOR_ROOM // size)),
    )


def first_rows(x: Array, count: Array) -> Array:
    """`x[:count]` on the host. On a device, where lengths are static, it is all of `x`."""
    return x[:count] if isinstance(x, np.ndarray) else x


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


def look_up(table: Array, slots: Array) -> Array:
    """The entries of a table `(n, labels, size)` at each label's slots, `(labels, ...)`."""
    flat = table.reshape(len(table), -1)
    return namespace(table).take(flat, _flat_slots(slots, table.shape[-1]), 1, mode="clip")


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


def opaque(constants: Any, like: Array) -> Any:
    """Hides constants from the compiler, which would spend seconds on folding what is read."""
    return lax.optimization_barrier(constants) if isinstance(like, jax.Array) else constants


def normal_quantile(tail: Array, like: Array) -> Array:
    """The z that a standard normal exceeds with probability `tail`, a scalar."""
    if isinstance(like, jax.Array):
        return -special.ndtri(jnp.asarray(tail, like.dtype))
    return np.asarray(-statistics.NormalDist().inv_cdf(float(tail)))


def two_sided_p_value(z: Array) -> Array:
    """The probability that a standard normal is further from 0 than `z`."""
    erfc: Any = special.erfc if isinstance(z, jax.Array) else np.vectorize(math.erfc, [float])
    return erfc(namespace(z).abs(z) / math.sqrt(2))
