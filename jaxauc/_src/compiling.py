"""`jax.jit` for functions that reduce a batch, however it is sharded, to a replicated result."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax.sharding import PartitionSpec

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compiles `function`. Positional arguments are traced, and keyword-only ones are static.

    No gradient flows through it. On a mesh with Explicit axes, where a scatter or a sort of a
    sharded array would raise, the compiler chooses the sharding.
    """
    parameters = inspect.signature(function).parameters.values()
    static = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]

    @functools.wraps(function)
    def traced(*arguments: Any, **options: Any) -> Any:
        call = functools.partial(function, **options)
        arguments = jax.lax.stop_gradient(arguments)
        meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arguments))
        mesh = next(
            (m for m in (*meshes, jax.sharding.get_abstract_mesh()) if m.explicit_axes), None
        )
        if mesh is None:
            return call(*arguments)
        with jax.sharding.use_abstract_mesh(mesh):
            automatic = jax.sharding.auto_axes(
                call, axes=mesh.explicit_axes, out_sharding=PartitionSpec()
            )
            return automatic(*arguments)

    return cast(Function, jax.jit(traced, static_argnames=static))


# For functions that are compiled where they are called, and not where they are defined.
compiled_once = functools.cache(compiled)
