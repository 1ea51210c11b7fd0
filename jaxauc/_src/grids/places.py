"""Where the scores of a cell lie within it, by what its row of the fine table shows.

The shapes are those of `cells`, and `parts` is the mass in each part of the divided bins.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxauc._src.grids import ties
from jaxauc._src.grids.cells import Cells, both_classes, with_ends
from jaxauc._src.numerics.backends import Array, from_ordinal, matmul, ordinal, ratio


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Places:
    cells: Cells
    coarse: jax.Array
    fine: jax.Array
    evidence: ties.Evidence
    parts: jax.Array

    @property
    def most_bins(self) -> int:
        geometry = self.cells.geometry
        return geometry.num_bins + geometry.estimated_bins * geometry.num_parts

    def tie_reaches(self, scores: Array, strictly: Array | bool = False) -> jax.Array:
        """If the cell of each score were one tie, whether that tie would be at least as high.

        In a whole bin, the tie is in the part that fits it best. A key cannot be seen into, so a
        tie in a score's key is taken to equal it. But bfloat16 scores are at that type's values.
        """
        geometry, fine, is_bfloat16 = self.cells.geometry, self.fine, self.evidence.bfloat16
        further = jnp.broadcast_to(jnp.asarray(strictly, jnp.int32), scores.shape)
        bins, slots = (x.astype(jnp.int32) for x in geometry.bins(scores))
        residue, part = jnp.divmod(slots, geometry.num_parts)
        own = self.coarse[:, :, bins, None]
        cost = ties.misfit(fine[:, :, residue], own)
        is_high = jnp.arange(geometry.num_parts, dtype=jnp.int32)[None] >= (part + further)[:, None]
        reached = ((cost <= cost.min(-1, keepdims=True) + 1e-4) & is_high[None]).any(-1)

        def could_be_at(number: jax.Array) -> tuple[jax.Array, jax.Array]:
            """Whether the whole bin could be at this ordinal, and whether that is in the key."""
            its_bins, its_slots = (x.astype(jnp.int32) for x in geometry.bins(from_ordinal(number)))
            there = fine.reshape(len(fine), 2, -1, 1)[:, :, its_slots]
            holds = ties.misfit(there, own)[..., 0] < np.inf
            return holds & (its_bins == bins)[None], ((its_bins == bins) & (its_slots == slots))[
                None
            ]

        at_or_above = (ordinal(scores) + further + 0xFFFF) & ~0xFFFF
        above, key_above = could_be_at(at_or_above)
        below, key_below = could_be_at(at_or_above - 0x10000)
        in_a_part = (self.cells.divided[:, None] == bins[None, :, None]).any(-1)
        return jnp.where(
            in_a_part,
            jnp.where(is_bfloat16 & (key_above | key_below), key_above, (further == 0)[None]),
            jnp.where(is_bfloat16 & (above != below), above, reached),
        )

    def mean_scores(self) -> jax.Array:
        """Each cell's. The whole bins of a row lie, on average, where the rest of the row does."""
        cells, geometry = self.cells, self.cells.geometry
        middles = (np.arange(geometry.num_parts, dtype=np.float32) + 0.5) / geometry.num_parts
        row = both_classes(self.fine)
        rest = jax.vmap(lambda row, i, parts: row.at[i].subtract(parts))(
            row, cells.divided % geometry.residues, both_classes(self.parts)
        ).clip(0)
        shares = ratio(rest, rest.sum(-1, keepdims=True))
        in_bins = jnp.tile(matmul(shares, middles), geometry.num_bins // geometry.residues)
        of_type = self.evidence.bfloat16 & ~self.evidence.one_part
        in_bins = jnp.where(of_type, geometry.bfloat16_offsets[None], in_bins.clip(max=middles[-1]))

        floats = (geometry.floats_in_bins[None] * in_bins).astype(jnp.int32)
        of_bins = from_ordinal(ordinal(geometry.edges)[None] + floats)
        edges = ordinal(cells.edges_of_parts)
        of_parts = from_ordinal(edges[..., :-1] + jnp.diff(edges) // 2)
        return cells.line(cells.pool(of_bins, with_ends(of_parts)))

    def share_reaching(self, scores: Array, low: Array, high: Array) -> jax.Array:
        """The share of rows that are at least as high, if they are spread from `low` to `high`."""
        scores, low, high = (
            # Rounded up to values that the scores can have.
            jnp.where(self.evidence.bfloat16, (x + 0xFFFF) & ~0xFFFF, x)
            for x in map(ordinal, (scores, low, high))
        )
        return jnp.clip(ratio(*((high - x).astype(jnp.float32) for x in (scores, low))), 0, 1)
