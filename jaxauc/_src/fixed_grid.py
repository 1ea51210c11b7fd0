"""Grids of given thresholds, where a row is positive when `score > threshold`, as in TensorFlow."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxauc._src.arrays import ordinal
from jaxauc._src.tally import Split, Tally

_TINY = np.finfo(np.float32).tiny
# Up to this many bins, the products in `_even_bin` are sure to fit in 32 bits.
_MAX_ARITHMETIC_BINS = 2**18


@dataclasses.dataclass(frozen=True, eq=False)
class FixedGrid:
    """One table of bins.

    Attributes:
      thresholds: The inner thresholds: float32, ascending and distinct.
      even: Whether they divide [0, 1] evenly. Scores outside it are then invalid.
    """

    thresholds: np.ndarray
    even: bool = False

    @classmethod
    def evenly(cls, num_thresholds: int) -> "FixedGrid":
        # Worked out in float64 and then rounded, as TensorFlow does.
        inner = np.arange(1, num_thresholds - 1) / (num_thresholds - 1)
        return cls(inner.astype(np.float32), even=True)

    @property
    def tables(self) -> tuple[int, ...]:
        return (len(self.thresholds) + 2,)

    @functools.cached_property
    def edges(self) -> np.ndarray:
        """The lowest score of each bin. The last bin is for +inf, which no threshold excludes."""
        with np.errstate(over="ignore"):
            above = np.nextafter(self.thresholds, np.float32(np.inf))
        # A subnormal edge would let 0 pass `score >= edge` on XLA's CPU backend.
        above[(above > 0) & (above < _TINY)] = _TINY
        return np.concatenate([[0 if self.even else -np.inf], above, [np.inf]], dtype=np.float32)

    def bins(self, scores: jax.Array) -> tuple[jax.Array, ...]:
        count = len(self.thresholds) + 1
        if self.even and count <= _MAX_ARITHMETIC_BINS:
            return (_even_bin(scores, count),)
        edges = ordinal(jnp.asarray(self.edges[1:]))
        found = jnp.searchsorted(edges, ordinal(scores), "right", method="scan_unrolled")
        return (found.astype(jnp.uint32),)

    def tally(self, tables: list[jax.Array], split: Split) -> Tally:
        negatives, positives = jnp.unstack(tables[0][..., ::-1], axis=1)
        return Tally(jnp.broadcast_to(self.edges[::-1], positives.shape), positives, negatives)

    def snap(self, thresholds: jax.Array) -> jax.Array:
        """The nearest edge. For one of the grid's own thresholds, that is the next float up."""
        edges = jnp.asarray(self.edges)
        after = jnp.searchsorted(ordinal(edges), ordinal(thresholds)).clip(1, len(edges) - 1)
        below, above = edges[after - 1], edges[after]
        # TensorFlow's last threshold lies just past 1.
        reach = jnp.minimum(above, 1) if self.even else above
        nearer_above = (thresholds >= reach) | (reach - thresholds < thresholds - below)
        return jnp.where(nearer_above, above, below)


def _even_bin(scores: jax.Array, count: int) -> jax.Array:
    """How many of the thresholds `float32(i / count)`, from i = 1, lie below a score in [0, 1].

    `i / count` rounds to less than the score just when it is less than the midpoint between the
    score and the float before it. So the answer is `floor(count * midpoint)`, which integers give
    exactly on every platform, with no look-up.
    """
    before = (jnp.maximum(ordinal(scores), 1) - 1).astype(jnp.uint32)
    midpoint = ((before & 0x7FFFFF) << 1) | 0x1000001  # In units of 2 ** (exponent - 151).
    product = (midpoint >> 12) * count + (((midpoint & 0xFFF) * count) >> 12)
    return product >> jnp.minimum(151 - 12 - (before >> 23), 31)
