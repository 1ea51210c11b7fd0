"""Array helpers. Those that take an `Array` serve JAX and NumPy alike."""

from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array: TypeAlias = jax.Array | np.ndarray
# Whatever `np.asarray` takes: arrays, scalars, lists, data frame columns.
ArrayLike: TypeAlias = Any

_SCAN_BLOCK = 16
_EARLIER = np.triu(np.ones((_SCAN_BLOCK, _SCAN_BLOCK)), 1)


def namespace(*arrays: object) -> ModuleType:
    """`jax.numpy` if any argument is a JAX array, and otherwise `numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def is_traced(tree: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def ordinal(x: jax.Array) -> jax.Array:
    """Numbers the float32 values in order, as int32, with both zeros at 0.

    A float's magnitude grows with its bits, so the signed magnitude orders every float. Comparing
    the floats would not do: XLA's CPU backend reads subnormals as zero.
    """
    bits = lax.bitcast_convert_type(x, jnp.int32)
    return jnp.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def from_ordinal(number: jax.Array) -> jax.Array:
    """The inverse of `ordinal`."""
    return lax.bitcast_convert_type(jnp.where(number < 0, -number | -(2**31), number), jnp.float32)


def comparable(x: Array) -> Array:
    """An array with the order and the ties of `x`, whose comparisons are exact."""
    return ordinal(x) if isinstance(x, jax.Array) and x.dtype == jnp.float32 else x


def ratio(part: Array, whole: Array) -> Array:
    """`part / whole`, and 0 where `part` is 0.

    XLA would multiply by the reciprocal of a broadcast divisor, and 41 / 41 would miss 1. A divisor
    that depends on `part` is not a broadcast.
    """
    if isinstance(whole, np.ndarray) and whole.size < part.size and whole.all():
        return part / whole
    return part / namespace(part, whole).where(part == 0, 1, whole)


def sum_before(x: Array) -> Array:
    """The sum of the entries before each one, along the last axis.

    It is a triangular product within blocks, and a recursion across them. Rounding then grows with
    the depth and not the length, and on a CPU it is faster than `cumsum`.
    """
    xp, (*outer, length) = namespace(x), x.shape
    padded = length + -length % _SCAN_BLOCK
    blocks = xp.concatenate([x, xp.zeros((*outer, padded - length), x.dtype)], -1)
    blocks = blocks.reshape(*outer, padded // _SCAN_BLOCK, _SCAN_BLOCK)
    earlier = _EARLIER.astype(x.dtype)
    if xp is np:
        within = blocks @ earlier
    else:
        within = jnp.tensordot(blocks, earlier, 1, precision="highest")
    if length > _SCAN_BLOCK:
        within += sum_before(within[..., -1] + blocks[..., -1])[..., None]
    return within.reshape(*outer, padded)[..., :length]


def sum_after(x: Array) -> Array:
    """The sum of the entries after each one, along the last axis."""
    return sum_before(x[..., ::-1])[..., ::-1]


def running_max(x: Array) -> Array:
    """The largest entry so far, along the last axis."""
    if isinstance(x, np.ndarray):
        return np.maximum.accumulate(x, axis=-1)
    return lax.cummax(x, x.ndim - 1)


def first_true(flags: Array, axis: int = -1) -> Array:
    """The index of the first true flag, or the last index. Unlike `argmax`, XLA vectorises it."""
    xp, length = namespace(flags), flags.shape[axis]
    index = xp.arange(length, dtype=xp.int32).reshape(
        [-1 if i == axis % flags.ndim else 1 for i in range(flags.ndim)]
    )
    return xp.where(flags, index, length - 1).min(axis)


def count_above(descending: Array, values: Array, *, inclusive: bool) -> Array:
    """How many entries of each row exceed, or with `inclusive` reach, each value of that row."""
    side: Any = "left" if inclusive else "right"
    ascending, values = comparable(descending)[:, ::-1], comparable(values)
    if isinstance(ascending, np.ndarray):
        below: Array = np.stack(
            [np.searchsorted(row, v, side) for row, v in zip(ascending, values, strict=True)]
        )
    else:
        below = jax.vmap(lambda row, v: jnp.searchsorted(row, v, side))(ascending, values)
    return descending.shape[1] - below
