"""Grids of given thresholds, where a row is positive when `score > threshold`, as in TensorFlow."""

import abc
import dataclasses
import functools
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src import settings
from jaxauc._src.inputs.conversion import as_array, for_device
from jaxauc._src.numerics.backends import Array, ArrayLike, from_ordinal, namespace, opaque, ordinal
from jaxauc._src.numerics.dispatch import is_traced
from jaxauc._src.numerics.indexing import search
from jaxauc._src.tally import Grid, Split, Tables, Tally, TallyReader

_TINY = np.finfo(np.float32).tiny
# Up to this many bins, the products in `_even_bin` are sure to fit in 32 bits.
_MAX_ARITHMETIC_BINS = 2**18
# On a CPU, an unrolled search takes time to compile in proportion to the number of edges.
_MAX_UNROLLED_EDGES = 256


class FixedGrid(Grid):
    """One table: a bin on each side of every inner threshold, and one for +inf."""

    @property
    @abc.abstractmethod
    def inner_thresholds(self) -> np.ndarray:
        """Float32, ascending and distinct."""

    @functools.cached_property
    def edges(self) -> np.ndarray:
        """The lowest score of each bin. The last bin is for +inf, which no threshold excludes."""
        with np.errstate(over="ignore"):
            above = np.nextafter(self.inner_thresholds, np.float32(np.inf))
        # A subnormal edge would let 0 pass `score >= edge` on XLA's CPU backend.
        above[(above > 0) & (above < _TINY)] = _TINY
        lowest = 0 if self.needs_unit_interval else -np.inf
        return np.concatenate([[lowest], above, [np.inf]], dtype=np.float32)

    def bins(self, scores: Array) -> tuple[Array, ...]:
        def by(method: str) -> jax.Array:
            edges = ordinal(self.edges[1:])
            return jnp.searchsorted(edges, ordinal(scores), "right", method=method)

        on_cpu = "scan" if len(self.edges) > _MAX_UNROLLED_EDGES else "scan_unrolled"
        found = lax.platform_dependent(
            cpu=lambda: by(on_cpu),
            # A TPU's look-ups are slow, so there each score is compared with every edge.
            tpu=lambda: by("compare_all"),
            default=lambda: by("scan_unrolled"),
        )
        return (found.astype(jnp.uint32),)

    def read[T](self, tables: Tables, split: Split, reader: TallyReader[T], padded: bool) -> T:
        xp, (negatives, positives) = namespace(table := tables(0)), table[..., ::-1]
        lowest = self.edges[::-1]
        highest = np.r_[lowest[:1], from_ordinal(ordinal(lowest[:-1]) - 1)]
        low, high = (xp.broadcast_to(x, positives.shape) for x in opaque((lowest, highest), table))
        return reader(Tally(positives, negatives, low, high, order_bias=split.order_bias))

    def snap(self, thresholds: Array) -> Array:
        """The nearest edge. For one of the grid's own thresholds, that is the next float up."""
        xp = namespace(thresholds)
        after = search(ordinal(self.edges), ordinal(thresholds)).clip(1, len(self.edges) - 1)
        below, above = xp.take(self.edges, after - 1), xp.take(self.edges, after)
        # The edge at +inf stands for TensorFlow's last threshold, just past 1, so it is that near.
        reach = xp.minimum(above, 1) if self.needs_unit_interval else above
        nearer_above = (thresholds >= reach) | (reach - thresholds < thresholds - below)
        return xp.where(nearer_above, above, below)


@dataclasses.dataclass(frozen=True)
class EvenGrid(FixedGrid):
    """TensorFlow's grid, which divides [0, 1] evenly. Its two ends count as thresholds."""

    num_thresholds: int
    needs_unit_interval: ClassVar[bool] = True

    @property
    def setting(self) -> str:
        return f"v1,grid=even-{self.num_thresholds}"

    @property
    def table_sizes(self) -> tuple[int, ...]:
        return (self.num_thresholds,)

    @property
    def inner_thresholds(self) -> np.ndarray:
        # They are worked out in float64 and then rounded, as TensorFlow does.
        steps = self.num_thresholds - 1
        return (np.arange(1, steps) / steps).astype(np.float32)

    def bins(self, scores: Array) -> tuple[Array, ...]:
        if self.num_thresholds - 1 > _MAX_ARITHMETIC_BINS:
            return super().bins(scores)
        return (_even_bin(scores, self.num_thresholds - 1),)


def _even_bin(scores: Array, steps: int) -> jax.Array:
    """How many of the thresholds `float32(i / steps)`, from i = 1, lie below a score in [0, 1].

    `i / steps` rounds to less than the score just when it is less than the midpoint between the
    score and the float before it. So the answer is `floor(steps * midpoint)`, which integers give
    exactly on every platform, with no look-up.
    """
    chex.assert_scalar_in(steps, 1, _MAX_ARITHMETIC_BINS)
    before = (jnp.maximum(ordinal(scores), 1) - 1).astype(jnp.uint32)
    # This is the mantissa with its leading 1, and one more bit for the half. So its unit is
    # 2 ** (exponent - 151), for a bias of 127 and 24 bits. Times `steps` it could overflow, so its
    # low 12 bits are multiplied apart.
    midpoint = ((before & 0x7FFFFF) << 1) | 0x1000001
    product = (midpoint >> 12) * steps + (((midpoint & 0xFFF) * steps) >> 12)
    return product >> jnp.minimum(151 - 12 - (before >> 23), 31)


@dataclasses.dataclass(frozen=True)
class CustomGrid(FixedGrid):
    """A user's thresholds, known by their digest."""

    digest: str
    needs_unit_interval: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if settings.recall(self.digest) is None:
            raise ValueError(
                f"A state of {self.setting} came without its thresholds, which a checkpoint does "
                "not hold. Restore it with `jaxauc.init(thresholds=...)` as the target, or call "
                "that once, with the same thresholds, before you open it."
            )

    @classmethod
    def of(cls, thresholds: ArrayLike) -> "CustomGrid":
        if is_traced(thresholds):
            raise ValueError("thresholds are static; got a traced array. Make them with NumPy.")
        values = np.asarray(for_device(as_array("thresholds", thresholds)), np.float32)
        if values.ndim > 1 or values.size == 0 or not np.isfinite(values).all():
            raise ValueError(
                f"thresholds must be a list of one or more finite float32 values; got {values}."
            )
        distinct = np.unique(values + np.float32(0))  # Adding 0 turns -0.0 into 0.0.
        return cls(settings.remember(distinct.astype("<f4").tobytes()))

    @property
    def setting(self) -> str:
        return f"v1,grid=custom-{self.digest}"

    @property
    def table_sizes(self) -> tuple[int, ...]:
        return (len(self.inner_thresholds) + 2,)

    @property
    def inner_thresholds(self) -> np.ndarray:
        return np.frombuffer(settings.recall(self.digest) or b"", "<f4")
