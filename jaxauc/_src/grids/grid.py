"""What a state needs of a grid."""

from typing import ClassVar, Protocol

from jaxauc._src.numerics.backends import Array
from jaxauc._src.tally import Split, Tally


class Grid(Protocol):
    """A rule that puts each score in one bin of each of its tables, and reads the counts back."""

    needs_unit_interval: ClassVar[bool]  # Whether a score outside [0, 1] is invalid.

    @property
    def setting(self) -> str:
        """The start of a state's name, with the stored format, as in `v2,grid=high`."""

    @property
    def table_sizes(self) -> tuple[int, ...]:
        """The number of bins in each table."""

    def bins(self, scores: Array) -> tuple[Array, ...]:
        """For each table, the bin of each float32 score, as uint32."""

    def tally(self, tables: list[Array], split: Split) -> Tally:
        """The tally of tables of shape `(2, labels, bins)`, with the negatives first."""

    def snap(self, thresholds: Array) -> Array:
        """Moves thresholds that a user gave to those whose counts should answer them."""
        return thresholds
