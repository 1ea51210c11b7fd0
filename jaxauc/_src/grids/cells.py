"""Lays the default grid's counts in a line of cells, in which a few bins give way to their parts.

Throughout, `coarse` is `(labels, 2, bins)` and `fine` is `(labels, 2, residues, parts)`. The second
axis is the class, negatives first, and the last ascends.
"""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.grids.geometry import Geometry
from jaxauc._src.numerics.backends import Array, from_ordinal, ordinal
from jaxauc._src.numerics.dispatch import if_needed
from jaxauc._src.numerics.kernels import own_kernel
from jaxauc._src.numerics.scans import running_max, sum_before


def both_classes(mass: jax.Array) -> jax.Array:
    return mass[:, 0] + mass[:, 1]


def by_class(of_negatives: jax.Array, of_positives: jax.Array) -> jax.Array:
    """From a value of each class for each label, `(labels, 2)`. Unlike a stack, it is no kernel."""
    return jnp.where(np.array([[False, True]]), of_positives[:, None], of_negatives[:, None])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Cells:
    """Which bins are divided.

    Attributes:
      geometry: That of the grid.
      divided: Distinct bins in descending order, as `(labels, slots)`, and -1 in the unused slots.
    """

    geometry: Geometry = dataclasses.field(metadata={"static": True})
    divided: jax.Array

    @classmethod
    def of(cls, geometry: Geometry, candidates: jax.Array, wanted: jax.Array) -> "Cells":
        chex.assert_equal_shape([candidates, wanted])
        return cls(geometry, -jnp.sort(-jnp.where(wanted, candidates, -1), axis=1))

    @property
    def used(self) -> jax.Array:
        return self.divided >= 0

    def of_bins(self, values: jax.Array) -> jax.Array:
        """From `(labels, n, bins)`, the values of the divided bins, or 0 if unused."""
        return self.around_bins(values, (0,))[..., 0]

    def around_bins(self, values: jax.Array, offsets: tuple[int, ...]) -> jax.Array:
        """The same for bins at some offsets from those, along a new last axis."""
        bins = self.divided[..., None] + np.array([[offsets]], np.int32)
        found = jax.vmap(lambda x, i: x.at[:, i].get(mode="clip", wrap_negative_indices=False))(
            values, bins
        )
        return jnp.where(self.used[:, None, :, None], found, 0)

    def of_rows(self, values: jax.Array) -> jax.Array:
        """From `(labels, n, residues, ...)`, the values of the divided bins' rows, or 0."""
        found = jax.vmap(lambda x, rows: x[:, rows])(values, self.divided % self.geometry.residues)
        return jnp.where(jnp.expand_dims(self.used, (1, *range(3, found.ndim))), found, 0)

    def pool(self, of_bins: jax.Array, of_parts: jax.Array, end: float = 0) -> jax.Array:
        """Values for all the bins, and then for each slot's parts, along one last axis.

        Each run has a neighbour at either end: `end` for the bins, and given with the parts. With
        no slots, there are only the bins.
        """
        if not self.divided.size:
            return of_bins
        chex.assert_axis_dimension(of_parts, -1, self.geometry.num_parts + 2)
        return jnp.concatenate([with_ends(of_bins, end), lax.collapse(of_parts, -2)], -1)

    @property
    def part_numbers(self) -> np.ndarray:
        """For each entry of a pool, which part it is. It is under -1 among the bins."""
        parts = np.tile(np.arange(-1, self.geometry.num_parts + 1), self.divided.shape[1])
        return np.r_[np.full(self.geometry.num_bins + 2 * bool(parts.size), -2), parts].astype(
            np.int32
        )

    def line(self, pool: jax.Array, *, is_cheap: bool = False) -> jax.Array:
        """A pool's value for each cell, from the top score down. Unused slots pad the end.

        Unless it `is_cheap`, the pool is worked out first: a CPU would do so one cell at a time.
        """
        if not is_cheap:
            pool = own_kernel(pool)
        if not self.divided.size:
            return pool[:, ::-1]
        return jnp.take_along_axis(pool, self._places, 1, mode="clip", wrap_negative_indices=False)

    @functools.cached_property
    def _places(self) -> jax.Array:
        """Where each cell is in a pool.

        That falls by 1 from cell to cell, but for a jump into a bin's parts and a jump back.
        """
        num_bins, num_parts = self.geometry.num_bins, self.geometry.num_parts
        slot = jnp.arange(self.divided.shape[1], dtype=jnp.int32)[None]
        length = num_bins + slot.size * num_parts
        start = jnp.where(self.used, num_bins - 1 - self.divided + slot * (num_parts - 1), length)
        jump = num_bins + (slot + 1) * (num_parts + 2) - (self.divided + 1)
        at = jnp.concatenate([start, start + num_parts], 1)
        by = jnp.concatenate([jump, num_parts - 1 - jump], 1).astype(jnp.float32)
        zeros = jnp.zeros(length, jnp.float32)
        jumps = jax.vmap(lambda at, by: zeros.at[at].add(by, mode="drop"))(at, by)
        offsets = (sum_before(jumps) + jumps).astype(jnp.int32)
        return num_bins - jnp.arange(length, dtype=jnp.int32)[None] + offsets

    @functools.cached_property
    def edges_of_parts(self) -> jax.Array:
        """The lowest score of each part of the divided bins, and then of the next bin."""
        num_parts = self.geometry.num_parts
        part = jnp.arange(num_parts + 1, dtype=jnp.int32)[None, None]
        keys = self.divided[..., None] * num_parts + part
        search = functools.partial(self.geometry.key.lowest_score, keys)
        # That is what the search gives for an unused slot.
        return jnp.asarray(
            if_needed(self.used, search, lambda: jnp.full(keys.shape, -np.inf, "float32"))
        )

    def thresholds(self, mass: jax.Array) -> jax.Array:
        """For each cell, a threshold that its rows reach and those of later cells do not."""
        geometry = self.geometry
        of_parts = self.edges_of_parts[..., :-1]
        of_bins = jnp.broadcast_to(geometry.edges, (len(mass), geometry.num_bins))
        edges = ordinal(self.line(self.pool(of_bins, with_ends(of_parts), -np.inf)))
        return from_ordinal(_without_idle_subnormals(_with_room_to_round(edges, mass), mass))


def with_ends(values: Array, end: float = 0, *, width: int = 1) -> jax.Array:
    """Pads the last axis at either end."""
    return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(width, width)], constant_values=end)


def _with_room_to_round(edges: jax.Array, mass: jax.Array) -> jax.Array:
    """Lowers an edge by one float, if no row lies there: a float64 score may have rounded up to it.

    Round numbers stay, as a score that equals one is seldom the result of rounding.
    """
    lowest = np.iinfo(np.int32).min
    # The upper edge of the next cell that has rows.
    tops = jnp.where(mass[:, 1:] > 0, edges[:, :-1], lowest)
    tops = jnp.pad(tops, [(0, 0), (0, 1)], constant_values=lowest)
    gap = running_max(tops[:, ::-1])[:, ::-1] < edges
    return edges - (gap & (edges & 0xFFF != 0)).astype(jnp.int32)


def _without_idle_subnormals(edges: jax.Array, mass: jax.Array) -> jax.Array:
    """Raises positive subnormal edges to the first normal float, if no row lies among them.

    On XLA's CPU backend, a score of 0 would pass `score >= threshold` for them.
    """
    subnormal = (edges > 0) & (edges < 2**23)
    idle = ~(subnormal & (mass > 0)).any(-1, keepdims=True)
    return jnp.where(subnormal & idle, 2**23, edges)
