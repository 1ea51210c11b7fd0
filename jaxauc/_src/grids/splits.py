"""Divides the heaviest bin of each residue among its parts, from what the fine table shows.

Throughout, `row` is the fine table, `(labels, 2, residues, parts)`. It holds the parts of every bin
of a residue, added together. `own` is the mass of the bin to divide, `(labels, 2, residues, 1)`.
The second axis is the class, negatives first.
"""

import jax
import jax.numpy as jnp

from jaxauc._src.numerics.backends import Array, ratio
from jaxauc._src.numerics.scans import first_true, sum_after, sum_before

# The two tables round weighted sums separately.
_NEARLY_ALL = 1 - 1e-5


def extreme(row: jax.Array, own: jax.Array, *, best: bool) -> jax.Array:
    """Packs one class into the highest parts that can hold it, and the other into the lowest."""
    packed_low = (jnp.arange(2) == (0 if best else 1)).reshape(1, 2, 1, 1)
    taken = jnp.where(packed_low, sum_before(row), sum_after(row))
    return jnp.clip(own - taken, 0, row)


def estimate(row: jax.Array, own: jax.Array, background: jax.Array) -> jax.Array:
    """Takes the bin to be the narrowest window, around the row's peak, that can hold it.

    `background` is the mass of the residue's light bins. Such widely spread scores fill the parts
    evenly, so their share comes off first. But a bin that one part can hold is taken to be a tie,
    and stays in that part.

    No part gets more than the row has, which keeps the estimate between the extremes.
    """
    tied = (_coverage(row, own).max(-1, keepdims=True) >= _NEARLY_ALL).astype(jnp.float32)
    row = jnp.maximum(row - (1 - tied) * background / row.shape[-1], 0)
    # With few rows no part may have both classes. The peak is then where one is most concentrated.
    shares = ratio(row, row.sum(-1, keepdims=True))
    held = _coverage(row, own) + 1e-6 * (shares[:, :1] + shares[:, 1:])
    peak = first_true(held == held.max(-1, keepdims=True))[..., None]
    part = jnp.arange(row.shape[-1], dtype=jnp.int32).reshape(1, 1, 1, -1)

    before = sum_before(row)
    within = _pick(before + row, peak + part) - _pick(before, peak - part)
    radius = first_true((within >= own * _NEARLY_ALL).all(1, keepdims=True))[..., None]
    window = jnp.where(jnp.abs(part - peak) <= radius, row, 0)
    return own * ratio(window, window.sum(-1, keepdims=True))


def _coverage(row: jax.Array, own: jax.Array) -> jax.Array:
    """For each part, the least over the classes of part mass / bin mass. At 1, it holds all."""
    shares = jnp.where(own > 0, row / jnp.where(own > 0, own, 1), jnp.inf)
    return jnp.minimum(shares[:, :1], shares[:, 1:])


def _pick(values: Array, parts: Array) -> jax.Array:
    return jnp.take_along_axis(values, parts.clip(0, values.shape[-1] - 1), -1, mode="clip")
