"""Where a function runs: compiled, however its arguments are sharded, or in NumPy on the host.

NumPy sorts many times as fast as XLA's CPU backend, needs no compilation for each new length, and
keeps float64 and int64 whether or not x64 is on.
"""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import PartitionSpec

from jaxauc._src.numerics.backends import Array, namespace
from jaxauc._src.numerics.collectives import meshes


def is_traced(tree: object) -> bool:
    # JAX has no other public name for this class.
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def require_plain(array: Any) -> None:
    """Refuses the two kinds of JAX array whose value is not there to be read."""
    if isinstance(array, jax.Ref):
        raise ValueError(
            "Expected a state of arrays; got one of refs. Read them first: "
            "`jax.tree.map(lambda ref: ref[...], state)`."
        )
    if isinstance(array, jax.Array) and jax.typeof(array).sharding.spec.unreduced:
        raise ValueError(
            "Expected a state that is summed over devices; got an unreduced one. Sum it first: "
            "`jax.reshard(state, jax.P())`."
        )


def is_staging() -> bool:
    """Whether `jit` or a loop is tracing this call, so that even work on constants is compiled."""
    return is_traced(_constant())


@jax.jit
def _constant() -> jax.Array:
    return jax.numpy.zeros(())


def is_on_host(tree: object) -> bool:
    return namespace(*jax.tree.leaves(tree)) is np


def to_host(tree: Any) -> Any:
    """Turns JAX arrays into NumPy's. Where one is split over hosts, every host must call this."""
    if is_on_host(tree):
        return tree
    gather = functools.partial(multihost_utils.process_allgather, tiled=True)
    return jax.device_get(jax.tree.map(lambda x: gather(x) if spans_hosts(x) else x, tree))


def spans_hosts(x: object) -> bool:
    """Whether part of a concrete array is only on another host."""
    return isinstance(x, jax.Array) and not (x.is_fully_addressable or x.is_fully_replicated)


def to_device(tree: Any) -> Any:
    """Turns NumPy values into JAX arrays."""
    return tree if is_traced(tree) else jax.device_put(snapshot(tree))


def snapshot(tree: Any) -> Any:
    """Copies every leaf but JAX arrays, which are immutable, so that its owner may overwrite it.

    JAX runs a call some time after it returns, and may use a NumPy array without copying it. If a
    data loader refilled that array in the meantime, the call would count the wrong rows.
    """
    return jax.tree.map(lambda x: x if isinstance(x, jax.Array) else copy.deepcopy(x), tree)


def compiled[Function: Callable[..., Any]](
    function: Function, out_spec: Callable[..., Any] | None = None, *, donate: bool = False
) -> Function:
    """Compiles `function`. Positional arguments are traced, and keyword-only ones are static.

    No gradient flows through it. On a mesh with Explicit axes, where a scatter or a sort of a
    sharded array would raise, the compiler chooses the sharding inside. The result there is
    replicated, or sharded as `out_spec` says when it is given the same arguments. With `donate`,
    the result takes over the memory of the first argument. NumPy arguments are copied, for the
    reason that `snapshot` gives.
    """
    parameters = inspect.signature(function).parameters.values()
    static = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]

    @functools.wraps(function)
    def traced(*arguments: Any, **options: Any) -> Any:
        call = functools.partial(function, **options)
        arguments = jax.lax.stop_gradient(arguments)
        mesh = next((mesh for mesh in meshes(arguments) if mesh.explicit_axes), None)
        if mesh is None:
            return call(*arguments)
        spec = PartitionSpec() if out_spec is None else out_spec(*arguments, **options)
        with jax.sharding.use_abstract_mesh(mesh):
            automatic = jax.sharding.auto_axes(call, axes=mesh.explicit_axes, out_sharding=spec)
            return automatic(*arguments)

    jitted = jax.jit(traced, static_argnames=static, donate_argnums=(0,) * donate)
    return cast(Function, lambda *arguments, **options: jitted(*snapshot(arguments), **options))


# This keeps one compiled form of each function, however many places ask for it.
compiled_once = functools.cache(compiled)


def host_first[Result](function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Calls a function in NumPy if its arguments are concrete, and otherwise as `compiled`."""
    if not is_on_host(arguments):
        if is_traced(arguments):
            return compiled_once(function)(*jax.tree.map(_narrow, arguments), **options)
        arguments = to_host(arguments)
    with np.errstate(all="ignore"):
        return function(*arguments, **options)


def _narrow(array: Array) -> Array:
    """Refuses host integers that `jit` would silently wrap around."""
    if isinstance(array, np.ndarray) and array.dtype.kind in "iu":
        narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
        if (narrowed != array).any():
            raise ValueError(
                f"A host array of {array.dtype} has values past 32 bits, which a device cannot "
                "take with x64 off. Pass ranks: "
                "`np.unique(values, return_inverse=True)[1]`."
            )
    return array
