"""The tally, which every reader takes, and the sources and grids that give one.

A tally is a histogram of the positives and of the negatives over ranges of scores, called cells.
A state, a buffer and an exact result all give one, so each reader (a function for a figure such as
the AUC) is written only once. A grid stores its counts in tables, whose entries are called slots.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol

from jaxauc._src.numerics.backends import Array
from jaxauc._src.numerics.indexing import sum_before

# An array with an entry for each cell, or one number that stands for every cell.
type PerCell = Array | float
# Gives a state's table by its number, as `(2, labels, slots)` with the negatives first. It is a
# function so that a reader pays only for the tables that it looks at.
type Tables = Callable[[int], Array]
# Takes `Tally`'s lowest and highest scores, masses and hash imbalances for cells that look like
# ties. Gives back a narrower range for each, and whether the cell did turn out to be a tie.
type TieLocator = Callable[[Array, Array, Array, Array], tuple[Array, Array, Array]]
type TallyReader[T] = Callable[[Tally], T]


class Split(enum.Enum):
    """What a tally does with rows whose order the counts leave open."""

    ESTIMATE = "put them where they most likely are"
    CERTAIN = "leave them together in one cell, so that only a proven order is used"
    BEST = "put the positives as high, and the negatives as low, as the counts allow"
    WORST = "put the positives as low, and the negatives as high, as the counts allow"

    @property
    def order_bias(self) -> float:
        """The order bias that this gives to a cell of several scores, whatever its counts."""
        return {Split.BEST: 1.0, Split.WORST: -1.0}.get(self, 0.0)


class Source:
    """A state or an exact result, as readers see it. The defaults are right for exact rows."""

    binned: ClassVar[bool] = False  # Whether a cell may hold different scores.
    rounds_scores: ClassVar[bool] = False  # Whether scores were rounded to float32 on their way in.

    def read[T](self, split: Split, reader: TallyReader[T], padded: bool = False) -> T:
        """Calls `reader` on the tally. Empty cells may be left out of it, which is quicker.

        With `padded` they stay, so that a grid's number of cells does not depend on the rows.
        """
        raise NotImplementedError

    def row_weights(self) -> tuple[PerCell, PerCell]:
        """The typical weight of a positive and of a negative, for each label or each of its cells.

        That is `Σw² / Σw`, which a variance needs. It is 0 where it is not known.
        """
        return 1.0, 1.0

    def weights_vary(self) -> tuple[Array | bool, Array | bool]:
        """For each class, whether one of its `row_weights` stands for rows of different weights."""
        return False, False

    def are_whole(self) -> Array | bool:
        """Whether each label's counts are whole numbers, so that estimates should be too."""
        return False

    def snap(self, thresholds: Array) -> Array:
        """Moves a user's thresholds to the nearest of a fixed grid. Other sources keep them."""
        return thresholds


@dataclasses.dataclass
class Tally:
    """The mass (the sum of the weights) of each class, in cells that do not overlap.

    Arrays have the shape `(labels, cells)`. With the defaults, the rows of a cell all tie, and the
    cells run from the top score down, starting with one at +inf. An area is a sum over cells in any
    order. A curve needs them in that order, which `points.sort_cells` gives.

    Attributes:
      positives: The mass of the positives.
      negatives: The mass of the negatives.
      lowest: The lowest score that a row of the cell can have. If several cells have the same one,
        all but one of them are empty.
      highest: The highest score that a row of the cell can have.
      imbalances: The hash imbalance of the positives and of the negatives: the mass whose scores
        have a hash bit of 0, less that with a hash bit of 1, over their sum. It is 1 or -1 for a
        tie, and near 0 for many different scores. Different scores have independent bits, so the
        product of two imbalances is an unbiased estimate of the share of pairs that tie.
      order_bias: The chance that a positive of the cell is above a negative of it, less the chance
        that it is below. It is 0 for a tie or a random order, and 1 for the best order.
      above: The mass of the positives and of the negatives in higher cells. It is needed only if
        the cells are not in order.
      locate_ties: Looks up the exact scores of ties. Only an estimate of the default grid has it.
      source: What gave the tally. It knows what the masses do not show, such as a row's weight.
    """

    positives: Array
    negatives: Array
    lowest: Array
    highest: Array
    imbalances: tuple[PerCell, PerCell] = (1.0, 1.0)
    order_bias: PerCell = 0.0
    above: tuple[Array, Array] | None = None
    locate_ties: TieLocator | None = None
    source: Source = dataclasses.field(default_factory=Source)

    @property
    def is_estimate(self) -> bool:
        return self.locate_ties is not None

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


class Grid(Protocol):
    """A rule that counts each score in one slot of each of its tables, and reads the counts back.

    `read` and `snap` do the work of the methods of `Source` that have those names.
    """

    needs_unit_interval: ClassVar[bool]  # Whether a score outside [0, 1] is invalid.

    @property
    def setting(self) -> str:
        """The start of a state's name, with the stored format, as in `v2,grid=high`."""

    @property
    def table_sizes(self) -> tuple[int, ...]:
        """The number of slots in each table."""

    def bins(self, scores: Array) -> tuple[Array, ...]:
        """For each table, the slot of each float32 score, as uint32."""

    def read[T](self, tables: Tables, split: Split, reader: TallyReader[T], padded: bool) -> T: ...

    def snap(self, thresholds: Array) -> Array:
        return thresholds


class Interval(NamedTuple):
    """The two ends of an interval.

    Attributes:
      lower: The lower end.
      upper: The upper end.
    """

    lower: Array
    upper: Array
