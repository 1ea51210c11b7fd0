"""Scales the weight of all the rows in a state."""

import jax
import jax.numpy as jnp

from jaxauc._src.inputs.causes import Cause, least_mass
from jaxauc._src.state import store as stores
from jaxauc._src.state.state import State, compiled_verb, repack, unpack

# When a state that is lighter than this underflows, all its labels are emptied at once. Otherwise
# the macro average would jump as they dropped out one by one.
_LEAST_STATE_MASS = 2.0**-64
# An invalid row is forgotten once it has decayed to this share of a row.
_LEAST_INVALID = 2.0**-10


@compiled_verb
def decay(state: State, factor: jax.Array) -> State:
    sums = unpack(state)
    layout = sums.spec.layout
    factor = factor.astype(jnp.float32)
    usable = (factor >= 0) & (factor <= 1)
    factor = jnp.where(usable, factor, 1)

    mass = sums.table(0).sum(-1) * factor
    lost = (mass < least_mass(mass)) & (sums.table(0) > 0).any(-1)
    lost |= lost.any() & (mass.sum() < _LEAST_STATE_MASS)
    forgotten = sums.invalid * factor < _LEAST_INVALID
    scale = layout.scales(jnp.where(lost, 0, factor), jnp.where(forgotten, 0, factor))

    front, back = (
        jnp.where(factor == 1, limb, recorded * scale)
        for limb, recorded in zip(sums.store, sums.before_scaling(), strict=True)
    )
    front = layout.with_bad_call(front, Cause.DECAY_FACTOR, ~usable)
    return repack(state, stores.carry((front, back)))
