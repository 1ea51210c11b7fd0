"""The kind of state that counts rows on a grid, for the AUC and the other readers."""

import dataclasses
import functools
from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxauc._src.grids.grid import Grid
from jaxauc._src.inputs.batch import Batch
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array, namespace, ratio
from jaxauc._src.numerics.entries import Entries
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state.addend import Addend, amounts_of, sum_by_label, total_by_label
from jaxauc._src.state.layout import SQUARES, TOTAL, WEIGHTS, Layout, SideSum
from jaxauc._src.state.spec import Sums
from jaxauc._src.tally import Split, Tally

# The range of weights whose squares a float32 sums well.
_LIGHTEST, _HEAVIEST = 2.0**-55, 2.0**50
_MOST_ROWS = 2.0**48
# Two float32 sums of the same weights, taken in different orders, agree to within this share.
_ROUNDING = 1e-4


@dataclasses.dataclass(frozen=True)
class AucSpec:
    """The settings of an AUC state."""

    grid: Grid
    task: Task

    @property
    def setting(self) -> str:
        return self.grid.setting

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout(self.task, self.grid.table_sizes)

    @property
    def needs_unit_interval(self) -> bool:
        return self.grid.needs_unit_interval

    def addend(self, batch: Batch) -> Addend:
        """What a batch adds to the tables and totals, and to each class's Σw and Σw²."""
        layout, amounts = self.layout, amounts_of(batch)
        places = layout.places(self.grid.bins(jnp.asarray(batch.scores)), batch)
        sums = dict.fromkeys(TOTAL, total_by_label(layout, batch, amounts))
        if batch.weights is not None:
            # Skip rows of weight 1. Invalid rows add exactly 1, so they are skipped as well.
            weights = jnp.where(amounts == 1, 0, amounts).clip(max=_HEAVIEST)
            for side, in_class in enumerate([~batch.positive, batch.positive]):
                of_class = jnp.where(in_class, weights, 0)
                sums[WEIGHTS[side]] = sum_by_label(layout, batch, of_class)
                sums[SQUARES[side]] = sum_by_label(layout, batch, of_class**2)
        return Addend(layout, Entries(places, amounts), sums)

    def read(self, store: Limbs) -> "Counts":
        return Counts(self, store)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Counts(Sums):
    """An AUC state, as a `Source` for readers."""

    spec: AucSpec = dataclasses.field(metadata={"static": True})
    binned: ClassVar[bool] = True

    def tally(self, split: Split) -> Tally:
        grid = self.spec.grid
        return grid.tally(
            [self.table(i).swapaxes(0, 1) for i in range(len(grid.table_sizes))], split
        )

    def pooled(self) -> "Counts":
        return jax.tree.map(lambda limb: self.task.by_slice(limb).sum(1), self)

    def row_weights(self) -> tuple[Array, Array]:
        ones, squares = self.unrecorded(), self._by_class(SQUARES)
        mass = self._by_class(WEIGHTS) + ones
        weight = ratio(squares + ones, mass)
        capped = (squares >= _HEAVIEST**2) | (mass > _MOST_ROWS * weight)
        weight = namespace(mass).where((weight > _LIGHTEST) & ~capped, weight, 0)
        return weight[:, 1:], weight[:, :1]

    def weights_vary(self) -> tuple[Array, Array]:
        """Rows of one weight would give each bin a whole number of rows, but for rounding."""

        def varies(mass: Array, row_weight: Array) -> Array:
            rows = ratio(mass, row_weight)
            return (namespace(rows).abs(rows - rows.round()) > _ROUNDING * rows).any(
                -1, keepdims=True
            )

        (positive, negative), bins = self.row_weights(), self.table(0)
        return varies(bins[:, 1], positive), varies(bins[:, 0], negative)

    def are_whole(self) -> Array:
        bins = self.table(0)
        return (bins == bins.round()).all((1, 2))[:, None]

    def snap(self, thresholds: Array) -> Array:
        return self.spec.grid.snap(thresholds)

    def unrecorded(self) -> Array:
        """The mass of each class that is in rows of weight 1, as `(labels, 2)`."""
        mass = self.table(0).sum(-1)
        rest = mass - self._by_class(WEIGHTS)
        # Any less is the rounding of the two sums, which would swamp the squares of small weights.
        return namespace(mass).where(rest > _ROUNDING * mass, rest, 0)

    def _by_class(self, sums: tuple[SideSum, SideSum]) -> Array:
        return namespace(self.store[0]).stack([self.side_sum(which) for which in sums], 1)
