"""Critical values and tails of the normal and Student's distributions, for NumPy and JAX alike."""

import math
import statistics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from jaxauc._src.numerics.backends import Array, exp, log1p, namespace

# Gauss-Legendre quadrature with this many points integrates Student's density to seven digits.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


def normal_critical(level: Array, like: Array) -> Array:
    """The z for which [-z, z] holds `level` of a standard normal, in the type of `like`.

    It is NaN if the level, a scalar, is outside (0, 1).
    """
    if isinstance(like, jax.Array):
        z = -special.ndtri(jnp.asarray((1 - level) / 2, like.dtype))
        return jnp.where((level > 0) & (level < 1), z, np.nan)
    return np.asarray(-statistics.NormalDist().inv_cdf((1 - float(level)) / 2))


def student_critical(level: Array, dof: Array) -> Array:
    """The t for which [-t, t] holds `level` of Student's distribution, for any `dof` from 1 up.

    With `t = √dof tan(angle)`, the density of the angle is in proportion to `cos(angle)**(dof -
    1)`. Newton's method finds the angle from Wallace's (1959) lower bound. JAX has no such
    quantile, and its `betainc` would put a loop in every program.
    """
    xp, z = namespace(dof), normal_critical(level, dof)
    dof = dof[..., None]
    nodes, weights = (
        xp.broadcast_to(x.astype(dof.dtype), (*dof.shape[:-1], len(x))) for x in (_NODES, _WEIGHTS)
    )
    # Past twelve standard deviations there is nothing left to integrate.
    top = xp.minimum(12 / xp.sqrt(dof), math.pi / 2)

    def density(angle: Array) -> Array:
        return exp((1 - dof) / 2 * log1p(xp.tan(angle) ** 2))

    def beyond(angle: Array) -> Array:
        half = (top - angle) / 2
        return half * (weights * density(angle + half * (nodes + 1))).sum(-1, keepdims=True)

    wanted = xp.asarray(1 - level, dof.dtype) * beyond(0 * top)
    angle = xp.arctan(xp.sqrt(xp.expm1(z**2 / dof)))
    for _ in range(4):
        angle = angle + (beyond(angle) - wanted) / density(angle)
    return (xp.sqrt(dof) * xp.tan(angle))[..., 0]


def two_sided_p_value(z: Array) -> Array:
    """The probability that a standard normal is further from 0 than `z`."""
    erfc: Any = special.erfc if isinstance(z, jax.Array) else np.vectorize(math.erfc, [float])
    return erfc(namespace(z).abs(z) / math.sqrt(2))
