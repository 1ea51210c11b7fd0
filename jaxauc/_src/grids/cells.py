"""The cells of a default grid, and the tables that they are read from.

Arrays have the shape `(2, labels, cells)`, with the negatives first and the cells ascending. The
first axis is 1 for what both classes share. The children of cells have one more axis.
"""

from typing import NamedTuple, Self

import numpy as np

from jaxauc._src.grids import shares
from jaxauc._src.grids.key import MonotoneKey
from jaxauc._src.numerics.backends import Array, namespace, ratio
from jaxauc._src.numerics.indexing import look_up
from jaxauc._src.numerics.scans import sum_after


class Digit(NamedTuple):
    """A digit of the key after the bin: the part or the leaf. It numbers a cell's children."""

    key: MonotoneKey
    bits: int
    later_bits: int  # The width of the digits after this one.
    divided: int  # How many cells a reader divides by this digit.
    table: Array  # The masses by the key up to this digit, modulo the table's length.
    by_sign: tuple[Array, ...] = ()  # The same for each sign, with another modulus.
    worst_fit: float = np.inf  # A cell of one sign is a tie if a child's misfit is under this.

    def children(self, parents: Array) -> tuple[Array, Array, Array]:
        """The prefix, lowest ordinal and size of the children of cells with these prefixes."""
        digits = np.arange(2**self.bits + 1, dtype=np.int32).reshape(1, 1, 1, -1)
        prefix = (parents << self.bits) + digits
        edges = self.key.lowest(prefix << self.later_bits)
        return prefix[..., :-1], edges[..., :-1], edges[..., 1:] - edges[..., :-1]

    def room_for_a_tie(self, prefix: Array, balance: Array) -> Array:
        """The most that each child can hold of the sign that its parent's balance shows."""
        xp, room = namespace(balance), slots(self.table, prefix)
        if not self.by_sign:
            return room
        plus, minus = (slots(table, prefix) for table in self.by_sign)
        return xp.minimum(room, xp.where(balance < 0, minus, plus))


def slot_numbers(table: Array, prefix: Array) -> Array:
    return prefix[0].view(np.uint32) % table.shape[-1]


def slots(table: Array, prefix: Array) -> Array:
    """What a table holds in the slots of the cells with these prefixes."""
    return look_up(table, slot_numbers(table, prefix))


class Cells(NamedTuple):
    """Bins, parts or leaves. `Tally` explains the last four fields."""

    prefix: Array  # The leading digits that a cell's keys share.
    lowest: Array  # The ordinal of its lowest score.
    size: Array  # How many floats it spans, or 0 if it is not in use.
    mass: Array
    above: Array
    balance: Array
    lean: Array

    @classmethod
    def of(
        cls, geometry: tuple[Array, Array, Array], mass: Array, balance: Array, totals: Array
    ) -> Self:
        """Makes adjoining cells. If the log odds rise by s across a cell, its lean is s / 6."""
        below, beyond = shares.neighbours(ratio(mass, totals))
        up, down = beyond[1:] * below[:1], below[1:] * beyond[:1]
        # The quotient is the tanh of half the rise between the neighbours, two cells apart.
        lean = ratio(up - down, up + down) / 6 * (1 - (balance[:1] * balance[1:]) ** 2)
        return cls(*geometry, mass, sum_after(mass), balance, lean)
