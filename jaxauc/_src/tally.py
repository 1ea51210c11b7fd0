"""The tally, which every reader takes, and the protocol of whatever can give one."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxauc._src.inputs.causes import LabelTotals
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array
from jaxauc._src.numerics.indexing import in_rows
from jaxauc._src.numerics.scans import sum_before

# This is an array with an entry for each cell, or one number that stands for every cell.
type PerCell = Array | float


@dataclasses.dataclass
class Tally:
    """The mass of each class in cells, which are ranges of scores that do not overlap.

    Arrays have the shape `(labels, cells)`. With the defaults, every cell is a tie, and the cells
    run from the top score down, starting with one at +inf. An area is a sum over cells in any
    order. A curve needs them in that order, which `line.in_line` gives.

    Attributes:
      positives: The mass of the positives.
      negatives: The mass of the negatives.
      lowest: The lowest score that a row of the cell can have. Of the cells that share one, at
        most one has any mass.
      highest: The highest score that a row of the cell can have.
      balances: For the positives and for the negatives, the mass of one sign less that of the
        other, over their sum. A score's sign is one bit of its hash, so a tie has a balance of 1
        or -1. The product of two balances is an unbiased estimate of the share of pairs that tie.
      lean: The chance that a positive of the cell is above a negative of it, less the reverse.
      above: The positives and the negatives in higher cells, if the cells are not in order.
      digits: If the tally is an estimate, the `grids.cells.Digit`s that can tell where a tie lies.
    """

    positives: Array
    negatives: Array
    lowest: Array
    highest: Array
    balances: tuple[PerCell, PerCell] = (1.0, 1.0)
    lean: PerCell = 0.0
    above: tuple[Array, Array] | None = None
    digits: Sequence[Any] = ()

    @functools.cached_property
    def totals(self) -> tuple[Array, Array]:
        """The mass of all the positives and of all the negatives, each as `(labels, 1)`."""
        return self.positives.sum(-1, keepdims=True), self.negatives.sum(-1, keepdims=True)

    @functools.cached_property
    def positives_above(self) -> Array:
        return sum_before(self.positives) if self.above is None else self.above[0]

    @functools.cached_property
    def negatives_above(self) -> Array:
        return sum_before(self.negatives) if self.above is None else self.above[1]

    def without_empty_cells(self) -> "Tally":
        """The same tally on the host, with fewer cells for a reader to pass over.

        The cell of +inf stays, because it gives the point at which no row is predicted positive.
        A label with fewer cells than another is padded with copies of one of its empty cells.
        """
        is_kept = (self.positives + self.negatives > 0) | (self.highest == np.inf)
        empty = is_kept.argmin(1) + np.arange(len(is_kept)) * is_kept.shape[1]
        index = in_rows(np.flatnonzero(is_kept), is_kept.sum(1), empty[:, None])
        names = "positives", "negatives", "lowest", "highest", "balances", "lean", "above"
        fields = {name: getattr(self, name) for name in names}
        return dataclasses.replace(
            self, **jax.tree.map(lambda x: x.take(index) if np.ndim(x) else x, fields)
        )


class Split(enum.Enum):
    """What a tally does with rows whose order the counts leave open."""

    ESTIMATE = "put them where they most likely are"
    CERTAIN = "leave them together in one cell"
    BEST = "put the positives as high, and the negatives as low, as the counts allow"
    WORST = "put the positives as low, and the negatives as high, as the counts allow"

    @property
    def lean(self) -> float:
        """How far this makes a cell of several scores lean, whatever its counts."""
        return {Split.BEST: 1.0, Split.WORST: -1.0}.get(self, 0.0)


class Source(Protocol):
    """What readers know of a state or an exact result."""

    @property
    def task(self) -> Task: ...

    @property
    def invalid(self) -> Array:
        """Counts of invalid rows, as `(labels, causes)`."""

    @property
    def binned(self) -> bool:
        """Whether a cell may hold different scores."""

    def label_totals(self) -> LabelTotals: ...

    @property
    def rounds_scores(self) -> bool:
        """Whether scores were rounded to float32 on their way in."""

    def tally(self, split: Split) -> Tally:
        """The tally. On a grid, its number of cells does not depend on the rows."""

    def read[Result](self, split: Split, reader: Callable[[Tally], Result]) -> Result:
        """Calls `reader` on the tally, from which cells that hold no rows may be left out."""

    def pooled(self) -> "Source":
        """The source with each slice's labels pooled into one, for a micro average."""

    def row_weights(self) -> tuple[PerCell, PerCell]:
        """`Σw² / Σw` of the positives and the negatives, for each label or each of its cells.

        It is 0 where it is not known.
        """

    def weights_vary(self) -> tuple[Array | bool, Array | bool]:
        """For each class, whether rows of different weights share one of its `row_weights`."""

    def are_whole(self) -> Array | bool:
        """Whether each label's counts are whole numbers, so that estimates should be too."""

    def snap(self, thresholds: Array) -> Array:
        """Moves thresholds that a user gave to those whose counts should answer them."""


class Interval(NamedTuple):
    """The two ends of an interval.

    Attributes:
      lower: The lower end.
      upper: The upper end.
    """

    lower: Array
    upper: Array
