"""The kind of state that counts rows on a grid."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxauc._src.grids.grid import Grid
from jaxauc._src.inputs.batch import Batch
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state.layout import Layout, SideSum
from jaxauc._src.state.spec import Sums
from jaxauc._src.tally import Split, Tally


@dataclasses.dataclass(frozen=True)
class AucSpec:
    grid: Grid
    task: Task

    @property
    def setting(self) -> str:
        return self.grid.setting

    @property
    def layout(self) -> Layout:
        return Layout(self.task.size, self.grid.table_sizes)

    @property
    def needs_unit_interval(self) -> bool:
        return self.grid.needs_unit_interval

    def bins(self, batch: Batch) -> tuple[jax.Array, ...]:
        return self.grid.bins(jnp.asarray(batch.scores))

    def side_sums(self, batch: Batch) -> dict[SideSum, jax.Array]:
        return {}

    def read(self, store: Limbs) -> "Counts":
        return Counts(self, store)


@dataclasses.dataclass(frozen=True)
class Counts(Sums):
    """An AUC state, as a `Source` for readers."""

    spec: AucSpec
    binned: ClassVar[bool] = True

    def tally(self, split: Split, *, pooled: bool = False) -> Tally:
        slots = self.slots.sum(0, keepdims=True) if pooled else self.slots
        return self.spec.grid.tally(self.spec.layout.tables(slots), split)

    def snap(self, thresholds: Array) -> jax.Array:
        return self.spec.grid.snap(jnp.asarray(thresholds))
