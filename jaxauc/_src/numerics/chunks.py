"""Takes a large batch a chunk at a time, whatever its shape."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

Carry = TypeVar("Carry")
Arrays = TypeVar("Arrays")

# The rows are dealt into up to this many blocks, and each chunk has a piece of every block.
# `jit(in_shardings=...)` shards the first axis unknown to the trace, and a cut would gather it.
_BLOCKS = 16


def fold(
    step: Callable[[Carry, Arrays], Carry],
    carry: Carry,
    arrays: Arrays,
    shape: tuple[int, ...],
    chunk_size: int,
) -> Carry:
    """Calls `step` on chunks of at most about `chunk_size` entries, which cover `shape` once.

    Each array broadcasts to `shape` and has its rank. A chunk has three axes, and keeps the last.
    """
    *leading, width = shape
    blocks = math.gcd(shape[0], _BLOCKS) if leading else 1
    per_block = math.prod(leading) // blocks
    # A power of two, as XLA does not vectorise over a dynamic slice of odd length.
    length = 2 ** (max(min(chunk_size // (blocks * width), per_block), 1).bit_length() - 1)

    def cutter(x: jax.Array) -> Callable[[jax.Array | int, int], jax.Array]:
        """A function from the start and the length of a chunk to that chunk of `x`."""
        *own, last = x.shape
        if math.prod(own) == 1:
            return lambda start, length: x.reshape(1, 1, last)
        # XLA would copy a loop's operand to move an axis of size 1.
        flat = x.reshape(blocks, -1) if own == leading and blocks > 1 else x.ravel()

        def sliced(start: jax.Array | int, length: int) -> jax.Array:
            piece = lax.dynamic_slice_in_dim(
                flat, start * last, length * last, flat.ndim - 1, allow_negative_indices=False
            )
            return piece.reshape(blocks, length, last)

        def looked_up(start: jax.Array | int, length: int) -> jax.Array:
            """For an array that would be as large as the batch if it were broadcast first."""
            block, row = (lax.broadcasted_iota(jnp.int32, (blocks, length), i) for i in (0, 1))
            index = jnp.unravel_index(block * per_block + start + row, leading)
            return flat.reshape(x.shape).at[index].get(mode="clip")

        return sliced if own == leading else looked_up

    cutters = jax.tree.map(cutter, arrays)

    def visit(carry: Carry, start: jax.Array | int, length: int) -> Carry:
        return step(carry, jax.tree.map(lambda cut: cut(start, length), cutters))

    turns, left = divmod(per_block, length)
    carry = lax.fori_loop(0, turns, lambda i, c: visit(c, i * length, length), carry)
    return visit(carry, turns * length, left) if left else carry
