"""The kind of state that counts rows on a grid."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxauc._src.grids.cells import by_class
from jaxauc._src.grids.default import DefaultGrid
from jaxauc._src.grids.glance import Glance, glance
from jaxauc._src.grids.grid import Grid
from jaxauc._src.grids.survey import Survey, survey
from jaxauc._src.inputs.batch import Batch
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array, ratio
from jaxauc._src.numerics.dispatch import compiled
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state.layout import SQUARES, WEIGHTS, Layout, SideSum
from jaxauc._src.state.spec import Sums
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

    def side_terms(self, batch: Batch, amounts: jax.Array) -> dict[SideSum, jax.Array]:
        if batch.weights is None:
            return {}
        # That leaves out the invalid rows too.
        weights = jnp.where(amounts == 1, 0, amounts).clip(max=_HEAVIEST)
        terms = [jnp.where(in_class, weights, 0) for in_class in (~batch.positive, batch.positive)]
        return dict(zip(WEIGHTS + SQUARES, terms + [x**2 for x in terms], strict=True))

    def read(self, store: Limbs) -> "Counts":
        return Counts(self, store)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Counts(Sums):
    """An AUC state, as a `Source` for readers."""

    spec: AucSpec = dataclasses.field(metadata={"static": True})
    binned: ClassVar[bool] = True

    def tally(self, split: Split = Split.CERTAIN) -> Tally:
        return self.spec.grid.tally(self.spec.layout.tables(self.slots), split)

    def pooled(self) -> "Counts":
        return jax.tree.map(lambda limb: self.task.by_slice(limb).sum(1), self)

    @property
    def has_estimate(self) -> bool:
        return isinstance(self.spec.grid, DefaultGrid)

    @property
    def default_grid(self) -> DefaultGrid:
        assert isinstance(self.spec.grid, DefaultGrid)
        return self.spec.grid

    @compiled
    def glance(self) -> Glance:
        return glance(self.default_grid, self._tables()[0], self._certain_row_weight)

    @compiled
    def survey(self, glance: Glance) -> Survey:
        recorded = self._row_weight(glance.masses.total)
        return survey(self.default_grid, glance, self._tables()[1], recorded)

    def _tables(self) -> tuple[jax.Array, jax.Array]:
        """Those of the default grid. Each is added up apart, so that one can be read alone."""
        tables = jax.tree.map(jnp.add, *map(self.spec.layout.tables, self.store))
        return self.default_grid.shaped(tables)

    def row_weights(self) -> tuple[Array, Array]:
        weight = self._row_weight(self._mass())
        return weight[:, 1:], weight[:, :1]

    def before_scaling(self) -> Limbs:
        """Rows of weight 1 are about to have another, so their weights must be recorded."""
        (front, back), layout = self.store, self.spec.layout
        return layout.with_every_weight_recorded(front, self._unrecorded(self._mass())), back

    def _mass(self) -> jax.Array:
        """That of each class, as `(labels, 2)`."""
        return self.spec.layout.tables(self.slots)[0].sum(-1)

    def _unrecorded(self, mass: jax.Array) -> jax.Array:
        """How much of that is in rows of weight 1."""
        rest = mass - self._by_class(WEIGHTS)
        # Any less is the rounding of the two sums, which would swamp the squares of small weights.
        return jnp.where(rest > 1e-4 * mass, rest, 0)

    def _row_weight(self, mass: jax.Array) -> jax.Array:
        ones, squares = self._unrecorded(mass), self._by_class(SQUARES)
        mass = self._by_class(WEIGHTS) + ones
        weight = ratio(squares + ones, mass)
        capped = (squares >= _HEAVIEST**2) | (mass > _MOST_ROWS * weight)
        return jnp.where((weight > _LIGHTEST) & ~capped, weight, 0)

    def _certain_row_weight(self, mass: jax.Array) -> jax.Array:
        """Rows of weight 1 leave no record, but neither did any in the first release."""
        return jnp.where(self._unrecorded(mass) > 0, 0, self._row_weight(mass))

    def _by_class(self, sums: tuple[SideSum, SideSum]) -> jax.Array:
        side_sum, (front, back) = self.spec.layout.side_sum, self.store
        return by_class(*(side_sum(front, which) + side_sum(back, which) for which in sums))

    def snap(self, thresholds: Array) -> jax.Array:
        return self.spec.grid.snap(jnp.asarray(thresholds))
