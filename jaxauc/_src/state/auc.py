"""The kind of state that counts rows on a grid, for the AUC and the other readers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxauc._src.grids.division import DividedGrid
from jaxauc._src.grids.grid import Grid
from jaxauc._src.inputs.batch import Batch
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array, namespace, ratio
from jaxauc._src.numerics.dispatch import is_on_host
from jaxauc._src.numerics.entries import Entries
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.numerics.loops import if_needed
from jaxauc._src.state.addend import Addend, amounts_of, sum_by_label, total_by_label
from jaxauc._src.state.layout import SQUARES, TOTAL, WEIGHTS, Layout, SideSum
from jaxauc._src.state.spec import Sums
from jaxauc._src.tally import Split, Tally

# The range of weights whose squares a float32 sums well.
_LIGHTEST, _HEAVIEST = 2.0**-55, 2.0**50
_MOST_ROWS = 2.0**48
# Two float32 sums of the same weights, taken in different orders, agree to within this share.
_ROUNDING = 1e-4
# A bin's mass over the mean weight has been through a few dozen float32 roundings at most.
_WHOLE_WITHIN = 2.0**-18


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
    rounds_scores: ClassVar[bool] = True

    def tables(self) -> list[Array]:
        """Each table of the grid, as `(2, labels, slots)` with the negatives first."""
        return [self.table(i).swapaxes(0, 1) for i in range(len(self.spec.grid.table_sizes))]

    def tally(self, split: Split) -> Tally:
        return self.spec.grid.tally(self.tables(), split)

    def read[Result](self, split: Split, reader: Callable[[Tally], Result]) -> Result:
        grid = self.spec.grid
        if not isinstance(grid, DividedGrid):
            return reader(self.tally(split))

        def read(divide: bool) -> Result:
            tally = grid.tally(self.tables(), split, divide=divide)
            # With no estimate, a user's threshold moves to the edge of a cell, even an empty one.
            can_shrink = is_on_host(self.store) and split is not Split.CERTAIN
            return reader(tally.without_empty_cells() if can_shrink else tally)

        is_needed = grid.needs_division(self.table(0).swapaxes(0, 1))
        return if_needed(is_needed, lambda: read(divide=True), lambda: read(divide=False))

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
        """Whether the positives, and the negatives, have rows of different weights.

        A class does if it has both rows of weight 1 and others. Otherwise, rows of one weight would
        make each bin's mass a whole multiple of the class's mean weight, but for rounding.
        """
        rows: Any = ratio(
            self.table(0), namespace(self.store[0]).stack(self.row_weights()[::-1], 1)
        )
        varies = (abs(rows - rows.round()) > _WHOLE_WITHIN * rows).any(-1)
        varies |= (self.unrecorded() > 0) & (self._by_class(WEIGHTS) > 0)
        return varies[:, 1:], varies[:, :1]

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
