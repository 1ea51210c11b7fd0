"""The tally, which every reader takes, and what a state or an exact result does to give one."""

import dataclasses
import enum
from typing import NamedTuple, Protocol

import jax

from jaxauc._src.inputs.causes import Census
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array


class Interior(NamedTuple):
    """An estimate of how the rows lie within each bin of a tally.

    Attributes:
      tied: The chance that two rows of the bin have the same score.
      lean: The chance that a positive of the bin is above a negative, less that of the reverse.
        It is a scalar 0 if no bin leans.
      doubt: The share of the bin that is too crowded for the estimate to place.
      row_weights: The rough weight of one positive and of one negative of the bin.
      weights_vary: Whether they do among the positives and the negatives, each as `(labels, 1)`.
      are_whole: Whether the counts were whole numbers, as `(labels, 1)`.
    """

    tied: Array
    lean: Array | float
    doubt: Array
    row_weights: tuple[Array, Array]
    weights_vary: tuple[Array, Array]
    are_whole: Array


class Places(Protocol):
    """What an estimate knows of the scores within bins, and works out only if it is asked."""

    @property
    def most_bins(self) -> int:
        """The length of a tally that has room for divided bins."""

    def tie_reaches(self, scores: Array, strictly: Array | bool = False) -> Array:
        """Whether a tie in the bin of each of n scores would be that high, as `(labels, n)`."""

    def share_reaching(self, scores: Array, low: Array, high: Array) -> Array:
        """That of a bin from `low` to `high` that is no tie."""

    def mean_scores(self) -> Array:
        """Those of each bin's rows."""


@dataclasses.dataclass
class Tally:
    """Bins from the top score down, as arrays of shape `(labels, bins)`.

    A threshold is the lowest score that its bin takes. The first is +inf. Thresholds may repeat,
    and of the bins that share one, at most one has any mass. With no `interior`, each bin is read
    as a tie. With one, `places` says where in its bin a tie or a mean would lie.
    """

    thresholds: Array
    positives: Array
    negatives: Array
    interior: Interior | None = None
    places: Places | None = None
    # The positive and the negative mass of each label, as `(labels, 1)`.
    totals: tuple[Array, Array] = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        assert self.thresholds.shape == self.positives.shape == self.negatives.shape
        self.totals = self.positives.sum(-1, keepdims=True), self.negatives.sum(-1, keepdims=True)


class Split(enum.Enum):
    """What to do with a bin whose rows the counts place only in part, short of an estimate."""

    CERTAIN = "leave it whole"
    BEST = "put its positives as high, and its negatives as low, as the counts allow"
    WORST = "the reverse"


class Source(Protocol):
    """What readers know of a state or an exact result."""

    @property
    def task(self) -> Task: ...

    @property
    def invalid(self) -> Array:
        """Counts of invalid rows, as `(labels, causes)`."""

    @property
    def binned(self) -> bool:
        """Whether a bin may hold different scores."""

    def census(self) -> Census: ...

    def tally(self, split: Split = Split.CERTAIN) -> Tally: ...

    def pooled(self) -> "Source":
        """The labels of each slice as one. It serves only to give tallies."""

    def row_weights(self) -> tuple[Array, Array] | None:
        """`Σw² / Σw` of the positives and the negatives, for each label or each of its bins.

        It is 0 where it is not known, and None if every row weighs 1.
        """

    def snap(self, thresholds: Array) -> Array:
        """Moves thresholds that a user gave into the bins whose counts should answer them."""


class Interval(NamedTuple):
    """The two ends of an interval.

    Attributes:
      lower: The lower end.
      upper: The upper end.
    """

    lower: jax.Array
    upper: jax.Array
