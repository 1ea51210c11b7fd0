"""The tally, which every reader takes, and what a state or an exact result does to give one."""

import dataclasses
import enum
import functools
from typing import NamedTuple, Protocol

import chex
import jax

from jaxauc._src.inputs.causes import Census
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array


@dataclasses.dataclass(frozen=True)
class Tally:
    """Bins from the top score down, as arrays of shape `(labels, bins)`.

    A threshold is the lowest score that its bin takes. The first is +inf. Thresholds may repeat,
    and of the bins that share one, at most one has any mass.
    """

    thresholds: Array
    positives: Array
    negatives: Array

    def __post_init__(self) -> None:
        chex.assert_equal_shape([self.thresholds, self.positives, self.negatives])

    @functools.cached_property
    def totals(self) -> tuple[Array, Array]:
        """The positive and the negative mass of each label, as `(labels, 1)`."""
        return self.positives.sum(-1, keepdims=True), self.negatives.sum(-1, keepdims=True)


class Split(enum.Enum):
    """What to do with a bin whose rows the counts place only in part."""

    CERTAIN = "leave it whole"
    ESTIMATED = "split it in the likeliest way"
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

    def tally(self, split: Split, *, pooled: bool = False) -> Tally:
        """The bins of each label or, when pooled, of all labels as one."""

    def snap(self, thresholds: Array) -> Array:
        """Moves thresholds that a user gave into the bins whose counts should answer them."""


class Interval(NamedTuple):
    """The two ends of an interval."""

    lower: jax.Array
    upper: jax.Array
