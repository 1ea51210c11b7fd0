"""Tells XLA's CPU backend where one kernel should end. Nothing here changes a value."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_TINY = 2**9
# Waking a second thread takes longer than it saves on fewer than this.
_FOR_ONE_THREAD = 40_000


def is_known(size: int) -> bool:
    """Whether a size is a number. Under `jax.export` it can be a symbol, which has no order."""
    return not jax.export.is_symbolic_dim(size)


def is_worth_a_kernel(x: jax.Array) -> bool:
    """Whether simple work on `x` is sure to take longer than starting a kernel."""
    return is_known(x.size) and x.size >= _TINY


def fusion_barrier(x: jax.typing.ArrayLike) -> jax.Array:
    """A scatter that does nothing. Without it, a CPU computes `x` again for each use.

    In JAX 0.10, that backend fuses straight through `lax.optimization_barrier`.
    """
    x = jnp.asarray(x)
    if not is_known(x.size) or not x.size:
        return x
    axes = tuple(range(x.ndim))
    # Both places are out of range. A constant that is even, or counts up, would take a kernel.
    places, values = np.tile(np.array([[-1], [-2]], np.int32), x.ndim), np.array([1, 0], x.dtype)
    numbers = lax.ScatterDimensionNumbers((), axes, axes)
    return lax.platform_dependent(
        x, cpu=lambda x: lax.scatter(x, places, values, numbers), default=lambda x: x
    )


def own_kernel(x: jax.typing.ArrayLike) -> jax.Array:
    """A `fusion_barrier` for an `x` that takes work, in the form that is quickest at its size.

    JAX 0.10 shares out even a small kernel among threads, unless it writes a slice into an array
    that the compiler cannot see.
    """
    x = jnp.asarray(x)
    if not (is_worth_a_kernel(x) and x.size <= _FOR_ONE_THREAD):
        return fusion_barrier(x)

    def on_one_thread(x: jax.Array) -> jax.Array:
        # Along a new axis, as one of its own may be sharded.
        twice = lax.optimization_barrier(jnp.zeros_like(x, shape=(2, *x.shape)))
        return fusion_barrier(lax.dynamic_update_index_in_dim(twice, x, 0, 0))[0]

    return lax.platform_dependent(x, cpu=on_one_thread, default=lambda x: x)
