"""The default grid of format v1, which older checkpoints hold. Its numbers must never change.

As in `default`, a score's key is an integer that never falls as the score rises. Here it has two
digits: the bin, and the part of that bin. One table counts the bins. The other counts the key
modulo a whole number of bins, and so gives an upper bound on each part. `division` reads them.
"""

import dataclasses
import functools
from typing import Any

import numpy as np

from jaxauc._src.grids.division import Digit, DividedGrid
from jaxauc._src.grids.key import HALF, INFINITY, MonotoneKey
from jaxauc._src.numerics.backends import Array, namespace, ordinal
from jaxauc._src.tally import Tables

# The octaves from `2 ** start` to `2 ** stop`, with `2 ** density` bins in each.
type Runs = tuple[tuple[int, int, int], ...]


@dataclasses.dataclass(frozen=True)
class KeyV1(MonotoneKey):
    residues: int  # Bins that lie this many apart share their parts' slots.
    near_half: int  # This many floats on each side of 1/2 have a key of their own.
    magnitude: Runs  # Over |x|.
    below_one: Runs  # Over 1 - |x|.
    above_one: Runs  # Over |x| - 1.
    negative: Runs  # Negative scores get half the density of the terms above, except in these.

    def __call__(self, number: Array) -> Array:
        xp = namespace(number)
        # `~number` is the magnitude less one float, so negative bins too include their lower edge.
        positive, negative = self._distances(xp.where(number < 0, ~number, number))
        below_zero = xp.where(number <= -INFINITY, 0, self._zero - 1 - negative)
        return xp.where(number < 0, below_zero, self._zero + positive)

    def _distances(self, bits: Array) -> tuple[Any, Any]:
        """How many keys lie between 0 and a positive, and a negative, score of this magnitude."""

        def keys(bits: Array, runs: Runs, rising: bool = True) -> Any:
            total: Any = 0
            for start, stop, density in runs:
                low, high = (start + 127) << 23, (stop + 127) << 23
                floats = bits.clip(low, high) - low if rising else high - bits.clip(low, high)
                total += floats >> (23 - density - self.low_bits)
            return total

        size = bits.view(np.float32)
        steps = keys(bits, self.magnitude) + keys((size - 1).view(np.int32), self.above_one)
        steps += keys((1 - size).view(np.int32), self.below_one, rising=False)
        steps += (bits - (HALF - self.near_half)).clip(0, 2 * self.near_half)
        return steps, (steps + keys(bits, self.negative)) >> 1

    @functools.cached_property
    def _zero(self) -> int:
        """The key of 0: the first edge of a bin that leaves room for the negative scores."""
        negative_keys = int(self._distances(np.array([INFINITY], np.int32))[1][0])
        negative_keys += 2  # One is for the distance of 0, and one for -inf.
        return -(-negative_keys >> self.low_bits) << self.low_bits

    @functools.cached_property
    def num_bins(self) -> int:
        return -(-super().num_bins // self.residues) * self.residues


@dataclasses.dataclass(frozen=True)
class GridV1(DividedGrid):
    resolution: str
    key: KeyV1
    num_divided: int  # How many bins a reader divides.

    @property
    def setting(self) -> str:
        return f"v1,grid={self.resolution}"

    @property
    def table_sizes(self) -> tuple[int, ...]:
        return self.key.num_bins, self.key.residues << self.key.low_bits

    def bins(self, scores: Array) -> tuple[Array, ...]:
        key = self.key(ordinal(scores)).astype(np.uint32)
        return key >> self.key.low_bits, key % self.table_sizes[1]

    def by_hash_bit(self, table: Array) -> tuple[Array, Array]:
        # This format has no hash, so every bin looks like a tie. It is taken for one only if one
        # part's slot holds its mass with little enough to spare, as `most_misfit` below says.
        return table, namespace(table).zeros_like(table)

    def digits(self, tables: Tables) -> list[Digit]:
        key = self.key
        return [Digit(key, key.low_bits, 0, self.num_divided, (tables(1),), most_misfit=1)]

    def may_be_ties(self, by_hash_bit: list[Array], is_divided: Array) -> Array:
        return is_divided


_MAGNITUDES = (
    ((-127, -23, 2), (-23, -10, 6), (-10, -1, 8), (0, 32, 7), (32, 128, 1)),
    ((-127, -23, 0), (-23, -8, 4), (-8, -1, 6), (0, 8, 6), (8, 24, 4), (24, 128, -1)),
    ((-127, -19, -2), (-19, -1, 4), (0, 8, 4), (8, 24, 2), (24, 128, -2)),
)
# Each key below has `low_bits`, and then the fields of `KeyV1` in order.
_HIGH = KeyV1(
    8, 59, 4096, _MAGNITUDES[0], ((-25, -10, 5), (-10, -1, 8)), ((-24, -6, 3),), ((0, 20, 7),)
)
_MEDIUM = KeyV1(
    7, 31, 1024, _MAGNITUDES[1], ((-25, -8, 3), (-8, -1, 6)), ((-24, -6, 2),), ((0, 8, 6),)
)
_LOW = KeyV1(6, 13, 256, _MAGNITUDES[2], ((-25, -8, 1), (-8, -1, 4)), ((-24, -6, 0),), ((0, 8, 4),))
RESOLUTIONS = {
    "high-v1": GridV1("high", _HIGH, 64),
    "medium-v1": GridV1("medium", _MEDIUM, 32),
    "low-v1": GridV1("low", _LOW, 16),
}
