"""What a state needs of a grid."""

from typing import Protocol

import jax

from jaxauc._src.tally import Split, Tally


class Grid(Protocol):
    """A rule that puts each score in one bin of each of its tables, and reads the counts back."""

    @property
    def setting(self) -> str:
        """Its part of a state's name, as in `grid=high`."""

    @property
    def table_sizes(self) -> tuple[int, ...]:
        """The number of bins in each table."""

    @property
    def needs_unit_interval(self) -> bool:
        """Whether a score outside [0, 1] is invalid."""

    def bins(self, scores: jax.Array) -> tuple[jax.Array, ...]:
        """For each table, the bin of each float32 score, as uint32."""

    def tally(self, tables: list[jax.Array], split: Split) -> Tally:
        """The tally of tables of shape `(labels, 2, bins)`, with the negatives first."""

    def snap(self, thresholds: jax.Array) -> jax.Array:
        """Moves thresholds that a user gave into the bins whose counts should answer them."""
