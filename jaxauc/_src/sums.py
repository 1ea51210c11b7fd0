"""Sums over one batch that do not drift. A float32 scatter of 1e7 weights can be 4% off."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxauc._src import limbs
from jaxauc._src.limbs import Limbs


def scatter_add(table: jax.Array, slots: Sequence[jax.Array], amounts: jax.Array) -> jax.Array:
    """Adds each amount to one slot from each array of `slots`.

    The batch keeps its shape, since flattening a sharded batch can gather it.
    """
    axes = lax.ScatterDimensionNumbers((), (0,), (0,))
    for index in slots:
        table = lax.scatter_add(table, index[..., None], amounts, axes, mode="promise_in_bounds")
    return table


def histogram(slots: Sequence[jax.Array], amounts: jax.Array, size: int) -> jax.Array:
    """`scatter_add` into zeros."""
    zeros = jnp.zeros(size, amounts.dtype)
    if amounts.size < size:
        return scatter_add(zeros, slots, amounts)
    # With a table each, the scatters run side by side.
    return functools.reduce(jnp.add, (scatter_add(zeros, [index], amounts) for index in slots))


def weighted_histogram(slots: Sequence[jax.Array], weights: jax.Array, size: int) -> Limbs:
    """The sum of the non-negative float32 weights in each slot."""

    def without_float64() -> Limbs:
        largest = jnp.zeros(size, jnp.float32)
        for index in slots:
            largest = largest.at[index].max(weights)
        sums = (jnp.zeros(size, jnp.float32),) * 2
        for index in slots:
            scale = largest.at[index].get()
            add_up = functools.partial(histogram, [index], size=size)
            sums = limbs.add(sums, _in_digits(add_up, weights, scale, largest))
        return sums

    return _by_platform(lambda w: histogram(slots, w, size), weights, without_float64)


def total(values: jax.Array) -> Limbs:
    """The sum of non-negative float32 values."""

    def without_float64() -> Limbs:
        largest = values.max(initial=0)
        return _in_digits(lambda digits: digits.sum(dtype=jnp.int32), values, largest, largest)

    return _by_platform(jnp.sum, values, without_float64)


def _by_platform(
    add_up: Callable[[jax.Array], jax.Array], values: jax.Array, default: Callable[[], Limbs]
) -> Limbs:
    """Adds in float64 where the hardware has it, whether or not the program has turned x64 on."""

    def in_float64() -> Limbs:
        with jax.enable_x64(True):
            return limbs.from_float64(add_up(values.astype(jnp.float64)))

    return lax.platform_dependent(cpu=in_float64, cuda=in_float64, default=default)


def _in_digits(
    add_up: Callable[[jax.Array], jax.Array],
    values: jax.Array,
    scale: jax.Array,
    scale_of_sums: jax.Array,
) -> Limbs:
    """Adds fixed-point digits of `values / scale`, each short enough to sum exactly in int32.

    `scale` is the largest value in the sum that each value joins. Enough digits are kept that all
    the rest together come to less than 2**-24 of it.
    """
    headroom = max(values.size - 1, 1).bit_length()
    width = min(max(30 - headroom, 1), 23)
    rest = values / jnp.where(scale > 0, scale, 1)
    sums = (jnp.zeros(scale_of_sums.shape, jnp.float32),) * 2
    for place in range(width, 24 + headroom + width, width):
        rest *= 2.0**width
        digit = jnp.floor(rest)
        rest -= digit
        parts = limbs.from_int32(add_up(digit.astype(jnp.int32)))
        sums = limbs.add(sums, tuple(part * 2.0**-place for part in parts))
    return sums[0] * scale_of_sums, sums[1] * scale_of_sums
