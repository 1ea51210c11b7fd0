"""The two kinds of state: counts on a grid, for the AUC, and sums of log loss.

Each kind has a spec, which holds its settings and adds a batch, and a class through which readers
see its arrays. `store` explains those two arrays, or limbs, and `layout` the slots in them.
"""

import dataclasses
import functools
import operator
from collections.abc import Hashable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.inputs.options import Task
from jaxauc._src.inputs.rules import Batch, LabelTotals
from jaxauc._src.numerics import collectives, limbs
from jaxauc._src.numerics.backends import Array, exp, log, namespace, ratio
from jaxauc._src.numerics.dispatch import is_on_host
from jaxauc._src.numerics.histogram import Entries
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state import store as stores
from jaxauc._src.state.layout import LOSS, SQUARES, TOTAL, WEIGHTS, Layout, SideSum
from jaxauc._src.state.store import BatchCounts, amounts_of, sum_by_label, total_by_label
from jaxauc._src.tally import Grid, Source, Split, Tally, TallyReader

# The settings of a state. Each kind has a `task`, a `layout` and a `setting`, which is the start of
# the state's name. `needs_unit_interval` says whether a score outside [0, 1] is invalid. `add` adds
# a batch to a store, from every device along `axis_name`, and `read` wraps a store for readers.
type Spec = AucSpec | LossSpec


@dataclasses.dataclass(frozen=True)
class Sums:
    """A state's two arrays together with its spec, which says what each slot holds."""

    spec: Spec = dataclasses.field(metadata={"static": True})
    store: Limbs

    @property
    def task(self) -> Task:
        return self.spec.task

    def table(self, number: int) -> Any:
        """One table, as `(labels, 2, slots)`, in float32. Table 0 has the bins themselves."""
        # A traced table is not kept, because it may belong to one branch of a `cond`.
        known = vars(self).setdefault("_tables", {}) if is_on_host(self.store) else {}
        if number not in known:
            known[number] = operator.add(*(self.spec.layout.tables(x)[number] for x in self.store))
        return known[number]

    @property
    def invalid(self) -> Array:
        return self.spec.layout.invalid(self.store)

    def side_sum(self, which: SideSum) -> Array:
        return operator.add(*(x[:, which.side, self.spec.layout.slot(which)] for x in self.store))

    def label_totals(self) -> LabelTotals:
        mass, _ = limbs.total(jax.tree.map(lambda x: self.spec.layout.tables(x)[0], self.store), 2)
        return LabelTotals(mass[:, 1], mass[:, 0], self.invalid)


# For confidence intervals, a state records Σw and Σw² of the rows whose weight is not 1. Outside
# this range, a square would underflow or a sum of them overflow, so the typical weight is unknown.
_LIGHTEST, _HEAVIEST = 2.0**-55, 2.0**50
# A state counts exactly up to this many rows. A typical weight that implies more has lost squares.
_MOST_ROWS = 2.0**48
# A class's mass and its Σw are summed in different ways, and after many decays can differ by this
# share. A smaller gap between them is not taken to be rows of weight 1.
_MASS_ERROR = 1e-4
# A bin's mass over the typical weight has been through a few dozen float32 roundings at most.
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

    def add(self, store: Limbs, batch: Batch, axis_name: Hashable | None) -> Limbs:
        """Counts the rows in the tables and the totals, and their weights in Σw and Σw²."""
        layout, amounts = self.layout, amounts_of(batch)
        places = layout.places(self.grid.bins(jnp.asarray(batch.scores)), batch)
        sums = dict.fromkeys(TOTAL, total_by_label(layout, batch, amounts))
        if batch.weights is not None:
            # Rows of weight 1 are left out of Σw and Σw², as unweighted batches are, so that both
            # store the same bytes. Invalid rows add exactly 1, so they are left out as well.
            weights = jnp.where(amounts == 1, 0, amounts).clip(max=_HEAVIEST)
            for side, in_class in enumerate([~batch.positive, batch.positive]):
                of_class = jnp.where(in_class, weights, 0)
                sums[WEIGHTS[side]] = sum_by_label(layout, batch, of_class)
                sums[SQUARES[side]] = sum_by_label(layout, batch, of_class**2)
        counts = BatchCounts(layout, Entries(places, amounts), sums)
        return stores.add_batch(store, counts, axis_name)

    def read(self, store: Limbs) -> "Counts":
        return Counts(self, store)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Counts(Sums, Source):
    """An AUC state, as a `Source` for readers."""

    spec: AucSpec = dataclasses.field(metadata={"static": True})
    binned: ClassVar[bool] = True
    rounds_scores: ClassVar[bool] = True

    def read[T](self, split: Split, reader: TallyReader[T], padded: bool = False) -> T:
        def with_source(tally: Tally) -> T:
            return reader(dataclasses.replace(tally, source=self))

        grid = self.spec.grid
        return grid.read(lambda i: self.table(i).swapaxes(0, 1), split, with_source, padded)

    def pooled(self) -> "Counts":
        """The counts with each slice's labels pooled into one, for a micro average."""
        return jax.tree.map(lambda limb: self.task.by_slice(limb).sum(1), self)

    def row_weights(self) -> tuple[Array, Array]:
        ones, squares = self.unit_mass(), self._by_class(SQUARES)
        mass = self._by_class(WEIGHTS) + ones
        weight = ratio(squares + ones, mass)
        is_lost = (squares >= _HEAVIEST**2) | (mass > _MOST_ROWS * weight)
        weight = namespace(mass).where((weight > _LIGHTEST) & ~is_lost, weight, 0)
        return weight[:, 1:], weight[:, :1]

    def weights_vary(self) -> tuple[Array, Array]:
        """Whether the positives, and the negatives, have rows of different weights.

        A class does if it has both rows of weight 1 and others. Otherwise, rows of one weight would
        make each bin's mass a whole multiple of the class's mean weight, but for rounding.
        """
        weights = namespace(self.store[0]).stack(self.row_weights()[::-1], 1)
        rows: Any = ratio(self.table(0), weights)
        varies = (abs(rows - rows.round()) > _WHOLE_WITHIN * rows).any(-1)
        varies |= (self.unit_mass() > 0) & (self._by_class(WEIGHTS) > 0)
        return varies[:, 1:], varies[:, :1]

    def are_whole(self) -> Array:
        bins = self.table(0)
        return (bins == bins.round()).all((1, 2))[:, None]

    def snap(self, thresholds: Array) -> Array:
        return self.spec.grid.snap(thresholds)

    def unit_mass(self) -> Array:
        """The mass of each class that is in rows of weight 1, as `(labels, 2)`."""
        mass = self.table(0).sum(-1)
        rest = mass - self._by_class(WEIGHTS)
        # If a mere rounding counted as rows of weight 1, it would swamp the Σw² of light rows.
        return namespace(mass).where(rest > _MASS_ERROR * mass, rest, 0)

    def _by_class(self, sums: tuple[SideSum, SideSum]) -> Array:
        return namespace(self.store[0]).stack([self.side_sum(which) for which in sums], 1)


# Probabilities are clipped this far from 0 and 1, so that no loss is infinite.
_EPSILON = float(np.finfo(np.float32).eps)


@dataclasses.dataclass(frozen=True)
class LossSpec:
    """The settings of a log loss state.

    Its one table has two bins: the weight of the rows whose loss is finite, and that of the others.
    An infinite loss would turn a two-limb sum into NaN, so it stays out of the sum of the losses.
    """

    from_logits: bool
    task: Task

    @property
    def setting(self) -> str:
        return f"v1,log_loss={'logits' if self.from_logits else 'probabilities'}"

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout(self.task, table_sizes=(2,), num_reserved=1)

    @property
    def needs_unit_interval(self) -> bool:
        return not self.from_logits

    def read(self, store: Limbs) -> "Losses":
        return Losses(self, store)

    def add(self, store: Limbs, batch: Batch, axis_name: Hashable | None) -> Limbs:
        """Adds the losses of the rows, and counts the rows by class."""
        layout, amounts = self.layout, amounts_of(batch)
        add_up = functools.partial(sum_by_label, layout, batch)
        # This is the logit that each row gives to the class that it does not have.
        against = jnp.where(batch.positive, -batch.scores, batch.scores)
        is_infinite = (against == jnp.inf) & self.from_logits
        loss: Array
        if self.from_logits:
            loss = jnp.maximum(against, 0) + _log_of_sum(1, exp(-jnp.abs(against)))
        else:
            clipped = jnp.clip(batch.scores, _EPSILON, 1 - _EPSILON)
            loss = -_log_of_sum(~batch.positive, jnp.where(batch.positive, clipped, -clipped))
        loss = loss if batch.weights is None else jnp.multiply(loss, batch.weights)
        sums = dict.fromkeys(TOTAL, total_by_label(layout, batch, amounts))
        sums[LOSS] = add_up(jnp.where(batch.valid() & ~is_infinite, loss, 0))
        if batch.slices is not None:
            entries = Entries(layout.places([is_infinite], batch), amounts)
            return stores.add_dense(store, BatchCounts(layout, entries, sums), axis_name)

        # With no slices a label has only a few slots, and a sum for each is quicker than a scatter.
        in_slot = {
            layout.sum_of_bin(side, number): batch.valid() & in_class & in_bin
            for side, in_class in enumerate([~batch.positive, batch.positive])
            for number, in_bin in enumerate([~is_infinite, is_infinite])
        }
        if batch.weights is not None:
            sums |= {slot: add_up(jnp.where(rows, amounts, 0)) for slot, rows in in_slot.items()}
            in_slot = {}
        in_slot |= {layout.sum_of_cause(cause): x for cause, x in batch.first_faults().items()}
        sums |= dict(zip(in_slot, _count_each([*in_slot.values()]), strict=True))
        zeros = jnp.zeros(layout.shape, jnp.float32)
        gains = collectives.psum(layout.with_sums((zeros, zeros), sums), axis_name)
        return stores.add_limbs(store, gains)


def _count_each(flags: list[Array]) -> list[jax.Array]:
    """For each array of flags, how many are set for each label."""
    ones, rows = [jnp.asarray(x, jnp.int32) for x in flags], tuple(range(flags[0].ndim - 1))
    # One `reduce` takes one pass for all, but across devices it would gather its partial sums.
    if collectives.is_on_a_mesh(ones):
        return [x.sum(rows, jnp.int32) for x in ones]
    zeros = [np.int32(0)] * len(ones)
    return lax.reduce(ones, zeros, functools.partial(jax.tree.map, jnp.add), rows)


def _log_of_sum(whole: Array | int, x: Array) -> Array:
    """`log(whole + x)` for a `whole` of 0 or 1: as precise as `log1p`, and twice as quick.

    The last term gives back what the sum lost. The `where` stops XLA from cancelling it.
    """
    start = jnp.asarray(whole, jnp.float32)
    total = jnp.where(x == 0, start, start + x)
    return log(total) + (x - (total - start))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Losses(Sums):
    """A log loss state, for its readers."""

    def label_totals(self) -> LabelTotals:
        return super().label_totals()._replace(other_sum=self.side_sum(LOSS))
