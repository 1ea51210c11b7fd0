"""The operations that differ between NumPy on the host and JAX on a device.

Code that is written with these, and with `namespace`, serves both without asking which it has.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array: TypeAlias = jax.Array | np.ndarray
# Whatever `np.asarray` takes: arrays, scalars, lists, data frame columns.
ArrayLike: TypeAlias = Any
_NUMPY = np.ndarray, np.generic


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


def prefers_cumsum(x: Array) -> bool:
    """Whether a plain running sum, in the widest float, is the quickest or the only way."""
    if isinstance(x, np.ndarray):
        return x.size < 2**13
    return not is_static(x.shape[-1])


def may_be_true(flags: Array | bool) -> bool:
    """False if no flag is known to be set, so that the host can skip work."""
    return namespace(flags) is jnp or bool(np.any(flags))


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


def opaque(constants: Any, like: Array) -> Any:
    """Hides constants from the compiler, which would spend seconds on folding what is read."""
    return lax.optimization_barrier(constants) if isinstance(like, jax.Array) else constants
