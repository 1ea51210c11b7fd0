"""The two tables of the default grid, and what is known of their bins before any row is seen.

The coarse table counts a key's bin, and covers every float. The fine table counts the key modulo
`residues` bins. So a bin shares its row of the fine table, which divides it into parts, with the
bins that lie a multiple of `residues` away.
"""

import dataclasses
import functools
from typing import Any

import chex
import numpy as np

from jaxauc._src.grids.key import Key
from jaxauc._src.numerics.backends import Array, ordinal


@dataclasses.dataclass(frozen=True)
class Geometry:
    """The sizes of one resolution.

    Attributes:
      key: Its key.
      residues: The number of rows in the fine table. It is odd, so that scores an octave apart,
        such as 0.2 and 0.4, do not share a row.
      estimated_bins: How many bins the estimate may divide. It is no part of the stored format.
    """

    key: Key
    residues: int
    estimated_bins: int

    def __post_init__(self) -> None:
        every_bin = np.arange(self.key.bins, dtype=np.uint32)
        chex.assert_equal(int((self._cycle(every_bin) != every_bin // self.residues).sum()), 0)

    @property
    def num_parts(self) -> int:
        return 1 << self.key.part_bits

    @property
    def num_bins(self) -> int:
        """Those of the key, padded to a whole number of cycles through the residues."""
        return -(-self.key.bins // self.residues) * self.residues

    @property
    def table_sizes(self) -> tuple[int, ...]:
        return self.num_bins, self.residues * self.num_parts

    def bins(self, scores: Array) -> tuple[Any, ...]:
        """The place of each score in the coarse and in the fine table."""
        keys = self.key(scores)
        coarse = keys >> self.key.part_bits
        return coarse, keys - self._cycle(coarse) * (self.residues * self.num_parts)

    def by_cycle(self, of_bins: Any) -> Any:
        """Splits a last axis of bins into cycles and residues."""
        return of_bins.reshape(*of_bins.shape[:-1], -1, self.residues)

    def _cycle(self, coarse: Array) -> Array:
        """`coarse // residues` by a multiplication, which is exact for the bins that there are."""
        return (coarse * -(-(2**22) // self.residues)) >> 22

    @functools.cached_property
    def edges(self) -> np.ndarray:
        """The lowest score of each bin."""
        with np.errstate(invalid="ignore"):
            keys = np.arange(self.num_bins, dtype=np.int32) * self.num_parts
            return np.asarray(self.key.lowest_score(keys))

    @functools.cached_property
    def floats_in_bins(self) -> np.ndarray:
        """How many float32 values each bin holds, and at least 1."""
        numbers = ordinal(self.edges)
        return np.diff(numbers, append=numbers[-1]).clip(1).astype(np.float32)

    @functools.cached_property
    def bfloat16_places(self) -> tuple[np.ndarray, ...]:
        """The coarse and the fine place of each bfloat16 value of a size that models give."""
        return tuple(x.astype(np.int32) for x in self.bins(_bfloat16_values()))

    @functools.cached_property
    def bfloat16_in_bins(self) -> np.ndarray:
        """How many of those values each bin holds, and at least 1."""
        return np.bincount(self.bfloat16_places[0], minlength=self.num_bins).clip(1).astype("f4")

    @functools.cached_property
    def bfloat16_parts(self) -> np.ndarray:
        """For each bin that holds just one of those values, its part, and otherwise -1."""
        bins, slots = self.bfloat16_places
        parts = np.full(self.num_bins, -1, np.int32)
        parts[bins] = slots % self.num_parts
        return np.where(self.bfloat16_in_bins == 1, parts, np.int32(-1))

    @functools.cached_property
    def bfloat16_offsets(self) -> np.ndarray:
        """How far up each bin the mean of those values lies, from 0 to 1."""
        bins = self.bfloat16_places[0]
        floats = np.bincount(
            bins, ordinal(_bfloat16_values()) - ordinal(self.edges)[bins], self.num_bins
        )
        return (floats / self.bfloat16_in_bins / self.floats_in_bins).astype(np.float32)


def _bfloat16_values() -> np.ndarray:
    magnitudes = np.arange((127 - 32) << 7, (127 + 16) << 7, dtype=np.uint32) << 16
    values = magnitudes.view(np.float32)
    return np.r_[-values, np.float32(0), values]
