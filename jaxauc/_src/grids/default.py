"""The default grid: two histograms of a score's key, and the tally that they give together.

The coarse table counts the key's bin, and covers every float. The fine table counts the key modulo
`residues` bins. Where scores crowd into few bins, each has a row of the fine table to itself, and
that row divides it into parts.
"""

import dataclasses
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxauc._src.grids import splits
from jaxauc._src.grids.key import HIGH, LOW, Key
from jaxauc._src.numerics.backends import Array, ordinal, ratio
from jaxauc._src.numerics.scans import first_true, sum_before
from jaxauc._src.tally import Split, Tally


@dataclasses.dataclass(frozen=True)
class DefaultGrid:
    """A key, and the number of rows in the fine table.

    That number is odd, so that scores an octave apart, such as 0.2 and 0.4, do not share a row.
    """

    resolution: str
    key: Key
    residues: int
    needs_unit_interval: ClassVar[bool] = False

    def __post_init__(self) -> None:
        coarse = np.arange(self.key.bins, dtype=np.uint32)
        chex.assert_equal(int((self._cycle(coarse) != coarse // self.residues).sum()), 0)

    @property
    def setting(self) -> str:
        return f"grid={self.resolution}"

    @property
    def parts(self) -> int:
        return 1 << self.key.part_bits

    @property
    def table_sizes(self) -> tuple[int, ...]:
        return -(-self.key.bins // self.residues) * self.residues, self.residues * self.parts

    def bins(self, scores: jax.Array) -> tuple[jax.Array, ...]:
        keys = self.key(scores)
        coarse = keys >> self.key.part_bits
        return coarse, keys - self._cycle(coarse) * (self.residues * self.parts)

    def _cycle(self, coarse: Array) -> Array:
        """`coarse // residues` by a multiplication, which is exact for the bins that there are."""
        return (coarse * -(-(2**22) // self.residues)) >> 22

    def snap(self, thresholds: jax.Array) -> jax.Array:
        """A threshold stays in its bin, so that rows tied with it are counted as positive."""
        return thresholds

    def tally(self, tables: list[jax.Array], split: Split) -> Tally:
        """Every coarse bin, with the parts of each residue's heaviest bin set in above that bin."""
        labels = len(tables[0])
        coarse = tables[0].reshape(labels, 2, -1, self.residues)
        row = tables[1].reshape(labels, 2, self.residues, self.parts)

        share = ratio(coarse, coarse.sum((2, 3), keepdims=True))
        share = share[:, :1] + share[:, 1:]
        cycle = jnp.expand_dims(first_true(share == share.max(2, keepdims=True), axis=2), 2)
        heaviest = jnp.arange(coarse.shape[2], dtype=jnp.int32).reshape(1, 1, -1, 1) == cycle
        own = jnp.take_along_axis(coarse, cycle, 2, mode="clip").reshape(labels, 2, -1, 1)
        others = jnp.where(heaviest, 0, coarse)
        other_mass = others.sum(2)[..., None]
        alone = (other_mass == 0).all(1, keepdims=True)

        if split is Split.CERTAIN:
            parts = jnp.where(alone, row, 0)
            others = jnp.where(alone.swapaxes(2, 3), others, coarse)
        elif split is Split.ESTIMATED:
            # The second heaviest bin may be a cluster too, so it is not taken to be spread evenly.
            background = other_mass - others.max(2)[..., None]
            parts = jnp.where(alone, row, splits.estimate(row, own, background))
        else:
            parts = jnp.where(alone, row, splits.extreme(row, own, best=split is Split.BEST))

        order = self._order(heaviest[:, 0], cycle[:, 0, 0])
        negatives, positives = (_arrange(order, others[:, c], parts[:, c]) for c in range(2))
        divided = alone[:, 0] | (split is not Split.CERTAIN)
        thresholds = self.key.lowest_score(_arrange(order, *self._keys(cycle[:, 0, 0], divided)))
        return Tally(
            _without_idle_subnormals(thresholds, positives + negatives), positives, negatives
        )

    def _order(self, heaviest: jax.Array, cycle: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Where in the tally each coarse bin goes, and where the top part of each divided bin."""
        flags = heaviest.reshape(len(heaviest), -1).astype(jnp.float32)
        bins = jnp.arange(flags.shape[1], dtype=jnp.int32)[None]
        from_bottom = bins + self.parts * jnp.asarray(sum_before(flags)).astype(jnp.int32)
        places = sum(self.table_sizes) - 1 - from_bottom
        return places, jnp.take_along_axis(places, self._bin(cycle), 1, mode="clip") - self.parts

    def _bin(self, cycle: jax.Array) -> jax.Array:
        return cycle * self.residues + jnp.arange(self.residues, dtype=jnp.int32)[None]

    def _keys(self, cycle: jax.Array, divided: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The lowest key of each coarse bin and part. The parts of a whole bin repeat its key."""
        coarse = jnp.arange(self.table_sizes[0], dtype=jnp.int32) * self.parts
        part = jnp.where(divided, jnp.arange(self.parts, dtype=jnp.int32)[None, None], 0)
        return jnp.tile(coarse, (len(cycle), 1)), self._bin(cycle)[..., None] * self.parts + part


@jax.vmap
def _arrange(order: tuple[jax.Array, jax.Array], coarse: jax.Array, parts: jax.Array) -> jax.Array:
    """Interleaves values for the coarse bins and for the parts, from the top score down."""
    places, starts = order
    line = jnp.zeros(coarse.size + parts.size, coarse.dtype)
    line = line.at[places].set(coarse.ravel(), unique_indices=True, wrap_negative_indices=False)
    windows = jax.lax.ScatterDimensionNumbers((1,), (), (0,))
    return jax.lax.scatter(line, starts[:, None], parts[:, ::-1], windows, unique_indices=True)


def _without_idle_subnormals(thresholds: jax.Array, mass: jax.Array) -> jax.Array:
    """Raises positive subnormal thresholds to the first normal float, if no row lies among them.

    On XLA's CPU backend, a score of 0 would pass `score >= threshold` for them.
    """
    number = ordinal(thresholds)
    subnormal = (number > 0) & (number < 2**23)
    idle = ~(subnormal & (mass > 0)).any(-1, keepdims=True)
    return jnp.where(subnormal & idle, np.finfo(np.float32).tiny, thresholds)


RESOLUTIONS = {"high": DefaultGrid("high", HIGH, 59), "low": DefaultGrid("low", LOW, 13)}
