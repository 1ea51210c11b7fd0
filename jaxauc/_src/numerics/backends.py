"""Arithmetic that serves NumPy on the host and JAX on a device.

Code that is written with `namespace` and with the helpers of this folder runs on both, without
asking which it has. The last functions turn floats into integers that keep their order.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

type Array = jax.Array | np.ndarray
# This is whatever `np.asarray` takes: arrays, scalars, lists, data frame columns.
type ArrayLike = Any
_NUMPY = np.ndarray, np.generic


def namespace(*arrays: object) -> ModuleType:
    """`jax.numpy` if any argument is a JAX array, and otherwise `numpy`."""
    for array in arrays:
        # The test for a JAX array is slow, so the quick one for NumPy comes first.
        if not isinstance(array, _NUMPY) and isinstance(array, jax.Array):
            return jnp
    return np


def is_static(size: int) -> bool:
    """Whether a size is a number. Under `jax.export` it can be a symbol, for which `<` raises."""
    return not jax.export.is_symbolic_dim(size)


def _accurate(on_host: np.ufunc, on_device: Callable[..., jax.Array]) -> Callable[[Array], Array]:
    """Asks XLA for full accuracy in a function. A TPU's default log can be 4,000 ULPs off."""
    on_device = functools.partial(on_device, accuracy=lax.AccuracyMode.HIGHEST)
    return lambda x: on_device(x) if isinstance(x, jax.Array) else on_host(x)


exp = _accurate(np.exp, lax.exp)
log = _accurate(np.log, lax.log)
log1p = _accurate(np.log1p, lax.log1p)


def widest_float(like: Array) -> Any:
    """The type to compute in: float64 on the host, and float32 on a device."""
    return np.float64 if isinstance(like, _NUMPY) else np.float32


def may_be_true(flags: Array | bool) -> bool:
    """False only if the flags are on the host and none is set, so that the host can skip work."""
    return namespace(flags) is jnp or bool(np.any(flags))


def ratio(part: Array, whole: Array) -> Array:
    """`part / whole`, and 0 where `part` is 0, even if `whole` is 0 too.

    XLA would multiply by the reciprocal of a broadcast divisor, and 41 / 41 would miss 1. It does
    not do so here, because the divisor depends on `part`.
    """
    if isinstance(whole, np.ndarray) and whole.size < part.size and whole.all():
        return part / whole  # On the host, checking a few divisors is quicker than a `where`.
    return part / namespace(part, whole).where(part == 0, 1, whole)


def matmul(x: Array, matrix: Array) -> Array:
    """`x @ matrix` in the full precision of `x`, which is not an accelerator's default."""
    if isinstance(x, np.ndarray):
        return x @ matrix.astype(x.dtype)
    return jnp.tensordot(x, matrix.astype(x.dtype), 1, precision="highest")


def dot(a: Array, b: Array) -> Array:
    """`(a * b).sum(-1)`, with no array of products for float64 on the host.

    Float32 needs that array, so that NumPy can sum it in pairs and keep its digits.
    """
    is_wide = namespace(a, b) is np and a.dtype == np.float64
    return np.einsum("...i,...i", a, b) if is_wide else (a * b).sum(-1)


def opaque(constants: Any, like: Array) -> Any:
    """Hides constants from the compiler, which would spend seconds on folding work on them."""
    return lax.optimization_barrier(constants) if isinstance(like, jax.Array) else constants


def as_float32(x: Array) -> Array:
    """Casts to float32. It rounds again, as a GPU may drop a cast to bfloat16 and back."""
    wide = x.astype(np.float32)
    if isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4:
        return lax.reduce_precision(wide, exponent_bits=8, mantissa_bits=jnp.finfo(x.dtype).nmant)
    return wide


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
    """An array with the order and the ties of `x`, even where XLA would compare subnormals as 0."""
    return ordinal(x) if isinstance(x, jax.Array) and x.dtype == jnp.float32 else x
