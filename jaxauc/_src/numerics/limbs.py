"""Double-float arithmetic: sums in two float32 limbs, which count exactly to 2**48 without x64.

A pair stands for the sum of its limbs, so 2**24 + 1, which no float32 holds, is (2**24, 1).
Functions here take any such pair. Sums come back as the rounded value and then the remainder.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.numerics.backends import namespace

type Limbs = tuple[jax.Array, jax.Array]


def _fast_two_sum(large: jax.Array, small: jax.Array) -> Limbs:
    """The rounded sum and its exact error (Dekker, 1971)."""
    rounded = large + small
    return rounded, small - (rounded - large)


def _two_sum(a: jax.Array, b: jax.Array) -> Limbs:
    """The rounded sum and its exact error, for operands in either order.

    Knuth's form needs no ordering, but XLA folds its error to 0 when one side is a constant.
    """
    xp, ordered = namespace(a, b), abs(a) >= abs(b)
    return _fast_two_sum(xp.where(ordered, a, b), xp.where(ordered, b, a))


def add(a: Limbs, b: tuple[jax.Array, ...]) -> Limbs:
    """Adds any number of limbs to a pair."""
    rounded, remainder = _two_sum(*a)
    for limb in b:
        rounded, error = _two_sum(rounded, limb)
        rounded, remainder = _fast_two_sum(rounded, remainder + error)
    return rounded, remainder


def total(limbs: Limbs, axis: int) -> Limbs:
    """Sums limbs along an axis."""
    if isinstance(limbs[0], np.ndarray):
        sums = limbs[0].sum(axis, np.float64) + limbs[1].sum(axis, np.float64)
        return sums.astype(np.float32), (sums - sums.astype(np.float32)).astype(np.float32)
    return lax.reduce(limbs, (np.float32(0), np.float32(0)), add, (axis,))


def from_int32(counts: jax.Array) -> Limbs:
    """Splits counts, which float32 would round past 2**24, into their high and low bits."""
    return (counts & ~0xFF).astype(jnp.float32), (counts & 0xFF).astype(jnp.float32)


def from_float64(sums: jax.Array) -> Limbs:
    """Splits float64 sums. It needs x64 to be on, at least locally."""
    # A compiler may drop a cast to float32 and back, so this rounds the bits, with ties to even.
    bits, spare = sums.view(jnp.int64), 52 - 23  # A float64 has this many more bits of mantissa.
    bits += 2 ** (spare - 1) - 1 + ((bits >> spare) & 1)
    rounded = (bits & -(2**spare)).view(jnp.float64)
    return rounded.astype(jnp.float32), (sums - rounded).astype(jnp.float32)
