"""Quantiles and tails of distributions, for NumPy and JAX alike."""

import math
import statistics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from jaxauc._src.numerics.backends import Array, namespace


def normal_quantile(tail: Array, like: Array) -> Array:
    """The z that a standard normal exceeds with probability `tail`, a scalar."""
    if isinstance(like, jax.Array):
        return -special.ndtri(jnp.asarray(tail, like.dtype))
    return np.asarray(-statistics.NormalDist().inv_cdf(float(tail)))


def two_sided_p_value(z: Array) -> Array:
    """The probability that a standard normal is further from 0 than `z`."""
    erfc: Any = special.erfc if isinstance(z, jax.Array) else np.vectorize(math.erfc, [float])
    return erfc(namespace(z).abs(z) / math.sqrt(2))
