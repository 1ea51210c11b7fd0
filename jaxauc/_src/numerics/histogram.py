"""The histogram of one batch, with no drift. A float32 scatter of 1e7 weights can be 4% off.

A CPU or GPU scatters counts into int32, and weights into float64. A TPU has no float64, and takes a
scatter one entry at a time, so for all but large tables it gets matrix products. There a place (an
index into the histogram) is split into a row and a column of a square table. The product of their
one-hot codes, summed over the entries, is the histogram. The product is of int8 and the sum is
int32, so counts are exact. Weights are cut into digits, and each digit is counted in the same way.
"""

import functools
import math
from collections.abc import Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.numerics import collectives, limbs
from jaxauc._src.numerics.backends import Array, is_static
from jaxauc._src.numerics.limbs import Limbs

# Counts within one batch are int32.
MAX_ROWS = 2**30


class Entries(NamedTuple):
    """Each amount is added at each of its places, as a row is counted in each table of a grid.

    The entries of a batch keep its shape, because flattening a sharded array can gather it. Flat
    entries are whole on every device.

    Attributes:
      places: Arrays of int32 indices, each shaped like `amounts`.
      amounts: Counts of 0 or 1 as int32, or non-negative float32 weights.
    """

    places: tuple[jax.Array, ...]
    amounts: jax.Array

    @property
    def size(self) -> int:
        """The number of additions."""
        return len(self.places) * self.amounts.size

    @property
    def are_counts(self) -> bool:
        return self.amounts.dtype == jnp.int32

    def stacked(self) -> tuple[jax.Array, jax.Array]:
        """All the places in one array, with a new last axis, and the amount of each."""
        places = jnp.stack(self.places, -1)
        return places, jnp.broadcast_to(self.amounts[..., None], places.shape)


def scatter_add(table: jax.Array, entries: Entries) -> jax.Array:
    """Adds the entries in the table's own type. A place past the end of the table adds nothing."""
    amounts, axes = entries.amounts.astype(table.dtype), lax.ScatterDimensionNumbers((), (0,), (0,))
    for places in entries.places:
        table = lax.scatter_add(table, places[..., None], amounts, axes)
    return table


def histogram(entries: Entries, size: int, axis_name: Hashable | None = None) -> Limbs:
    """The sum of the amounts at each of `size` places, over all devices along `axis_name`."""
    sums = lax.platform_dependent(
        cpu=functools.partial(_by_scatter, entries, size),
        tpu=functools.partial(_on_tpu, entries, size),
        default=functools.partial(_by_one_scatter, entries, size),
    )
    sums = collectives.psum(sums, axis_name)
    return limbs.from_int32(sums) if entries.are_counts else sums


def _by_scatter(entries: Entries, size: int) -> jax.Array | Limbs:
    """Counts as int32, or weights as limbs."""
    if entries.are_counts:
        return scatter_add(jnp.zeros(size, jnp.int32), entries)
    # This works whether or not the program has turned x64 on.
    with jax.enable_x64(True):
        return limbs.from_float64(scatter_add(jnp.zeros(size, jnp.float64), entries))


def _by_one_scatter(entries: Entries, size: int) -> jax.Array | Limbs:
    """`_by_scatter` in one kernel. It skips amounts of 0, which would each cost a GPU an atomic."""
    places, amounts = entries.stacked()
    return _by_scatter(Entries((jnp.where(amounts == 0, size, places),), amounts), size)


def sum_runs(run: Array, weights: Array, size: int | None = None) -> Array:
    """`bincount` of non-negative floats. On a device its default length is that of `run`."""
    if isinstance(run, np.ndarray):
        return np.bincount(run, weights, size or 0).astype(np.float64, copy=False)
    return histogram(Entries((run,), jnp.asarray(weights)), size or run.shape[0])[0]


# A product costs each entry one multiplication for every place in the table. A TPU v4 does about
# twice this many in the 15 ns that it takes to scatter an entry.
_LARGEST_TABLE = 2**20
# The compiler may write the one-hot codes to memory, where this many entries take 1 or 2 GiB.
_MOST_CODES = 2**30


def _on_tpu(entries: Entries, size: int) -> jax.Array | Limbs:
    """The sum at each place: of counts as int32, or of weights as limbs."""
    places, amounts = entries.stacked()
    devices = collectives.num_shards(places) if entries.amounts.ndim > 1 else 1
    pays = is_static(places.size) and size <= _LARGEST_TABLE
    pays = pays and places.size * 2 * _side(size) <= _MOST_CODES * devices
    method = _Product if pays else _Scatter

    def of_block(places: jax.Array, amounts: jax.Array) -> jax.Array | Limbs:
        how = method(places, size)
        return how.add_up(amounts) if entries.are_counts else _in_digits(how, amounts)

    # Each device finishes the table of its own block of rows, so that it sends only that table.
    blocks = math.gcd(places.shape[0], devices) if is_static(places.shape[0]) else 1
    split = (x.reshape(blocks, x.shape[0] // blocks, *x.shape[1:]) for x in (places, amounts))
    return jax.tree.map(lambda tables: tables.sum(0, tables.dtype), jax.vmap(of_block)(*split))


def _side(size: int) -> int:
    """The side of the smallest square that holds a table."""
    return math.isqrt(max(size - 1, 0)) + 1


class _Product(NamedTuple):
    """Moves values between entries and their places by matrix products."""

    places: jax.Array
    size: int
    digit_bits: int = 7  # An int8 holds every digit of this many bits.

    def add_up(self, values: jax.Array) -> jax.Array:
        """The sum at each place: exact for int32 digits, and to within 1% for floats."""
        narrow = values.astype(jnp.int8 if values.dtype == jnp.int32 else jnp.bfloat16)
        row, column = self._codes(narrow.dtype)
        square = jnp.tensordot(
            row * narrow[..., None],
            column,
            (tuple(range(values.ndim)),) * 2,
            precision="default",
            preferred_element_type=values.dtype,
        )
        return square.ravel()[: self.size]

    def look_up(self, table: jax.Array) -> jax.Array:
        """Each entry's value in a table of powers of two, which no precision rounds."""
        side, (row, column) = _side(self.size), self._codes(table.dtype)
        square = jnp.pad(table, (0, side**2 - self.size)).reshape(side, side)
        return (jnp.tensordot(row, square, 1, precision="default") * column).sum(-1)

    def _codes(self, dtype: jax.typing.DTypeLike) -> list[jax.Array]:
        side = _side(self.size)
        numbers = lax.broadcasted_iota(jnp.int32, (*self.places.shape, side), self.places.ndim)
        halves = (f(self.places, jnp.int32(side)) for f in (lax.div, lax.rem))
        return [(half[..., None] == numbers).astype(dtype) for half in halves]


class _Scatter(NamedTuple):
    """The same by a scatter and a gather, where products do not pay."""

    places: jax.Array
    size: int
    digit_bits: int = 23  # A float32 holds every digit of this many bits.

    def add_up(self, values: jax.Array) -> jax.Array:
        return scatter_add(jnp.zeros(self.size, values.dtype), Entries((self.places,), values))

    def look_up(self, table: jax.Array) -> jax.Array:
        return table.at[self.places].get(mode="clip")


def _in_digits(method: _Product | _Scatter, weights: jax.Array) -> Limbs:
    """Sums weights through exact int32 sums of their digits.

    A rough first sum sets the scale of each place, so that a light place keeps its own precision.
    Enough digits are kept that all the rest come to under 2**-24 of that scale.
    """
    # The sum of n digits takes log2(n) more bits than one does, and must fit in an int32.
    headroom = max((weights.size if is_static(weights.size) else MAX_ROWS) - 1, 1).bit_length()
    bits = min(max(30 - headroom, 1), method.digit_bits)
    # The rough sum can be 1% too low, and the scale must not be.
    scale = _power_of_two_above(1.01 * method.add_up(weights))

    def add_digit(rest: jax.Array, unit: jax.Array) -> tuple[jax.Array, Limbs]:
        shifted = rest * 2.0**bits
        digit = jnp.floor(shifted)
        high, low = limbs.from_int32(method.add_up(digit.astype(jnp.int32)))
        return shifted - digit, (high * unit, low * unit)

    units = [2.0 ** -(bits + start) for start in range(0, 24 + headroom, bits)]
    shares = weights / method.look_up(scale)
    _, by_digit = lax.scan(add_digit, shares, jnp.array(units, jnp.float32), unroll=True)
    rounded, remainder = limbs.total(by_digit, 0)
    return rounded * scale, remainder * scale


def _power_of_two_above(x: jax.Array) -> jax.Array:
    """The least power of two that reaches `x`, within the normal floats. It scales exactly."""
    bits = x.clip(2.0**-126, 2.0**126).view(jnp.int32)
    return ((bits + 0x7FFFFF) & ~0x7FFFFF).view(jnp.float32)
