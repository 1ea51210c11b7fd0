"""How the default grid counts a row. `division` says how the counts are read.

A score's key is an integer of three digits: its bin, its part of that bin, and its leaf of that
part. A slot for every leaf would take gigabytes, so each row is counted in four small tables:

    0   by its bin, and by one bit of a hash of its score
    1   by its bin and part, modulo a prime, and by that hash bit
    2   by its bin and part, modulo a second prime
    3   by its whole key, modulo a third prime

In tables 0 and 1, all the slots of hash bit 0 come first. Equal scores have equal hash bits, which
is how a reader tells a tie from a crowd of close scores. Every number here but `num_divided` is
part of the stored format, and must never change.
"""

import dataclasses
from math import inf

import numpy as np
from jax import lax

from jaxauc._src.grids.division import Digit, DividedGrid
from jaxauc._src.grids.key import Key
from jaxauc._src.numerics.backends import Array, ordinal
from jaxauc._src.tally import Tables


@dataclasses.dataclass(frozen=True)
class DefaultGrid(DividedGrid):
    resolution: str
    key: Key
    leaf_bits: int  # The width of the key's last digit.
    # Each is far from a multiple of the parts in a bin. Round scores all lie in the first part of
    # their bins, and would otherwise pile up in a few slots.
    primes: tuple[int, int, int]
    # How many bins, and then how many parts, a reader divides. Its time grows with these.
    num_divided: tuple[int, int]

    @property
    def setting(self) -> str:
        return f"v2,grid={self.resolution}"

    @property
    def table_sizes(self) -> tuple[int, ...]:
        return 2 * self.key.num_bins, 2 * self.primes[0], *self.primes[1:]

    def bins(self, scores: Array) -> tuple[Array, ...]:
        number = ordinal(scores)
        # The hash bit is the top bit after multiplications by Knuth's and MurmurHash3's factors.
        mixed = number.astype(np.uint32) * np.uint32(0x9E3779B1)
        bit = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B) >> 31
        # Without the barrier, XLA would work out the key and the bit again for each table.
        word = lax.optimization_barrier(self.key(number).astype(np.uint32) << 1 | bit)
        key, bit = word >> 1, word & 1
        return (
            (key >> self.key.low_bits) + bit * self.key.num_bins,
            (key >> self.leaf_bits) % self.primes[0] + bit * self.primes[0],
            (key >> self.leaf_bits) % self.primes[1],
            key % self.primes[2],
        )

    def by_hash_bit(self, table: Array) -> tuple[Array, Array]:
        half = table.shape[-1] // 2
        return table[..., :half], table[..., half:]

    def digits(self, tables: Tables) -> list[Digit]:
        part_bits, (bins, parts) = self.key.low_bits - self.leaf_bits, self.num_divided
        of_parts = tables(2), *self.by_hash_bit(tables(1))
        part = Digit(self.key, part_bits, self.leaf_bits, bins, of_parts)
        return [part, Digit(self.key, self.leaf_bits, 0, parts, (tables(3),))]


# `key.Runs` says how to read these. For example, `2**-8, 8, 1 / 2` gives each octave from 2**-8 to
# 1/2 its 2**8 bins.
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
