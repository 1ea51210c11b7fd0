"""The state's pytree, and what can be done to it without knowing what it counts."""

import functools
from typing import NamedTuple, TypeGuard

import jax
import jax.numpy as jnp

from jaxauc._src import limbs, loss_slots, settings, store
from jaxauc._src.compiling import compiled
from jaxauc._src.limbs import Limbs


class State(NamedTuple):
    """An immutable pytree of sums. `jax.lax.psum` merges it across devices, and `a + b` merges two.

    Attributes:
      counts: Two float32 arrays, under one key that names the format and the settings. Checkpoint
        libraries store that key, and so refuse to restore into other settings.
    """

    counts: dict[str, Limbs]

    def __add__(self, other: "State") -> "State":  # type: ignore[override]
        return merge(self, other)


# Pickles then refer to the public name.
State.__module__ = "jaxauc"


def require_state(state: object) -> None:
    if not isinstance(state, State):
        raise TypeError(
            f"Expected a State, from `init` or `update`; got {type(state).__name__}. The state is "
            "the first argument, `merge` takes `*states`, and a checkpoint must be restored with a "
            "State as its target."
        )


def is_log_loss(x: object) -> TypeGuard[State]:
    return isinstance(x, State) and set(x.counts) <= set(loss_slots.NAMES.values())


def _shape(name: str) -> tuple[int, int, int]:
    return loss_slots.SHAPE if name in loss_slots.NAMES.values() else settings.parse(name).shape


def unpack(state: State, *, stacked: bool = False) -> tuple[str, Limbs]:
    """The state's name and store, once they are seen to be intact."""
    require_state(state)
    ((name, (front, back)),) = state.counts.items()
    shape = _shape(name)
    for limb in front, back:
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
            raise ValueError(
                f"Expected one state, with arrays of shape {shape}; got a stacked state, of shape "
                f"{limb.shape}, as `pmap` and `vmap` return. If each entry saw its own rows, call "
                "`merge(state, axis=0)`. If they are copies, updated with `axis_name=`, take one: "
                "`jax.tree.map(lambda x: x[0], state)`."
            )
    return name, (front, back)


@functools.partial(jax.jit, static_argnames="name")
def empty(name: str) -> State:
    shape = _shape(name)
    return State({name: (jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))})


def reset(state: State) -> State:
    """An empty state with the settings, shape and sharding of `state`, which may be stacked."""
    require_state(state)
    return _reset(state)


@jax.jit
def _reset(state: State) -> State:
    unpack(state, stacked=True)
    # Zeros made from the state keep its sharding, which constant zeros would not.
    return jax.tree.map(lambda x: (x < -jnp.inf).astype(jnp.float32), state)


def merge(*states: State, axis: int | None = None) -> State:
    """The state that one stream of all the rows would have given.

    Args:
      *states: States with the same settings.
      axis: The axis to sum, if the states are stacked. `pmap` and `vmap` stack along 0.

    Example:
      >>> a = jaxauc.update(jaxauc.init(), [0, 1], [0.1, 0.2])
      >>> b = jaxauc.update(jaxauc.init(), [0, 1], [0.7, 0.9])
      >>> print(jaxauc.compute(jaxauc.merge(a, b)))
      0.75
    """
    if not states:
        raise ValueError("merge needs at least one state.")
    for state in states:
        require_state(state)
    if axis is not None:
        states = tuple(_unstack(state, axis=axis) for state in states)
    else:
        unpack(states[0])
    # Pair by pair, so that any number of states needs one compilation.
    return functools.reduce(_add, states)


@compiled
def _add(a: State, b: State) -> State:
    (name, first), (other, second) = unpack(a), unpack(b)
    if name != other:
        raise ValueError(
            f"Only states with the same settings can be merged; got {name!r} and {other!r}. "
            "Create them with the same arguments to `init`."
        )
    return State({name: store.add(first, second)})


@compiled
def _unstack(state: State, *, axis: int) -> State:
    name, stack = unpack(state, stacked=True)
    if not 0 <= axis < stack[0].ndim - 3:
        raise ValueError(
            f"merge(axis={axis}) sums one of the axes that `pmap` or `vmap` put in front of a "
            f"state's own three; got arrays of shape {stack[0].shape}. For unstacked states, leave "
            "`axis` out."
        )
    return State({name: store.arrange(limbs.total(stack, axis))})
