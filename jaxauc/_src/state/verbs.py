"""The compiled work of `update` and `decay`, for any kind of state."""

import functools
from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax import lax

from jaxauc._src.inputs import shapes
from jaxauc._src.inputs.causes import Cause
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.state import accumulate, accumulate_cpu
from jaxauc._src.state import store as stores
from jaxauc._src.state.state import State, compiled_verb, repack, unpack

# Sums start to underflow near 2**-126, light bins first, which would skew the result. So `decay`
# drops a class well before that. It drops the whole state earlier still, so that with no new rows
# every class of every label ends in the same step.
_LEAST_CLASS_MASS = 2.0**-100
_LEAST_STATE_MASS = 2.0**-64
# An invalid row is forgotten once it has decayed to this share of a row.
_LEAST_INVALID = 2.0**-10


@compiled_verb
def update(state: State, inputs: Inputs, *, axis_name: Hashable | None) -> State:
    sums = unpack(state)
    if axis_name is not None:
        shapes.check_rows(inputs.scores.size // sums.task.size * lax.axis_size(axis_name))
    # Each way aligns the inputs itself: XLA would copy an array that was reshaped out here.
    on_cpu, portable = (
        functools.partial(way.add, sums.spec, sums.store, inputs, axis_name)
        for way in (accumulate_cpu, accumulate)
    )
    return repack(state, lax.platform_dependent(cpu=on_cpu, default=portable))


@compiled_verb
def decay(state: State, factor: jax.Array) -> State:
    sums = unpack(state)
    layout = sums.spec.layout
    factor = factor.astype(jnp.float32)
    usable = (factor >= 0) & (factor <= 1)
    factor = jnp.where(usable, factor, 1)

    mass = layout.tables(sums.slots)[0].sum(-1) * factor
    lost = (mass < _LEAST_CLASS_MASS) | (mass.sum() < _LEAST_STATE_MASS)
    forgotten = sums.invalid * factor < _LEAST_INVALID
    scale = layout.scales(jnp.where(lost, 0, factor), jnp.where(forgotten, 0, factor))

    front, back = (limb * scale for limb in sums.store)
    front = layout.with_bad_call(front, Cause.DECAY_FACTOR, ~usable)
    return repack(state, stores.carry((front, back)))
