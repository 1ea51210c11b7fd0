"""Where a function runs: compiled, however its arguments are sharded, or in NumPy on the host.

NumPy sorts many times as fast as XLA's CPU backend, needs no compilation for each new length, and
keeps float64 and int64 whether or not x64 is on. The loops and branches at the end serve both.
"""

import copy
import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import multihost_utils
from jax.sharding import PartitionSpec

from jaxauc._src.numerics.backends import Array, namespace
from jaxauc._src.numerics.collectives import manual_axes, meshes


def is_traced(tree: object) -> bool:
    # JAX has no other public name for this class.
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def require_plain(array: Any) -> None:
    """Refuses a mutable ref, and an array that still awaits its sum over devices."""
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
    # `checkpoint_name` is an identity that is traced like any operation, but never compiles.
    return is_traced(checkpoint_name(0, "probe"))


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
    replicated, or has the sharding that `out_spec(*arguments, **options)` gives. With `donate`,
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
            return compiled_once(function)(*jax.tree.map(_checked_for_jit, arguments), **options)
        arguments = to_host(arguments)
    with np.errstate(all="ignore"):
        return function(*arguments, **options)


def _checked_for_jit(array: Array) -> Array:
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


def repeat(times: int, step: Callable[[Any, Any], Any], start: Any) -> Any:
    """Applies `step(turn, x)` this many times. An accelerator gets unrolled code and no loop."""
    if not is_on_host(start):
        loop = functools.partial(lax.fori_loop, 0, times, step, start)
        return lax.platform_dependent(cpu=loop, default=functools.partial(loop, unroll=True))
    return functools.reduce(lambda x, turn: step(turn, x), np.arange(times), start)


def each_row(function: Callable[..., Any], *arrays: Array) -> Any:
    """`jax.vmap` of a function, or on the host a loop."""
    if isinstance(arrays[0], jax.Array):
        return jax.vmap(function)(*arrays)
    return each_in_turn(lambda rows: function(*rows), arrays)


# `each_in_turn` makes this many calls together, so that memory does not grow with their number. An
# accelerator has room for more: as many as have 2**26 entries in all, which is 256 MiB an array.
_AT_ONCE, _ACCELERATOR_ROOM = 8, 2**26


def each_in_turn(function: Callable[[Any], Any], tree: Any, *, size: int = 1) -> Any:
    """Maps a function over a first axis, a few calls at a time. Each works on `size` entries."""
    leaves = jax.tree.leaves(tree)
    if is_on_host(tree):
        each = [function(jax.tree.map(operator.itemgetter(i), tree)) for i in range(len(leaves[0]))]
        return jax.tree.map(lambda *values: np.stack(values), *each)
    in_turns = functools.partial(lax.map, function, tree, batch_size=_AT_ONCE)
    if len(leaves[0]) <= _AT_ONCE:
        return in_turns()
    wider = functools.partial(in_turns, batch_size=max(_AT_ONCE, _ACCELERATOR_ROOM // size))
    return lax.platform_dependent(cpu=in_turns, default=wider)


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
    # A caller may `vmap` this, which JAX cannot do to a `cond` inside `shard_map`.
    if manual_axes():
        return always_right()
    return jax.lax.cond(is_needed.any(), always_right, shortcut)
