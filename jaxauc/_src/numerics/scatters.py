"""Sums over one batch that do not drift. A float32 scatter of 1e7 weights can be 4% off."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.numerics import limbs
from jaxauc._src.numerics.limbs import Limbs

# Counts within one batch are int32.
MAX_ROWS = 2**30


def is_known(size: int) -> bool:
    """Whether a size is a number. Under `jax.export` it can be a symbol, which has no order."""
    return not jax.export.is_symbolic_dim(size)


def fusion_barrier(x: jax.typing.ArrayLike, *, before_gather: bool = False) -> jax.Array:
    """On a CPU, a scatter that does nothing, or `x` is computed again for each use. For speed only.

    In JAX 0.10, that backend fuses straight through `lax.optimization_barrier`.
    """
    x = jnp.asarray(x)
    if not is_known(x.size) or not x.size:
        return x
    # With one index it becomes the update of a slice, which is quicker, but a gather fuses with it.
    first = (np.zeros(2, np.int32) if before_gather else 0,) * x.ndim
    return lax.platform_dependent(x, cpu=lambda x: x.at[first].add(0), default=lambda x: x)


def scatter_add(table: jax.Array, places: Sequence[jax.Array], amounts: jax.Array) -> jax.Array:
    """Adds each amount to a flat table, once for each array of `places`.

    The batch keeps its shape, since flattening a sharded batch can gather it.
    """
    axes = lax.ScatterDimensionNumbers((), (0,), (0,))
    for index in places:
        table = lax.scatter_add(table, index[..., None], amounts, axes, mode="promise_in_bounds")
    return table


def histogram(places: Sequence[jax.Array], amounts: jax.Array, size: int) -> jax.Array:
    """`scatter_add` into zeros."""
    zeros = jnp.zeros(size, amounts.dtype)
    if len(places) == 1 or not is_known(amounts.size) or amounts.size < size:
        return scatter_add(zeros, places, amounts)
    # With a table each, the scatters run side by side.
    return functools.reduce(jnp.add, (scatter_add(zeros, [index], amounts) for index in places))


def weighted_histogram(places: Sequence[jax.Array], weights: jax.Array, size: int) -> Limbs:
    """The sum of the non-negative float32 weights in each place."""

    def without_float64() -> Limbs:
        largest = jnp.zeros(size, jnp.float32)
        for index in places:
            largest = largest.at[index].max(weights)
        sums = (jnp.zeros(size, jnp.float32),) * 2
        for index in places:
            scale = largest.at[index].get()
            add_up = functools.partial(histogram, [index], size=size)
            sums = limbs.add(sums, _in_digits(add_up, weights, scale, largest))
        return sums

    return _by_platform(lambda w: histogram(places, w, size), weights, without_float64)


def column_totals(values: jax.Array) -> Limbs:
    """The sums of non-negative float32 values, over every axis but the last."""
    axes = tuple(range(values.ndim - 1))

    def without_float64() -> Limbs:
        largest = values.max(axes, initial=0)
        scale = jnp.expand_dims(largest, axes)
        return _in_digits(lambda digits: digits.sum(axes, dtype=jnp.int32), values, scale, largest)

    return _by_platform(lambda wide: wide.sum(axes), values, without_float64)


def _by_platform(
    add_up: Callable[[jax.Array], jax.Array], values: jax.Array, default: Callable[[], Limbs]
) -> Limbs:
    """Adds in float64 where the hardware has it, whether or not the program has turned x64 on."""

    def in_float64() -> Limbs:
        with jax.enable_x64(True):
            return limbs.from_float64(add_up(values.astype(jnp.float64)))

    return lax.platform_dependent(cpu=in_float64, cuda=in_float64, rocm=in_float64, default=default)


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
    headroom = max((values.size if is_known(values.size) else MAX_ROWS) - 1, 1).bit_length()
    width = min(max(30 - headroom, 1), 23)
    units = 2.0 ** (-width * np.arange(1, math.ceil((24 + headroom) / width) + 1))

    def add_digit(rest: jax.Array, unit: jax.Array) -> tuple[jax.Array, Limbs]:
        shifted = rest * 2.0**width
        digit = jnp.floor(shifted)
        high, low = limbs.from_int32(add_up(digit.astype(jnp.int32)))
        return shifted - digit, (high * unit, low * unit)

    shares = values / jnp.where(scale > 0, scale, 1)
    _, by_digit = lax.scan(add_digit, shares, jnp.asarray(units, jnp.float32), unroll=True)
    rounded, remainder = limbs.total(by_digit, 0)
    return rounded * scale_of_sums, remainder * scale_of_sums
