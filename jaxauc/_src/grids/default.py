"""The default grid, and the tallies that its counts give with no estimate.

Where scores crowd into few bins, each has a row of the fine table to itself, and that row divides
it for certain. The shapes are those of `cells`.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxauc._src.grids import key
from jaxauc._src.grids.cells import Cells, with_ends
from jaxauc._src.grids.geometry import Geometry
from jaxauc._src.numerics.backends import ratio
from jaxauc._src.numerics.scans import first_true, sum_after, sum_before
from jaxauc._src.tally import Split, Tally


@dataclasses.dataclass(frozen=True)
class DefaultGrid(Geometry):
    """A geometry under its name."""

    resolution: str
    needs_unit_interval: ClassVar[bool] = False

    @property
    def setting(self) -> str:
        return f"grid={self.resolution}"

    def snap(self, thresholds: jax.Array) -> jax.Array:
        """A threshold stays in its bin, so that rows tied with it are counted as positive."""
        return thresholds

    def shaped(self, tables: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
        """The coarse table, and the fine one by row."""
        return tables[0], tables[1].reshape(-1, 2, self.residues, self.num_parts)

    def tally(self, tables: list[jax.Array], split: Split) -> Tally:
        coarse, fine = self.shaped(tables)
        share = ratio(coarse, coarse.sum(2, keepdims=True)).sum(1)
        share = share.reshape(len(coarse), -1, self.residues)
        cycle = first_true(share == share.max(1, keepdims=True), axis=1)
        heaviest = cycle * self.residues + jnp.arange(self.residues, dtype=jnp.int32)[None]
        occupied = (coarse > 0).any(1).reshape(share.shape).sum(1)
        cells = Cells.of(
            self, jnp.asarray(heaviest), occupied == 1 if split is Split.CERTAIN else occupied > 0
        )
        parts = cells.of_rows(fine)
        if split is not Split.CERTAIN:
            alone = cells.of_rows(occupied[:, None])[..., None] == 1
            own = cells.of_bins(coarse)[..., None]
            parts = jnp.where(alone, parts, _extreme(parts, own, best=split is Split.BEST))
        negatives, positives = map(
            cells.line, jnp.unstack(cells.pool(coarse, with_ends(parts)), axis=1)
        )
        return Tally(cells.thresholds(positives + negatives), positives, negatives)


def _extreme(row: jax.Array, own: jax.Array, *, best: bool) -> jax.Array:
    """Packs one class of a bin into the highest parts that can hold it, and the other lowest."""
    packed_low = (jnp.arange(2) == (0 if best else 1)).reshape(1, 2, 1, 1)
    taken = jnp.where(packed_low, sum_before(row), sum_after(row))
    return jnp.clip(own - taken, 0, row)


RESOLUTIONS = {
    "high": DefaultGrid(key.HIGH, residues=59, resolution="high", estimated_bins=64),
    "medium": DefaultGrid(key.MEDIUM, residues=31, resolution="medium", estimated_bins=32),
    "low": DefaultGrid(key.LOW, residues=13, resolution="low", estimated_bins=16),
}
