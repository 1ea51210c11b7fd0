"""Scales the weight of all the rows in a state."""

import jax
import jax.numpy as jnp

from jaxauc._src.exact.buffer import Buffer
from jaxauc._src.inputs import options
from jaxauc._src.inputs.causes import Cause, least_mass
from jaxauc._src.numerics.backends import ArrayLike
from jaxauc._src.state import store as stores
from jaxauc._src.state.state import State, compiled_verb, repack, require_state, unpack

# When a state that is lighter than this underflows, all its labels are emptied at once. Otherwise
# the macro average would jump as they dropped out one by one.
_LEAST_STATE_MASS = 2.0**-64
# An invalid row is forgotten once it has decayed to this share of a row.
_LEAST_INVALID = 2.0**-10


def decay(state: State, factor: ArrayLike) -> State:
    """Scales the weight of every row seen so far, for a running AUC or log loss that forgets.

    Called once a step, it remembers about `1 / (1 - factor)` steps. An invalid row is forgotten
    after seven times as many. A class whose weight falls under `2**-100` is emptied, and with it
    the whole state if that is under `2**-64`.

    Args:
      state: The state so far.
      factor: A scalar in [0, 1]. A traced factor outside that range makes readers give NaN.

    Returns:
      A new state, with the settings and sharding of `state`.
    """
    if isinstance(state, Buffer):
        raise TypeError("A buffer cannot decay. To forget old rows, use `init(window=...)`.")
    return _decay(require_state(state), jax.device_put(options.fraction("factor", factor)))


@compiled_verb
def _decay(state: State, factor: jax.Array) -> State:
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
