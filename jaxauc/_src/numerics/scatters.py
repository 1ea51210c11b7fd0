"""Sums over one batch that do not drift. A float32 scatter of 1e7 weights can be 4% off."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.numerics import limbs
from jaxauc._src.numerics.kernels import fusion_barrier, is_known
from jaxauc._src.numerics.limbs import Limbs

# Counts within one batch are int32.
MAX_ROWS = 2**30


class Entries(NamedTuple):
    """Amounts to add to a flat table, in arrays of one shape. A place past its end adds nothing.

    They keep the shape of their batch, since flattening a sharded batch can gather it.
    """

    places: jax.Array
    amounts: jax.Array


def scatter_add(table: jax.Array, entries: Sequence[Entries]) -> jax.Array:
    axes = lax.ScatterDimensionNumbers((), (0,), (0,))
    for places, amounts in entries:
        table = lax.scatter_add(table, places[..., None], amounts.astype(table.dtype), axes)
    return table


def histogram(entries: Sequence[Entries], size: int) -> Limbs:
    """The sum in each place, of int32 counts or of non-negative float32 weights."""
    if entries[0].amounts.dtype == jnp.int32:
        return limbs.from_int32(scatter_add(jnp.zeros(size, jnp.int32), entries))

    def in_float64() -> Limbs:
        # Whether or not the program has turned x64 on.
        with jax.enable_x64(True):
            return limbs.from_float64(scatter_add(jnp.zeros(size, jnp.float64), entries))

    def without_float64(places: jax.Array, weights: jax.Array) -> Limbs:
        def add_up(digits: jax.Array) -> jax.Array:
            return scatter_add(jnp.zeros(size, jnp.int32), [Entries(places, digits)])

        largest = jnp.zeros(size, jnp.float32).at[places].max(weights)
        rows = weights.size if is_known(weights.size) else MAX_ROWS
        width = min(max(30 - bits_for(rows), 1), 23)
        return in_digits(add_up, weights, largest.at[places].get(), largest, rows, width)

    def default() -> Limbs:
        return functools.reduce(limbs.add, (without_float64(*each) for each in entries))

    return lax.platform_dependent(cpu=in_float64, cuda=in_float64, rocm=in_float64, default=default)


def bits_for(rows: int) -> int:
    """How many bits a sum of this many terms can gain."""
    return max(rows - 1, 1).bit_length()


def in_digits(
    add_up: Callable[[jax.Array], jax.Array],
    values: jax.Array,
    scale: jax.Array,
    scale_of_sums: jax.Array,
    rows: int,
    width: int,
) -> Limbs:
    """Sums of up to `rows` floats, from exact int32 sums of their digits of `width` bits.

    `scale` is about the size of the sum that each value joins, or of its largest value, and is no
    less than the value. Enough digits are kept that all the rest come to under 2**-24 of it.
    """
    units = 2.0 ** (-width * np.arange(1, math.ceil((24 + bits_for(rows)) / width) + 1))

    def add_digit(rest: jax.Array, unit: jax.Array) -> tuple[jax.Array, Limbs]:
        shifted = rest * 2.0**width
        digit = jnp.floor(shifted)
        high, low = limbs.from_int32(add_up(digit.astype(jnp.int32)))
        return shifted - digit, (high * unit, low * unit)

    shares = values / power_of_two(scale)
    _, by_digit = lax.scan(add_digit, shares, jnp.asarray(units, jnp.float32), unroll=True)
    rounded, remainder = map(fusion_barrier, limbs.total(by_digit, 0))
    return rounded * power_of_two(scale_of_sums), remainder * power_of_two(scale_of_sums)


def power_of_two(x: jax.Array) -> jax.Array:
    """The least one that is not below `x`, within the normal floats. It scales with no rounding."""
    bits = x.clip(2.0**-126, 2.0**126).view(jnp.int32)
    return ((bits + 0x7FFFFF) & ~0x7FFFFF).view(jnp.float32)
