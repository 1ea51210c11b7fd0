"""Sums and gathers over the named axes of `shard_map`, `pmap` and `vmap`, in any mixture.

Inside `shard_map`, JAX's own collectives fail an assertion on an axis of `vmap`. The primitive
behind `psum` does not.
"""

import functools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core.primitives import psum_p

from jaxauc._src.numerics.dispatch import may_be_sharded
from jaxauc._src.numerics.scatters import Entries, scatter_add


def psum(tree: Any, axis_name: Hashable | None) -> Any:
    """The sum over the axes, if there are any."""
    names = _names(axis_name)
    of_mesh = tuple(name for name in names if name in _manual_axes())
    if of_vmap := tuple(name for name in names if name not in of_mesh):
        # The `where` changes no value. It gives back the mesh axes over which `x` varies.
        tree = jax.tree.map(lambda x: jnp.where(True, _untyped_psum(x, of_vmap), x), tree)
    return lax.psum(tree, of_mesh) if of_mesh else tree


def all_gather(tree: Any, axis_name: Hashable | None, *, axis: int, by_sum: bool = False) -> Any:
    """Everyone's arrays, joined along `axis` in order, and marked as the same everywhere.

    With `by_sum` it is an all-reduce, which `vmap` and any mesh can do.
    """
    for name in reversed(_names(axis_name)):
        if by_sum or (_manual_axes() and name not in _manual_axes()):
            tree = jax.tree.map(functools.partial(_gather_by_sum, name=name, axis=axis), tree)
        elif _manual_axes():
            tree = lax.all_gather(tree, name, axis=axis, tiled=True, to="invarying")
        else:
            tree = lax.all_gather(tree, name, axis=axis, tiled=True)
    return tree


def replicated(x: jax.Array) -> jax.Array:
    """`x`, flat and whole on every device. The compiler makes an all-reduce of such a scatter."""
    if not may_be_sharded(x):
        return x.ravel()
    return scatter_add(
        jnp.zeros(x.size, x.dtype), [Entries(jnp.arange(x.size).reshape(x.shape), x)]
    )


def _gather_by_sum(x: jax.Array, name: Hashable, axis: int) -> jax.Array:
    """Each entry along the named axis fills its own part of an array of zeros."""
    piece = jnp.expand_dims(x.astype(jnp.int32) if x.dtype == bool else x, axis)
    pieces = piece.repeat(lax.axis_size(name), axis)
    index = _untyped_psum(lax.axis_index(name), ())
    own = lax.broadcasted_iota(jnp.int32, pieces.shape, axis) == index
    return lax.collapse(psum(jnp.where(own, pieces, 0), name), axis, axis + 2).astype(x.dtype)


def _untyped_psum(x: jax.Array, axes: tuple[Hashable, ...]) -> jax.Array:
    """A sum whose type does not say over which axes it varies."""
    return psum_p.bind(x, axes=axes, axis_index_groups=None)


def _names(axis_name: Hashable | None) -> tuple[Hashable, ...]:
    if axis_name is None:
        return ()
    return axis_name if isinstance(axis_name, tuple) else (axis_name,)


def _manual_axes() -> tuple[Hashable, ...]:
    return jax.sharding.get_abstract_mesh().manual_axes
