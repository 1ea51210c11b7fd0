"""The histogram of one batch, with no drift. A float32 scatter of 1e7 weights can be 4% off."""

import functools
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.numerics import collectives, limbs, products
from jaxauc._src.numerics.backends import Array
from jaxauc._src.numerics.entries import Entries, scatter_add
from jaxauc._src.numerics.limbs import Limbs


def histogram(entries: Entries, size: int, axis_name: Hashable | None = None) -> Limbs:
    """The sum of the amounts at each of `size` places, over all devices along `axis_name`."""
    sums = lax.platform_dependent(
        cpu=functools.partial(_by_scatter, entries, size),
        tpu=functools.partial(products.histogram, entries, size),
        default=functools.partial(_by_one_scatter, entries, size),
    )
    sums = collectives.psum(sums, axis_name)
    return limbs.from_int32(sums) if entries.are_counts else sums


def _by_scatter(entries: Entries, size: int) -> jax.Array | Limbs:
    """Counts as int32, or weights as limbs."""
    if entries.are_counts:
        return scatter_add(jnp.zeros(size, jnp.int32), entries)
    # This works whether or not the program has turned x64 on.
    with jax.enable_x64(True):
        return limbs.from_float64(scatter_add(jnp.zeros(size, jnp.float64), entries))


def _by_one_scatter(entries: Entries, size: int) -> jax.Array | Limbs:
    """`_by_scatter` in one kernel. It skips amounts of 0, which would each cost a GPU an atomic."""
    places, amounts = entries.stacked()
    return _by_scatter(Entries((jnp.where(amounts == 0, size, places),), amounts), size)


def sum_runs(run: Array, weights: Array, size: int | None = None) -> Array:
    """The weight in each numbered run. Zeros pad it to `size`, or on a device to the rows."""
    if isinstance(run, np.ndarray):
        return np.bincount(run, weights, size or 0).astype(np.float64, copy=False)
    return histogram(Entries((run,), jnp.asarray(weights)), size or run.shape[0])[0]
