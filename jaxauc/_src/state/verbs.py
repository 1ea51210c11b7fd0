"""The compiled work of `update` and `decay`, for any kind of state."""

import functools
from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax import lax

from jaxauc._src.inputs import shapes
from jaxauc._src.inputs.causes import Cause, least_mass
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.state import accumulate, accumulate_cpu, accumulate_tpu
from jaxauc._src.state import store as stores
from jaxauc._src.state.state import State, compiled_verb, repack, unpack

# With no new rows, every class of every label must end in the same step, or a mean would move as
# they left it. So a state that is lighter than this ends with its first class.
_LEAST_STATE_MASS = 2.0**-64
# An invalid row is forgotten once it has decayed to this share of a row.
_LEAST_INVALID = 2.0**-10


@compiled_verb
def update(state: State, inputs: Inputs, *, axis_name: Hashable | None) -> State:
    sums = unpack(state)
    if axis_name is not None:
        shapes.check_rows(inputs.scores.size // sums.task.size * lax.axis_size(axis_name))
    # Each way aligns the inputs itself: XLA would copy an array that was reshaped out here.
    on_cpu, on_tpu, portable = (
        functools.partial(way.add, sums.spec, sums.store, inputs, axis_name)
        for way in (accumulate_cpu, accumulate_tpu, accumulate)
    )
    return repack(state, lax.platform_dependent(cpu=on_cpu, tpu=on_tpu, default=portable))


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
