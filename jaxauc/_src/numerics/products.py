"""Histograms with no scatter or gather, for hardware on which those are serial.

A row's index is split into a high and a low half. The product of their one-hot codes, summed over
the rows, is the histogram. Small whole numbers in bfloat16 are summed exactly in float32.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxauc._src.numerics import chunks, limbs, scatters
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.numerics.scatters import Entries

# A table of up to this many places is compared with each row, with no product.
_SMALL = 512
_LOW_BITS = 8
# A bfloat16 holds every digit of this many bits, and a float32 the sum of this many rows of them.
_DIGIT_BITS, _MOST_ROWS = 8, 2**14
# The one-hot codes of a chunk have about this many entries, if the compiler writes them out.
CHUNK_SIZE = 2**24
_product = functools.partial(jnp.einsum, precision="default")


def histogram(entries: Entries, size: int) -> Limbs:
    """As `scatters.histogram`, with a table for each index of the last axis: `(columns, size)`."""
    shape = entries.places.shape
    code_size = size if size <= _SMALL else (size >> _LOW_BITS) + 2**_LOW_BITS
    chunk_size = min(CHUNK_SIZE // code_size, _MOST_ROWS * shape[-1])
    if entries.places.size <= chunk_size:
        return _of_chunk(entries, size)

    def add(sums: Limbs, chunk: Entries) -> Limbs:
        return limbs.add(sums, _of_chunk(chunk, size))

    # Made from the batch, so that inside `shard_map` they vary as it does.
    zeros = jnp.zeros_like(
        entries.places + entries.amounts.astype(jnp.int32), jnp.float32, (shape[-1], size)
    )
    return chunks.fold(add, (zeros, zeros), entries, shape, chunk_size)


def _of_chunk(entries: Entries, size: int) -> Limbs:
    places, amounts = entries
    rows = tuple(range(places.ndim - 1))
    if size <= _SMALL:
        hot = _one_hot(places, size, jnp.bool)

        def add_up(values: jax.Array) -> jax.Array:
            return jnp.where(hot, values[..., None], 0).sum(rows, values.dtype)

        def look_up(table: jax.Array) -> jax.Array:
            return jnp.where(hot, jnp.expand_dims(table, rows), 0).sum(-1)
    else:
        high = _one_hot(places >> _LOW_BITS, -(-size >> _LOW_BITS), jnp.float32)
        low = _one_hot(places & (2**_LOW_BITS - 1), 2**_LOW_BITS, jnp.float32)

        def add_up(values: jax.Array) -> jax.Array:
            table = _product("...ch,...cl->chl", high * _rounded(values)[..., None], low)
            return lax.collapse(table, 1)[:, :size].astype(values.dtype)

        def look_up(table: jax.Array) -> jax.Array:
            table = jnp.pad(_rounded(table), [(0, 0), (0, -size % 2**_LOW_BITS)])
            square = table.reshape(len(table), -1, 2**_LOW_BITS)
            found = _product("...ch,chl->...cl", high, square)
            return (found * low).sum(-1)

    if amounts.dtype == jnp.int32:
        return limbs.from_int32(add_up(amounts))
    # A rough first sum sets the scale of each place's digits, so that a light place keeps its own.
    scale = scatters.power_of_two(1.01 * add_up(amounts))
    num_rows = places.size // places.shape[-1]
    return scatters.in_digits(add_up, amounts, look_up(scale), scale, num_rows, _DIGIT_BITS)


def _rounded(x: jax.Array) -> jax.Array:
    """As a TPU rounds the operands of a product, to bfloat16, so that every platform agrees."""
    return lax.reduce_precision(x.astype(jnp.float32), exponent_bits=8, mantissa_bits=7)


def _one_hot(index: jax.Array, size: int, dtype: jax.typing.DTypeLike) -> jax.Array:
    number = lax.broadcasted_iota(index.dtype, (*index.shape, size), index.ndim)
    return (index[..., None] == number).astype(dtype)
