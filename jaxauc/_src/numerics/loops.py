"""Loops and branches, for NumPy and JAX alike."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.numerics.backends import Array, namespace
from jaxauc._src.numerics.collectives import manual_axes
from jaxauc._src.numerics.dispatch import is_on_host, is_traced, to_host

# `each_in_turn` makes this many calls together, or on an accelerator as many as fill this room.
_AT_ONCE, _ACCELERATOR_ROOM = 8, 2**26


def repeat(times: int, step: Callable[[Any, Any], Any], start: Any) -> Any:
    """Applies `step(turn, x)` this many times. An accelerator gets unrolled code and no loop."""
    if namespace(*jax.tree.leaves(start)) is jnp:
        loop = functools.partial(lax.fori_loop, 0, times, step, start)
        return lax.platform_dependent(cpu=loop, default=functools.partial(loop, unroll=True))
    return functools.reduce(lambda x, turn: step(turn, x), np.arange(times), start)


def each_row(function: Callable[..., Any], *arrays: Array) -> Any:
    """`jax.vmap` of a function, or on the host a loop."""
    if isinstance(arrays[0], jax.Array):
        return jax.vmap(function)(*arrays)
    return each_in_turn(lambda rows: function(*rows), arrays)


def each_in_turn(function: Callable[[Any], Any], tree: Any, *, size: int = 1) -> Any:
    """Maps a function over a first axis, a few calls at a time. Each has arrays of `size`."""
    leaves = jax.tree.leaves(tree)
    if namespace(*leaves) is np:
        each = [function(jax.tree.map(operator.itemgetter(i), tree)) for i in range(len(leaves[0]))]
        return jax.tree.map(lambda *values: np.stack(values), *each)
    in_turns = functools.partial(lax.map, function, tree)
    if len(leaves[0]) <= _AT_ONCE:
        return in_turns(batch_size=_AT_ONCE)
    return lax.platform_dependent(
        cpu=lambda: in_turns(batch_size=_AT_ONCE),
        default=lambda: in_turns(batch_size=max(_AT_ONCE, _ACCELERATOR_ROOM // size)),
    )


def in_blocks(function: Callable[[Any], Any], tree: Any, size: int) -> Any:
    """Calls a function on at most `size` entries of the first axis at a time, to bound memory."""
    length = len(jax.tree.leaves(tree)[0])
    if length <= size:
        return function(tree)
    size = math.ceil(length / math.ceil(length / size))
    starts = np.arange(0, length, size, dtype=np.int32)
    if is_on_host(tree):
        each = [function(jax.tree.map(lambda x, i=i: x[i : i + size], tree)) for i in starts]
        return jax.tree.map(lambda *blocks: np.concatenate(blocks), *each)

    def of_block(start: jax.Array) -> Any:
        cut = functools.partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
        return function(jax.tree.map(lambda x: cut(x, start, size), tree))

    # The last block ends with the array, so it may overlap the one before.
    return jax.tree.map(
        lambda x: jnp.concatenate([lax.collapse(x[:-1], 0, 2), x[-1, -length % size :]]),
        lax.map(of_block, starts),
    )


def if_needed[Result](
    is_needed: Array, always_right: Callable[[], Result], shortcut: Callable[[], Result]
) -> Result:
    """`shortcut()` if no entry of `is_needed` is true, and otherwise `always_right()`."""
    if not is_traced(is_needed):
        return always_right() if to_host(is_needed).any() else shortcut()
    # Inside `shard_map`, JAX cannot `vmap` a `cond`.
    if manual_axes():
        return always_right()
    return jax.lax.cond(is_needed.any(), always_right, shortcut)
