"""The default grid's key: an integer, made from a float32's bits, that never falls as it rises.

A score's ordinal is its rank among all float32 values. An octave, such as the scores from 1/4 to
1/2, has 2**23 of them. The key is piecewise linear in the ordinal: it rises quickly through octaves
where models put their scores, and slowly elsewhere. Its high bits are the score's bin.
"""

import abc
import dataclasses
import functools
import itertools
from typing import Any

import numpy as np

from jaxauc._src.numerics.backends import Array, from_ordinal, namespace, ordinal
from jaxauc._src.numerics.dispatch import repeat

INFINITY, HALF = 255 << 23, 126 << 23  # The ordinals of +inf and 1/2.
# Ascending scores, and between each two the log2 of the number of bins that an octave gets there.
# So (1, 7, 4, 2, 64) gives 128 bins to each octave from 1 to 4, and 4 bins to each from 4 to 64.
type Runs = tuple[float, ...]


@dataclasses.dataclass(frozen=True)
class MonotoneKey(abc.ABC):
    """What `Key` and the older `v1.KeyV1` share: the edges of their bins, and their inverse."""

    low_bits: int  # How many bits of a key come after its bin.

    @abc.abstractmethod
    def __call__(self, number: Array) -> Array:
        """The key of each ordinal, as int32."""

    @functools.cached_property
    def num_bins(self) -> int:
        return int(self(np.array([INFINITY], np.int32))[0] >> self.low_bits) + 1

    @functools.cached_property
    def edges(self) -> Any:
        """The lowest ordinal of each bin, and then one past that of +inf."""
        return MonotoneKey.lowest(self, np.arange(self.num_bins + 1, dtype="i4") << self.low_bits)

    def lowest(self, keys: Array) -> Array:
        """The lowest ordinal whose key reaches each of `keys`. It is a binary search."""
        xp = namespace(keys)

        def descend(step: Array, found: Array) -> Array:
            # Three strides of 2**30 come first, as the ordinals span nearly 2**32.
            stride = np.int32(2**30) >> xp.maximum(step - 2, 0).astype(np.int32)
            lower = xp.maximum(found, stride - INFINITY) - stride
            return xp.where(self(lower) >= keys, lower, found)

        return repeat(33, descend, keys * 0 + (INFINITY + 1))


@dataclasses.dataclass(frozen=True)
class Key(MonotoneKey):
    """Spends bins where models put their scores. 0, 1/2, 1 and each infinity have a bin alone."""

    of_score: tuple[Runs, ...]  # Octaves of the score, from which those near 1 are left out.
    # Octaves of the score less 1. They give 0.999 and 0.9999 as many bins between them as 0.001 and
    # 0.0001 have, so that confident probabilities stay apart.
    of_score_less_one: tuple[Runs, ...]

    def __call__(self, number: Array) -> Array:
        # Every run spans whole bins, so the end of each, such as 0 or 1/2, is the lowest score of a
        # bin. Just past these three the key jumps by a bin, which leaves them alone there. Nothing
        # lies past +inf, and the float after 1 is already an octave into its run.
        steps = sum((number > alone).astype(np.int32) for alone in (-INFINITY, 0, HALF))
        near_one = self._keys_up_to(ordinal(from_ordinal(number) - 1), self.of_score_less_one)
        return (steps << self.low_bits) + self._keys_up_to(number, self.of_score) + near_one

    def _keys_up_to(self, number: Array, all_runs: tuple[Runs, ...]) -> Any:
        """How many keys the runs spend on the floats below each ordinal."""
        keys: Any = 0
        for runs in all_runs:
            ends = itertools.pairwise(ordinal(np.array(runs[::2], np.float32)).tolist())
            for (start, stop), density in zip(ends, runs[1::2], strict=True):
                floats, shift = number.clip(start, stop) - start, int(density) + self.low_bits - 23
                keys += floats << shift if shift > 0 else floats >> -shift
        return keys

    def lowest(self, keys: Array) -> Array:
        """The same with no search, since a bin's floats are evenly spaced over its keys.

        A bin has a power of two floats, or one fewer if its lowest float has a bin of its own. So
        the floats are counted down from the bin's top.
        """
        xp, bins = namespace(keys), (keys >> self.low_bits).clip(max=self.num_bins - 1)
        shifts = np.frexp((np.diff(self.edges) - 1).clip(0))[1] - self.low_bits
        bottom, top, shift = (xp.take(x, bins) for x in (self.edges, self.edges[1:], shifts))
        keys_above = ((bins + 1) << self.low_bits) - keys
        return xp.maximum(bottom, top - (keys_above << shift.clip(0) >> (-shift).clip(0)))
