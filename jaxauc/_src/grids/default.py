"""How the default grid counts. Every number here but `divided` is part of the stored format.

A score's key has three digits: its bin, its part and its leaf. Its sign is one bit of its hash.
The four tables count the bin by sign, (bin, part) modulo a prime by sign, (bin, part) modulo a
second prime, and the whole key modulo a third. Many parts or leaves share a slot, so a slot is only
a ceiling on the mass of each.
"""

import dataclasses
from math import inf

import numpy as np
from jax import lax

from jaxauc._src.grids import division
from jaxauc._src.grids.cells import Digit
from jaxauc._src.grids.key import Key
from jaxauc._src.numerics.backends import Array
from jaxauc._src.numerics.floats import ordinal


@dataclasses.dataclass(frozen=True)
class DefaultGrid(division.DividedGrid):
    resolution: str
    key: Key
    leaf_bits: int
    # Each is far from a multiple of the parts in a bin, so that round scores spread over the slots.
    primes: tuple[int, int, int]
    divided: tuple[int, int]  # How many bins, and then how many parts, a reader divides.

    @property
    def setting(self) -> str:
        return f"v2,grid={self.resolution}"

    @property
    def table_sizes(self) -> tuple[int, ...]:
        return 2 * self.key.num_bins, 2 * self.primes[0], *self.primes[1:]

    def bins(self, scores: Array) -> tuple[Array, ...]:
        number = ordinal(scores)
        # The sign is the top bit after two multiplications, by Knuth's and MurmurHash3's factors.
        mixed = number.astype(np.uint32) * np.uint32(0x9E3779B1)
        sign = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B) >> 31
        # Both are worked out once, in one word, and not again for each table.
        word = lax.optimization_barrier(self.key(number).astype(np.uint32) << 1 | sign)
        key, sign = word >> 1, word & 1
        return (
            (key >> self.key.low_bits) + sign * self.key.num_bins,
            (key >> self.leaf_bits) % self.primes[0] + sign * self.primes[0],
            (key >> self.leaf_bits) % self.primes[1],
            key % self.primes[2],
        )

    def by_hash_bit(self, table: Array) -> tuple[Array, Array]:
        half = table.shape[-1] // 2
        return table[..., :half], table[..., half:]

    def digits(self, tables: list[Array]) -> list[Digit]:
        part_bits, by_sign = self.key.low_bits - self.leaf_bits, self.by_hash_bit(tables[1])
        parts = Digit(self.key, part_bits, self.leaf_bits, self.divided[0], tables[2], by_sign)
        return [parts, Digit(self.key, self.leaf_bits, 0, self.divided[1], tables[3])]


_HIGH = Key(
    low_bits=16,
    of_score=(
        (-inf, 2, -(2**32), 5, -(2**16), 7, -(2**-8), 4, -(2**-24), 1, 0),
        (0, 2, 2**-24, 6, 2**-8, 8, 1 / 2),
        (1 + 2**-7, 7, 2**32, 2, inf),
    ),
    of_score_less_one=((-1 / 2, 8, -(2**-8), 4, -(2**-25)), (2**-24, 3, 2**-7)),
)
_MEDIUM = Key(
    low_bits=15,
    of_score=(
        (-inf, -2, -(2**20), 3, -(2**4), 6, -(2**-3), 3, -(2**-15), -2, 0),
        (0, 0, 2**-126, -1, 2**-24, 4, 2**-8, 6, 1 / 2),
        (1 + 2**-6, 6, 2**6, 3, 2**32, -1, inf),
    ),
    of_score_less_one=((-1 / 2, 6, -(2**-8), 2, -(2**-25)), (2**-24, 2, 2**-6)),
)
_LOW = Key(
    low_bits=13,
    of_score=(
        (-inf, -2, -(2**4), 4, -(2**-3), -2, 0),
        (0, 0, 2**-126, -2, 2**-22, 2, 2**-8, 4, 1 / 2),
        (1 + 2**-4, 4, 2**6, 1, 2**32, -2, inf),
    ),
    of_score_less_one=((-1 / 2, 4, -(2**-8), 0, -(2**-25)), (2**-24, 0, 2**-4)),
)
RESOLUTIONS = {
    "high": DefaultGrid("high", _HIGH, 8, (7523, 11161, 10079), (64, 16)),
    "medium": DefaultGrid("medium", _MEDIUM, 8, (2383, 3631, 2467), (32, 8)),
    "low": DefaultGrid("low", _LOW, 7, (599, 863, 617), (16, 4)),
}
