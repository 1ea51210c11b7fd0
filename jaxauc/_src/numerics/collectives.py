"""Sums and gathers over the named axes of `shard_map`, `pmap` and `vmap`, in any mixture.

Inside `shard_map`, an array's type says over which axes it varies, and JAX's own collectives fail
when they check that for an axis of `vmap`. So such axes use the bare primitive behind `psum`.
"""

import functools
import math
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core.primitives import psum_p
from jax.sharding import AbstractMesh


def meshes(tree: object) -> list[AbstractMesh]:
    """The meshes that the types of traced arrays name, and then the ambient one."""
    named = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree)]
    return [*named, jax.sharding.get_abstract_mesh()]


def manual_axes() -> tuple[Hashable, ...]:
    """The axes of the `shard_map` or `pmap` inside which this is being traced."""
    return jax.sharding.get_abstract_mesh().manual_axes


def num_shards(tree: object) -> int:
    """The most devices over which the compiler may split traced arrays."""
    sizes = ([n for name, n in x.shape.items() if name not in x.manual_axes] for x in meshes(tree))
    return max(map(math.prod, sizes))


def is_on_a_mesh(tree: object) -> bool:
    """Whether traced arrays may be split over devices, by the compiler or by hand."""
    return num_shards(tree) > 1 or bool(manual_axes())


def axis_size(axis_name: Hashable | None) -> int:
    """The product of the sizes of the named axes, which is 1 if there are none."""
    return 1 if axis_name is None else lax.axis_size(axis_name)


def psum(tree: Any, axis_name: Hashable | None) -> Any:
    """The sum of a tree over the named axes. With no axes it is the tree itself."""
    names = _names(axis_name)
    of_mesh = tuple(name for name in names if name in manual_axes())
    if of_vmap := tuple(name for name in names if name not in of_mesh):
        # The `where` changes no value. It restores, in the type, the mesh axes along which x
        # varies.
        tree = jax.tree.map(lambda x: jnp.where(True, _untyped_psum(x, of_vmap), x), tree)
    return lax.psum(tree, of_mesh) if of_mesh else tree


def all_gather(tree: Any, axis_name: Hashable | None, *, axis: int, by_sum: bool = False) -> Any:
    """The arrays of all devices, joined in order along `axis`, with a type that does not vary.

    With `by_sum` it is always done by an all-reduce, which works under `vmap` and on any mesh.
    """
    for name in reversed(_names(axis_name)):
        if by_sum or (manual_axes() and name not in manual_axes()):
            tree = jax.tree.map(functools.partial(_gather_by_sum, name=name, axis=axis), tree)
        elif manual_axes():
            tree = lax.all_gather(tree, name, axis=axis, tiled=True, to="invarying")
        else:
            tree = lax.all_gather(tree, name, axis=axis, tiled=True)
    return tree


def _gather_by_sum(x: jax.Array, name: Hashable, axis: int) -> jax.Array:
    """Gathers by a sum: each device fills its own part of an array of zeros."""
    piece = jnp.expand_dims(x.astype(jnp.int32) if x.dtype == bool else x, axis)
    pieces = piece.repeat(lax.axis_size(name), axis)
    index = _untyped_psum(lax.axis_index(name), ())  # A sum over no axes changes only the type.
    own = lax.broadcasted_iota(jnp.int32, pieces.shape, axis) == index
    return lax.collapse(psum(jnp.where(own, pieces, 0), name), axis, axis + 2).astype(x.dtype)


def _untyped_psum(x: jax.Array, axes: tuple[Hashable, ...]) -> jax.Array:
    """A sum whose type does not say over which axes it varies."""
    return psum_p.bind(x, axes=axes, axis_index_groups=None)


def _names(axis_name: Hashable | None) -> tuple[Hashable, ...]:
    if axis_name is None:
        return ()
    return axis_name if isinstance(axis_name, tuple) else (axis_name,)
