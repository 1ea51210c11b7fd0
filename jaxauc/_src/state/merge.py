"""Combines states or buffers, and empties them."""

import jax
import jax.numpy as jnp

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact.buffer import Buffer
from jaxauc._src.numerics.dispatch import snapshot
from jaxauc._src.state.state import State, require_state, require_stream, sum_stacked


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
    require_stream(states[0], stacked=axis is not None)
    # States are added pair by pair, so that any number of them needs one compilation.
    return sum(states[1:], snapshot(states[0]))


def _unstacked[Stream: (State, Buffer)](stack: Stream, axis: int) -> Stream:
    if isinstance(stack, Buffer):
        return buffers.join_stacked(stack, axis=axis)
    return sum_stacked(require_state(stack), axis=axis)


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
    require_stream(state, stacked=True)
    return _zeros_like(snapshot(state))


@jax.jit
def _zeros_like[Stream: (State, Buffer)](state: Stream) -> Stream:
    # Zeros made from the state keep its sharding, which constant zeros would not.
    return jax.tree.map(lambda x: (x.astype(jnp.float32) < -jnp.inf).astype(x.dtype), state)
