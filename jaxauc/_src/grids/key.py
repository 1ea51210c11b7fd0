"""The default grid's key: a monotone integer made from the bits of a float32.

The numbers in `HIGH`, `MEDIUM` and `LOW` are part of the stored format.
"""

import dataclasses
import functools
import operator
from typing import NamedTuple

import numpy as np

from jaxauc._src.numerics.backends import Array, from_ordinal, namespace, ordinal, repeat


def _power_of_two(exponent: int) -> int:
    """The bits of `2.0 ** exponent`, with 0 at exponent -127 and infinity at 128."""
    return (exponent + 127) << 23


_HALF, _INFINITY = _power_of_two(-1), _power_of_two(128)


class Run(NamedTuple):
    """The octaves from `2 ** start` to `2 ** stop`, with `2 ** density` bins in each."""

    start: int
    stop: int
    density: int


@dataclasses.dataclass(frozen=True)
class Key:
    """Spends keys where models put their scores: near 0, at 1/2 and near 1.

    The key is a sum of terms that are each monotone in the score. A bin is `2 ** part_bits` keys.

    Attributes:
      part_bits: How many low bits of the key tell the parts of a bin apart.
      magnitude: Runs over |x|.
      below_one: Runs over 1 - |x|.
      above_one: Runs over |x| - 1.
      near_half: This many floats on each side of 1/2 have a key of their own.
      negative: Negative scores get half the density of the terms above, except in these runs.
    """

    part_bits: int
    magnitude: tuple[Run, ...]
    below_one: tuple[Run, ...]
    above_one: tuple[Run, ...]
    near_half: int
    negative: tuple[Run, ...]

    @functools.cached_property
    def zero(self) -> int:
        """The key of 0: the first bin edge that leaves room for the negative scores and -inf."""
        negative_keys = (self._positive_keys + self._length(self.negative)) // 2 + 2
        return -(-negative_keys >> self.part_bits) << self.part_bits

    @property
    def bins(self) -> int:
        return ((self.zero + self._positive_keys) >> self.part_bits) + 1

    def __call__(self, scores: Array) -> Array:
        """The key of each float32 score, as uint32."""
        return self._of_ordinal(ordinal(scores)).astype(np.uint32)

    def lowest_score(self, keys: Array) -> Array:
        """The lowest float32 whose key reaches each of `keys`, or +inf. It is found bit by bit."""
        xp = namespace(keys)

        def descend(step: Array, found: Array) -> Array:
            # Three strides of 2**30 come first, as the ordinals span nearly 2**32.
            stride = np.int32(2**30) >> xp.maximum(step - 2, 0).astype(np.int32)
            lower = xp.maximum(found, stride - _INFINITY) - stride
            return xp.where(self._of_ordinal(lower) >= keys, lower, found)

        return from_ordinal(repeat(33, descend, keys * 0 + _INFINITY))

    def _of_ordinal(self, number: Array) -> Array:
        xp = namespace(number)
        # `~number` is the magnitude less one float, so negative bins too include their lower edge.
        bits = xp.where(number < 0, ~number, number)
        size = bits.view(np.float32)
        steps = (
            self._rise(bits, self.magnitude)
            + self._fall((1 - size).view(np.int32), self.below_one)
            + self._rise((size - 1).view(np.int32), self.above_one)
            + (bits - (_HALF - self.near_half)).clip(0, 2 * self.near_half)
        )
        negative = self.zero - 1 - ((steps + self._rise(bits, self.negative)) >> 1)
        return xp.where(number < 0, xp.where(number <= -_INFINITY, 0, negative), self.zero + steps)

    def _rise(self, bits: Array, runs: tuple[Run, ...]) -> Array:
        """Keys from the start of the runs up to a float. The bits of a negative float give 0."""
        spans = self._spans(runs)
        terms = (bits.clip(lo, hi) >> shift for lo, hi, shift in spans)
        return functools.reduce(operator.add, terms) - sum(lo >> shift for lo, _, shift in spans)

    def _fall(self, bits: Array, runs: tuple[Run, ...]) -> Array:
        """Keys from the end of the runs down to a float."""
        terms = ((hi - bits.clip(lo, hi)) >> shift for lo, hi, shift in self._spans(runs))
        return functools.reduce(operator.add, terms)

    def _spans(self, runs: tuple[Run, ...]) -> list[tuple[int, int, int]]:
        """The first and last bits of each run, and log2 of the floats that share a key there."""
        return [
            (_power_of_two(run.start), _power_of_two(run.stop), 23 - run.density - self.part_bits)
            for run in runs
        ]

    def _length(self, runs: tuple[Run, ...]) -> int:
        return sum((hi - lo) >> shift for lo, hi, shift in self._spans(runs))

    @property
    def _positive_keys(self) -> int:
        return self._length(self.magnitude + self.below_one + self.above_one) + 2 * self.near_half


HIGH = Key(
    part_bits=8,
    magnitude=(
        Run(-127, -23, 2),
        Run(-23, -10, 6),
        Run(-10, -1, 8),
        Run(0, 32, 7),
        Run(32, 128, 1),
    ),
    below_one=(Run(-25, -10, 5), Run(-10, -1, 8)),
    above_one=(Run(-24, -6, 3),),
    near_half=4096,
    negative=(Run(0, 20, 7),),
)

MEDIUM = Key(
    part_bits=7,
    magnitude=(
        Run(-127, -23, 0),
        Run(-23, -8, 4),
        Run(-8, -1, 6),
        Run(0, 8, 6),
        Run(8, 24, 4),
        Run(24, 128, -1),
    ),
    below_one=(Run(-25, -8, 3), Run(-8, -1, 6)),
    above_one=(Run(-24, -6, 2),),
    near_half=1024,
    negative=(Run(0, 8, 6),),
)

LOW = Key(
    part_bits=6,
    magnitude=(Run(-127, -19, -2), Run(-19, -1, 4), Run(0, 8, 4), Run(8, 24, 2), Run(24, 128, -2)),
    below_one=(Run(-25, -8, 1), Run(-8, -1, 4)),
    above_one=(Run(-24, -6, 0),),
    near_half=256,
    negative=(Run(0, 8, 4),),
)
