"""The bits of a float32, as integers that keep its order."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.numerics.backends import Array, namespace


def as_float32(x: Array) -> Array:
    """Casts to float32, and keeps a narrow float's rounding, which a GPU would optimise away."""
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
