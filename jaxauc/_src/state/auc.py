"""The kind of state that counts rows on a grid."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxauc._src.grids.default import DefaultGrid
from jaxauc._src.grids.estimate import Estimate, estimate
from jaxauc._src.grids.grid import Grid
from jaxauc._src.grids.survey import Survey, survey
from jaxauc._src.inputs.batch import Batch
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array, ratio
from jaxauc._src.numerics.dispatch import compiled
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state.layout import SQUARES, WEIGHTS, Layout, SideSum
from jaxauc._src.state.spec import AddUp, Sums
from jaxauc._src.tally import Split, Tally

# The range of weights whose squares a float32 sums well.
_LIGHTEST, _HEAVIEST = 2.0**-55, 2.0**50
_MOST_ROWS = 2.0**48


@dataclasses.dataclass(frozen=True)
class AucSpec:
    grid: Grid
    task: Task

    @property
    def setting(self) -> str:
        return self.grid.setting

    @property
    def layout(self) -> Layout:
        return Layout(self.task, self.grid.table_sizes)

    @property
    def needs_unit_interval(self) -> bool:
        return self.grid.needs_unit_interval

    def bins(self, batch: Batch) -> tuple[jax.Array, ...]:
        return self.grid.bins(jnp.asarray(batch.scores))

    def side_sums(self, batch: Batch, add_up: AddUp) -> dict[SideSum, jax.Array]:
        if batch.weights is None:
            return {}
        weights = jnp.where(batch.weights == 1, 0, batch.valid_weights()).clip(max=_HEAVIEST)
        is_positive = jnp.arange(2).reshape(2, *(1,) * weights.ndim) == 1
        by_class = jnp.where(batch.positive[None] == is_positive, weights[None], 0)
        sums = (x for values in (by_class, by_class**2) for x in jax.vmap(add_up)(values))
        return dict(zip(WEIGHTS + SQUARES, sums, strict=True))

    def read(self, store: Limbs) -> "Counts":
        return Counts(self, store)


@dataclasses.dataclass(frozen=True)
class Counts(Sums):
    """An AUC state, as a `Source` for readers."""

    spec: AucSpec
    binned: ClassVar[bool] = True

    def tally(self, split: Split = Split.CERTAIN, *, pooled: bool = False) -> Tally:
        return self.spec.grid.tally(self.spec.layout.tables(self._slots(pooled)), split)

    def estimate(self, *, pooled: bool) -> Estimate | None:
        """The estimate, if the grid makes one. Outside jit, this runs only compiled steps."""
        if not isinstance(self.spec.grid, DefaultGrid):
            return None
        return estimate(_survey(self.store, spec=self.spec, pooled=pooled))

    def estimated_tally(self, estimate: Estimate, *, pooled: bool) -> Tally:
        return estimate.tally(*self._coarse_and_fine(pooled))

    def _slots(self, pooled: bool) -> jax.Array:
        return self.task.by_slice(self.slots).sum(1) if pooled else self.slots

    def _coarse_and_fine(self, pooled: bool) -> tuple[jax.Array, jax.Array]:
        assert isinstance(self.spec.grid, DefaultGrid)
        return self.spec.grid.shaped(self.spec.layout.tables(self._slots(pooled)))

    def row_weights(self) -> tuple[Array, Array]:
        weight = self._row_weight(self.slots)
        return weight[:, 1:], weight[:, :1]

    def before_scaling(self) -> Limbs:
        """Rows of weight 1 are about to have another, so their weights must be recorded."""
        front, back = self.store
        return self.spec.layout.with_every_weight_recorded(
            front, self._unrecorded(self.slots)
        ), back

    def _unrecorded(self, slots: jax.Array) -> jax.Array:
        """The mass of the rows of weight 1, as `(labels, 2)`."""
        mass = self.spec.layout.tables(slots)[0].sum(-1)
        rest = mass - self._by_class(slots, WEIGHTS)
        # Any less is the rounding of the two sums, which would swamp the squares of small weights.
        return jnp.where(rest > 1e-4 * mass, rest, 0)

    def _row_weight(self, slots: jax.Array) -> jax.Array:
        ones = self._unrecorded(slots)
        weight = ratio(self._by_class(slots, SQUARES) + ones, self._by_class(slots, WEIGHTS) + ones)
        capped = (self._by_class(slots, SQUARES) >= _HEAVIEST**2) | (
            self._by_class(slots, WEIGHTS) + ones > _MOST_ROWS * weight
        )
        return jnp.where((weight > _LIGHTEST) & ~capped, weight, 0)

    def _by_class(self, slots: jax.Array, sums: tuple[SideSum, SideSum]) -> jax.Array:
        return jnp.stack([self.spec.layout.side_sum(slots, which) for which in sums], 1)

    def snap(self, thresholds: Array) -> jax.Array:
        return self.spec.grid.snap(jnp.asarray(thresholds))


@compiled
def _survey(store: Limbs, *, spec: AucSpec, pooled: bool) -> Survey:
    counts, grid = Counts(spec, store), spec.grid
    assert isinstance(grid, DefaultGrid)
    row_weight = counts._row_weight(counts._slots(pooled))
    return survey(grid, grid.estimated_bins, *counts._coarse_and_fine(pooled), row_weight)
