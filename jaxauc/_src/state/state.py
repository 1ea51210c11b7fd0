"""The state's pytree, and how it is checked, merged and reset."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact.buffer import Buffer, BufferSpec
from jaxauc._src.inputs.explanations import explain_stack
from jaxauc._src.numerics import limbs
from jaxauc._src.numerics.dispatch import compiled, require_plain, snapshot
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state import formats
from jaxauc._src.state import store as stores
from jaxauc._src.state.kinds import Spec, Sums


class State(NamedTuple):
    """An immutable pytree of sums. `jax.lax.psum` merges it across devices, as do `+` and `sum`.

    Attributes:
      counts: Two float32 arrays, under one key that names the format and the settings. Checkpoint
        libraries store that key, and so refuse to restore into other settings.
    """

    counts: dict[str, Limbs]

    def __add__(self, other: Any) -> "State":
        """The same as `merge`. Adding 0 changes nothing, so that `sum` works."""
        if isinstance(other, int) and other == 0:
            return snapshot(self)
        return _add(self, require_state(other))

    def __radd__(self, other: Any) -> "State":
        return self + other

    def __repr__(self) -> str:
        from jaxauc._src.readers.totals import describe  # The readers import this module.

        return describe(self)

    def __reduce__(self) -> tuple[Any, ...]:
        named = {formats.name_for_pickle(name): store for name, store in self.counts.items()}
        return State, (named,)


# This makes pickles refer to the public name.
State.__module__ = "jaxauc"
jax.export.register_namedtuple_serialization(State, serialized_name="jaxauc.State")


def require_state(state: object) -> State:
    if not isinstance(state, State):
        raise TypeError(
            f"Expected a State, from `init` or `update`; got {type(state).__name__}. The state is "
            "the first argument, and `merge` takes `*states`. Restore a checkpoint with a State as "
            "its target, or pass it to `from_checkpoint`."
        )
    return state


def checked_spec(stream: State | Buffer, *, stacked: bool = False) -> Spec | BufferSpec:
    """The settings of a state or a buffer. It raises if the arrays do not fit those."""
    if isinstance(stream, Buffer):
        return buffers.unpack(stream, stacked=stacked)[0]
    return unpack(stream, stacked=stacked).spec


def unpack(state: State, *, stacked: bool = False) -> Sums:
    """Checks the type and shape of the state's arrays, and returns them with its spec."""
    ((name, (front, back)),) = require_state(state).counts.items()
    spec = formats.spec_of(name)
    shape = spec.layout.shape
    for limb in front, back:
        require_plain(limb)
        if limb.dtype != jnp.float32:
            raise ValueError(
                f"A state's arrays must stay float32; got {limb.dtype}. Leave the state out of "
                "any mixed-precision cast, such as a `jax.tree.map` over a whole train state."
            )
        if limb.shape[-3:] != shape:
            raise ValueError(
                f"A state named {name!r} has arrays of shape {shape}; got {limb.shape}. Was it "
                "sliced or sharded by mistake, or restored from something else?"
            )
        if limb.ndim > 3 and not stacked:
            raise ValueError(explain_stack("state", limb.shape[:-3]))
    return spec.read((front, back))


def repack(state: State, store: Limbs) -> State:
    """A state with the settings of `state`."""
    return State(dict.fromkeys(state.counts, store))


def sharding_of(*arguments: Any, axis: int | None = None, **options: Any) -> PartitionSpec:
    """The sharding of the first sharded state among the arguments, less any `axis` summed away."""
    states = [x for x in arguments if isinstance(x, State)]
    specs = [list(jax.typeof(limb).sharding.spec) for limb in jax.tree.leaves(states)]
    spec = next((spec for spec in specs if any(spec)), [])
    return PartitionSpec(*(entry for i, entry in enumerate(spec) if i != axis))


def compiled_on_states[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles a function from states to a state, whose result keeps their sharding."""
    return compiled(function, out_spec=sharding_of)


@functools.partial(jax.jit, static_argnames="name")
def empty(name: str) -> State:
    shape = formats.spec_of(name).layout.shape
    return State({name: (jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))})


@compiled_on_states
def _add(a: State, b: State) -> State:
    first, second = unpack(a), unpack(b)
    if first.spec != second.spec:
        raise ValueError(
            f"Only states with the same settings can be merged; got {formats.name_of(first.spec)} "
            f"and {formats.name_of(second.spec)}. Create them with the same arguments to `init`. "
            "A default state of format v1 goes with a resolution such as 'high-v1'."
        )
    return repack(a, stores.add_limbs(first.store, second.store))


@compiled_on_states
def _sum_stacked(state: State, *, axis: int) -> State:
    """Sums states along an axis that `pmap` or `vmap` put in front of their own."""
    stack = unpack(state, stacked=True).store
    if not 0 <= axis < stack[0].ndim - 3:
        raise ValueError(
            f"merge(axis={axis}) sums one of the axes that `pmap` or `vmap` put in front of a "
            f"state's own three; got arrays of shape {stack[0].shape}. For unstacked states, leave "
            "`axis` out."
        )
    return repack(state, stores.arrange(limbs.total(stack, axis)))


def merge[Stream: (State, Buffer)](*states: Stream, axis: int | None = None) -> Stream:
    """Combines states, as from several devices or files. `a + b` and `sum(states)` do the same.

    Args:
      *states: States with the same settings, or buffers whose capacity holds all their rows.
        Windows cannot be merged.
      axis: The axis to sum, if the states are stacked. `pmap` and `vmap` stack along 0.

    Returns:
      The state that one stream of all the rows would have given.

    Examples:
      >>> a = jaxauc.update(jaxauc.init(), [0, 1], [0.1, 0.2])
      >>> b = jaxauc.update(jaxauc.init(), [0, 1], [0.7, 0.9])
      >>> print(jaxauc.compute(jaxauc.merge(a, b)))
      0.75
    """
    if not states:
        raise ValueError("merge needs at least one state.")
    if axis is not None:
        states = tuple(_unstacked(state, axis) for state in states)
    checked_spec(states[0], stacked=axis is not None)
    # States are added pair by pair, so that any number of them needs one compilation.
    return sum(states[1:], snapshot(states[0]))


def _unstacked[Stream: (State, Buffer)](stack: Stream, axis: int) -> Stream:
    if isinstance(stack, Buffer):
        return buffers.join_stacked(stack, axis=axis)
    return _sum_stacked(require_state(stack), axis=axis)


def reset[Stream: (State, Buffer)](state: Stream) -> Stream:
    """Forgets every row, as at the start of an epoch.

    Args:
      state: Any state or buffer, stacked or not.

    Returns:
      An empty state with the settings, shape and sharding of `state`.

    Examples:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1], [0.1, 0.3])
      >>> print(jaxauc.totals(jaxauc.reset(state)).positives)
      0.0
    """
    checked_spec(state, stacked=True)
    return _zeros_like(snapshot(state))


@jax.jit
def _zeros_like[Stream: (State, Buffer)](state: Stream) -> Stream:
    # Nothing is under -inf. Zeros made so keep the state's sharding, which constants would not.
    return jax.tree.map(lambda x: (x.astype(jnp.float32) < -jnp.inf).astype(x.dtype), state)
