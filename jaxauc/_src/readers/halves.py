"""Puts an estimate's lean into its bins, so that a curve through them has the estimated area."""

import jax.numpy as jnp
import numpy as np

from jaxauc._src.numerics.backends import Array, ratio
from jaxauc._src.numerics.kernels import fusion_barrier
from jaxauc._src.numerics.scans import running_max, sum_before
from jaxauc._src.readers import points
from jaxauc._src.tally import Tally


def halved(tally: Tally, *, keep_whole: bool) -> Tally:
    """Cuts each bin in two. The upper half has `lean` more of the positives than of the negatives.

    With `keep_whole`, masses that came from whole numbers are whole. A bin that does not lean stays
    in its lower half.
    """
    if tally.interior is None or not np.ndim(tally.interior.lean):
        return tally
    interior, p, n = tally.interior, tally.positives, tally.negatives
    lean = interior.lean
    upper_p, upper_n = p * (1 + lean) / 2, n * (1 - lean) / 2
    if keep_whole:
        whole_p, whole_n = _rounded(p), _rounded(n)
        # The commoner class makes up for the rounding of the rarer.
        rounded_p, rounded_n = (
            jnp.round(upper_p).clip(0, whole_p),
            jnp.round(upper_n).clip(0, whole_n),
        )
        matching_p = jnp.round(whole_p * (ratio(rounded_n, whole_n) + lean).clip(0, 1))
        matching_n = jnp.round(whole_n * (ratio(rounded_p, whole_p) - lean).clip(0, 1))
        upper_p = jnp.where(interior.are_whole, jnp.where(p < n, rounded_p, matching_p), upper_p)
        upper_n = jnp.where(interior.are_whole, jnp.where(p < n, matching_n, rounded_n), upper_n)
        p, n = jnp.where(interior.are_whole, whole_p, p), jnp.where(interior.are_whole, whole_n, n)
    upper_p, upper_n = jnp.where(lean == 0, 0, upper_p), jnp.where(lean == 0, 0, upper_n)
    p, n, upper_p, upper_n = map(fusion_barrier, (p, n, upper_p, upper_n))
    middles = points.thresholds_through(tally, None, ratio(upper_p + upper_n, p + n))
    return Tally(
        _interleave(fusion_barrier(middles), tally.thresholds),
        _interleave(upper_p, p - upper_p),
        _interleave(upper_n, n - upper_n),
        interior._replace(
            tied=_interleave(interior.tied, interior.tied),
            lean=0.0,
            doubt=_interleave(interior.doubt, interior.doubt),
        ),
        tally.places,
    )


def at_full_length(tally: Tally, curve: Array) -> Array:
    """Gives a curve through a tally's halves the repeats that any other estimate's would have."""
    if tally.places is None:
        return curve
    if curve.shape == tally.positives.shape:
        curve = jnp.concatenate([curve[:, :1], jnp.repeat(curve, 2, 1)[:, :-1]], 1)
    return jnp.pad(curve, [(0, 0), (0, 2 * tally.places.most_bins - curve.shape[1])], "edge")


def _rounded(mass: Array) -> Array:
    """Whole numbers whose running sum stays within a half of that of `mass`."""
    whole = jnp.floor(mass)
    before = jnp.round(sum_before(jnp.pad(mass - whole, [(0, 0), (0, 1)])))
    return whole + jnp.diff(fusion_barrier(running_max(before)))


def _interleave(upper: Array, lower: Array) -> Array:
    return fusion_barrier(jnp.stack([upper, lower], -1).reshape(len(upper), -1))
