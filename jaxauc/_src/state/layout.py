"""Where each sum of a state lives. No other module indexes slots.

A state's arrays have shape `(labels, 2, slots)`, with the negatives first. A row of slots has

    reserved slots | each table's bins | a count of invalid rows for each cause | the label's total

Flax and Orbax compare shapes before jaxauc sees a checkpoint, so a released layout never changes.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.inputs.batch import Batch
from jaxauc._src.inputs.causes import Cause
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics import limbs
from jaxauc._src.numerics.backends import Array, namespace
from jaxauc._src.numerics.limbs import Limbs

# Format v1 has room for these. A later cause needs a layout that lists it, under a new name.
V1_CAUSES = tuple(Cause(value) for value in range(8))


class SideSum(NamedTuple):
    """A sum for each label that is no bin of a table.

    Attributes:
      side: Which class's row of slots has it: 0 for the negatives'.
      slot: Its number, or the cause whose slot it borrows.
    """

    side: int
    slot: int | Cause


LOSS = SideSum(0, 0)
TOTAL = SideSum(0, -1), SideSum(1, -1)
# A positive has a valid label, and a bad factor is counted with the negatives, so format v1 never
# wrote these four. They hold Σw and Σw² of the rows whose weight is not 1, for each class. At 0
# they say that every row weighs 1, which is how the first release read its weights.
WEIGHTS = SideSum(1, Cause.FRACTIONAL_LABEL), SideSum(1, Cause.NEGATIVE_LABEL)
SQUARES = SideSum(1, Cause.LARGE_LABEL), SideSum(1, Cause.DECAY_FACTOR)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The slots of one kind of state. An argument named `slots` is an array of its shape."""

    task: Task
    table_sizes: tuple[int, ...]
    num_reserved: int = 0

    @property
    def num_labels(self) -> int:
        """Those of all the slices together."""
        return self.task.num_problems

    @property
    def causes(self) -> tuple[Cause, ...]:
        return V1_CAUSES if self.task.num_slices is None else (*V1_CAUSES, Cause.SLICE)

    @functools.cached_property
    def width(self) -> int:
        """The number of slots for each label and class."""
        return self._first_cause + len(self.causes) + 1

    @functools.cached_property
    def shape(self) -> tuple[int, int, int]:
        return self.num_labels, 2, self.width

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def _table_starts(self) -> list[int]:
        return list(itertools.accumulate(self.table_sizes, initial=self.num_reserved))

    @property
    def _first_cause(self) -> int:
        return self._table_starts[-1]

    def _cause_slot(self, cause: Cause) -> int:
        return self._first_cause + self.causes.index(cause)

    def _slot(self, which: SideSum) -> int:
        return (
            self._cause_slot(which.slot)
            if isinstance(which.slot, Cause)
            else which.slot % self.width
        )

    @functools.cached_property
    def _counts_a_cause(self) -> np.ndarray:
        """Which of the causes' slots no side sum has borrowed, as `(1, 2, causes)`."""
        borrowed = WEIGHTS + SQUARES
        return np.array([[[SideSum(s, c) not in borrowed for c in self.causes] for s in (0, 1)]])

    # Reading.

    def tables(self, slots: Array) -> list[Array]:
        """Each table, as `(labels, 2, bins)`."""
        chex.assert_shape(slots, (None, 2, self.width))
        return [slots[..., start:stop] for start, stop in itertools.pairwise(self._table_starts)]

    @functools.cached_property
    def _places_of_causes(self) -> tuple[np.ndarray, np.ndarray]:
        """For each label and `Cause`, the label and the column that count it, or a column of -1."""
        columns = [self.causes.index(cause) if cause in self.causes else -1 for cause in Cause]
        label, cause = np.indices((self.num_labels, len(Cause)), np.int32)
        # A bad factor is stored once, and concerns every label. So is a row with no valid slice,
        # in the first slice.
        label[:, Cause.DECAY_FACTOR] = 0
        label[:, Cause.SLICE] %= self.task.size
        return label, np.array(columns, np.int32)[cause]

    def invalid(self, front: Array, back: Array) -> Array:
        """The number of invalid rows, as `(labels, len(Cause))`."""
        xp, kept = namespace(front), slice(self._first_cause, -1)
        counts = xp.where(self._counts_a_cause, front[..., kept] + back[..., kept], 0).sum(1)
        label, column = self._places_of_causes
        # A row is added once for each table.
        return xp.where(column >= 0, counts[label, column], 0) / len(self.table_sizes)

    @staticmethod
    def total(slots: jax.Array) -> jax.Array:
        """All that was added for each label, as `(..., labels, 2, 1)`: both classes hold it."""
        return slots[..., -1:]

    def side_sum(self, slots: Array, which: SideSum) -> Array:
        return slots[:, which.side, self._slot(which)]

    # Writing. A place is an index into the flattened array.

    def problems(self, batch: Batch) -> jax.Array:
        """For each score, its index along the first axis of the slots."""
        label = lax.broadcasted_iota(jnp.int32, batch.scores.shape, batch.scores.ndim - 1)
        return label if batch.slices is None else batch.slices * self.task.size + label

    def places(self, bins: Sequence[Array], batch: Batch) -> tuple[jax.Array, ...]:
        """Each row's place in each table: at its bin or, if the row is invalid, at its cause."""
        cause_slot = jnp.zeros(batch.scores.shape, jnp.int32)
        for cause, fault in reversed(batch.faults.items()):
            cause_slot = jnp.where(fault, np.int32(self._cause_slot(cause)), cause_slot)
        first = (2 * self.problems(batch) + batch.positive.astype(np.int32)) * self.width
        return tuple(
            first + jnp.where(cause_slot > 0, cause_slot, start + number.astype(np.int32))
            for start, number in zip(self._table_starts[:-1], bins, strict=True)
        )

    def slot_of_bin(self, side: int, number: int) -> SideSum:
        """A bin of the first table, for a batch that is summed and not scattered."""
        return SideSum(side, self._table_starts[0] + number)

    def slot_of_cause(self, cause: Cause) -> SideSum:
        return SideSum(0, self._cause_slot(cause))

    def places_of(self, sums: Sequence[SideSum]) -> np.ndarray:
        """The places of side sums, as `(labels, sums)`."""
        first = np.array([which.side * self.width + self._slot(which) for which in sums], np.int32)
        return np.arange(0, self.size, 2 * self.width, dtype=np.int32)[:, None] + first

    def with_sums(self, table: Limbs, sums: dict[SideSum, jax.Array]) -> Limbs:
        """Limbs of the layout's shape, with these counts or weights put in their slots."""
        place, (front, back) = lax.iota(jnp.int32, 2 * self.width).reshape(1, 2, -1), table
        for first, values in zip(self.places_of(list(sums))[0], sums.values(), strict=True):
            values, is_here = values[:, None, None], place == first
            high, low = limbs.from_int32(values) if values.dtype == jnp.int32 else (values, 0)
            front, back = jnp.where(is_here, high, front), jnp.where(is_here, low, back)
        return front, back

    def with_bad_call(self, slots: jax.Array, cause: Cause, is_bad: jax.Array) -> jax.Array:
        """Counts a fault that belongs to no row."""
        amount = jnp.where(is_bad, np.float32(len(self.table_sizes)), np.float32(0))
        return slots.at[0, 0, self._cause_slot(cause)].add(amount)

    def with_faults_of(
        self, slots: jax.Array, first_slice: jax.Array, whole: jax.Array
    ) -> jax.Array:
        """Gives some of the labels or slices of `whole` the faults that it stores only once.

        `first_slice` has the same labels as one slice of `slots`.
        """
        bad_call = 0, 0, self._cause_slot(Cause.DECAY_FACTOR)
        slots = slots.at[bad_call].set(whole[bad_call])
        if self.task.num_slices is None:
            return slots
        strays = self._cause_slot(Cause.SLICE)
        return slots.at[: len(first_slice), :, strays].set(first_slice[..., strays])

    def without_slices(self, slots: jax.Array) -> jax.Array:
        """One slice, in the layout of a state that has none, and so no slot for their cause."""
        strays = self._cause_slot(Cause.SLICE)
        xp, mask = namespace(slots), self._cause_slot(Cause.MASK)
        pieces = xp.split(slots, [mask, mask + 1, strays, strays + 1], -1)
        return xp.concatenate([pieces[0], pieces[1] + pieces[3], pieces[2], pieces[4]], -1)

    def scales(self, of_classes: jax.Array, of_invalid: jax.Array) -> jax.Array:
        """A factor for every slot, from one for each `(label, class)` and `(label, cause)`."""
        chex.assert_shape([of_classes, of_invalid], (self.num_labels, None))
        of_labels = of_classes.max(1)
        scale = jnp.broadcast_to(of_classes[..., None], self.shape)
        scale = scale.at[..., : self.num_reserved].set(of_labels[:, None, None])
        scale = scale.at[..., self._first_cause : -1].set(of_invalid[:, None, list(self.causes)])
        for side, factor in enumerate(jnp.unstack(of_classes, axis=1)):
            scale = scale.at[:, 1, self._slot(WEIGHTS[side])].set(factor)
            scale = scale.at[:, 1, self._slot(SQUARES[side])].set(factor**2)
        return scale.at[..., -1].set(of_labels[:, None])

    def with_every_weight_recorded(self, slots: jax.Array, unrecorded: Array) -> jax.Array:
        """Enters rows of weight 1, given as `(labels, 2)`, among those of other weights."""
        for side, mass in enumerate(jnp.unstack(unrecorded, axis=1)):
            for which in WEIGHTS[side], SQUARES[side]:
                slots = slots.at[:, which.side, self._slot(which)].add(mass)
        return slots
