"""Where each sum of a state lives.

A state's arrays have the shape `(labels, 2, slots)`, with the negatives first. Each class has

    reserved slots | each table's slots | a count of invalid rows for each cause | the label's total

With slices, the first axis runs over the labels of each slice in turn. Only log loss has a reserved
slot, for its sum. A slot is an index along the last axis, and a place is an index into the
flattened array. Flax and Orbax compare shapes before jaxauc sees a checkpoint, so a released layout
never changes. That is why some sums live in slots that were meant for others.
"""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.inputs.options import Task
from jaxauc._src.inputs.rules import Batch, Cause
from jaxauc._src.numerics import limbs
from jaxauc._src.numerics.backends import Array, namespace, widest_float
from jaxauc._src.numerics.limbs import Limbs

# Every state has slots for the first eight causes, up to `DECAY_FACTOR`. A further cause needs a
# layout under a new name.
_STORED_CAUSES = tuple(Cause(value) for value in range(8))


class SideSum(NamedTuple):
    """A sum that is kept beside the tables. A batch adds to it once a label, not once a row.

    Attributes:
      side: 0 if it is stored among the negatives' slots, and 1 if among the positives'.
      slot: Its number there, or the cause whose slot it borrows.
    """

    side: int
    slot: int | Cause


LOSS = SideSum(0, 0)
TOTAL = SideSum(0, -1), SideSum(1, -1)
# Σw and Σw² of the negatives and of the positives, over the rows whose weight is not 1. They borrow
# four of the positives' slots for causes, which no row can reach: a row with a bad label is never a
# positive, and a bad decay factor is counted with the negatives.
WEIGHTS = SideSum(1, Cause.FRACTIONAL_LABEL), SideSum(1, Cause.NEGATIVE_LABEL)
SQUARES = SideSum(1, Cause.LARGE_LABEL), SideSum(1, Cause.DECAY_FACTOR)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The slots of one kind of state. An argument named `slots` is an array of its shape."""

    task: Task
    table_sizes: tuple[int, ...]
    num_reserved: int = 0

    @property
    def causes(self) -> tuple[Cause, ...]:
        return _STORED_CAUSES if self.task.num_slices is None else (*_STORED_CAUSES, Cause.SLICE)

    @functools.cached_property
    def width(self) -> int:
        """The number of slots for each label and class."""
        return self.first_cause + len(self.causes) + 1

    @functools.cached_property
    def shape(self) -> tuple[int, int, int]:
        return self.task.num_problems, 2, self.width

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def _table_starts(self) -> list[int]:
        return list(itertools.accumulate(self.table_sizes, initial=self.num_reserved))

    @property
    def first_cause(self) -> int:
        return self._table_starts[-1]

    def cause_slot(self, cause: Cause) -> int:
        return self.first_cause + self.causes.index(cause)

    def slot(self, which: SideSum) -> int:
        if isinstance(which.slot, Cause):
            return self.cause_slot(which.slot)
        return which.slot % self.width

    @functools.cached_property
    def _counts_a_cause(self) -> np.ndarray:
        """Which of the causes' slots no side sum has borrowed, as `(1, 2, causes)`."""
        borrowed = WEIGHTS + SQUARES
        return np.array([[[SideSum(s, c) not in borrowed for c in self.causes] for s in (0, 1)]])

    def tables(self, slots: Array) -> list[Array]:
        """Each table, as `(labels, 2, bins)`."""
        chex.assert_shape(slots, (None, 2, self.width))
        return [slots[..., start:stop] for start, stop in itertools.pairwise(self._table_starts)]

    def by_cause(self, store: Limbs) -> Array:
        """The number of invalid rows that each label stores for each of `causes`."""
        front, back = (x[..., self.first_cause : -1].astype(widest_float(x)) for x in store)
        # `places` sends an invalid row to its cause once for each table.
        counts = namespace(front).where(self._counts_a_cause, front + back, 0).sum(1)
        return counts / len(self.table_sizes)

    def invalid(self, store: Limbs) -> Array:
        """The number of invalid rows that concern each label, as `(labels, len(Cause))`."""
        xp, stored = namespace(store[0]), self.by_cause(store)
        counts = dict(zip(self.causes, stored.T, strict=True))
        # A bad factor is stored in the first label, and a bad slice id in the first slice.
        counts[Cause.DECAY_FACTOR] = xp.tile(counts[Cause.DECAY_FACTOR][:1], len(stored))
        if self.task.num_slices is not None:
            of_first_slice = counts[Cause.SLICE][: self.task.size]
            counts[Cause.SLICE] = xp.tile(of_first_slice, self.task.num_slices)
        else:
            # `without_slices` leaves a count of bad slice ids here, as a negative number.
            marks = operator.add(*(x[:, 1, self.cause_slot(Cause.MASK)] for x in store))
            counts[Cause.SLICE] = (-marks).clip(0).astype(stored.dtype) / len(self.table_sizes)
            counts[Cause.MASK] = (counts[Cause.MASK] - counts[Cause.SLICE]).clip(0)
        return xp.stack([counts.get(cause, xp.zeros_like(stored[:, 0])) for cause in Cause], 1)

    def without_slices(self, slots: Array) -> Array:
        """One slice, in the layout of a state that has none, and so no slot for bad slice ids.

        The result must still be NaN, and say why. So a count k of bad ids goes to the two slots for
        bad masks, as 2k with the negatives and -k with the positives. They add up to k invalid
        rows, and `invalid` sees from the negative number what the cause was.
        """
        xp, mask, strays = namespace(slots), *map(self.cause_slot, (Cause.MASK, Cause.SLICE))
        pieces = xp.split(slots, [mask, mask + 1, strays, strays + 1], -1)
        # Bad masks among the positives move to the negatives, or they would cancel the -k.
        of_masks, of_strays = (piece.sum(1, keepdims=True) for piece in (pieces[1], pieces[3]))
        marks = xp.concatenate([of_masks + 2 * of_strays, 0 - of_strays], 1)
        return xp.concatenate([pieces[0], marks, pieces[2], pieces[4]], -1)

    @staticmethod
    def total(slots: jax.Array) -> jax.Array:
        """The weight of all rows of each label, as `(..., labels, 2, 1)`. Both classes hold it."""
        return slots[..., -1:]

    def problems(self, batch: Batch) -> jax.Array:
        """For each score, its index along the first axis of the slots."""
        label = lax.broadcasted_iota(jnp.int32, batch.scores.shape, batch.scores.ndim - 1)
        return label if batch.slices is None else batch.slices * self.task.size + label

    def places(self, bins: Sequence[Array], batch: Batch) -> tuple[jax.Array, ...]:
        """Each row's place in each table: at its bin or, if the row is invalid, at its cause."""
        cause_slot = jnp.zeros(batch.scores.shape, jnp.int32)
        for cause, fault in reversed(batch.faults.items()):
            cause_slot = jnp.where(fault, np.int32(self.cause_slot(cause)), cause_slot)
        side = batch.positive
        if Cause.MASK in batch.faults:
            # The positives' slot for bad masks is kept for `without_slices`.
            side = side & ~batch.faults[Cause.MASK]
        first = (2 * self.problems(batch) + side.astype(np.int32)) * self.width
        return tuple(
            first + jnp.where(cause_slot > 0, cause_slot, start + number.astype(np.int32))
            for start, number in zip(self._table_starts[:-1], bins, strict=True)
        )

    def sum_of_bin(self, side: int, number: int) -> SideSum:
        """A bin of the first table, for a batch that is summed and not scattered."""
        return SideSum(side, self._table_starts[0] + number)

    def sum_of_cause(self, cause: Cause) -> SideSum:
        return SideSum(0, self.cause_slot(cause))

    def places_of(self, sums: Sequence[SideSum]) -> np.ndarray:
        """The places of side sums, as `(labels, sums)`."""
        first = np.array([which.side * self.width + self.slot(which) for which in sums], np.int32)
        return np.arange(0, self.size, 2 * self.width, dtype=np.int32)[:, None] + first

    def with_sums(self, table: Limbs, sums: dict[SideSum, jax.Array]) -> Limbs:
        """Limbs of the layout's shape, with these counts or weights put in their slots."""
        place, (front, back) = lax.iota(jnp.int32, 2 * self.width).reshape(1, 2, -1), table
        for first, values in zip(self.places_of(list(sums))[0], sums.values(), strict=True):
            values, is_here = values[:, None, None], place == first
            high, low = limbs.from_int32(values) if values.dtype == jnp.int32 else (values, 0)
            front, back = jnp.where(is_here, high, front), jnp.where(is_here, low, back)
        return front, back
