"""Scales the weight of all the rows in a state."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxauc._src.exact.buffer import Buffer
from jaxauc._src.inputs import options
from jaxauc._src.inputs.rules import Cause, least_mass
from jaxauc._src.numerics.backends import ArrayLike
from jaxauc._src.numerics.dispatch import to_device
from jaxauc._src.state import store as stores
from jaxauc._src.state.kinds import Counts
from jaxauc._src.state.layout import SQUARES, WEIGHTS, Layout
from jaxauc._src.state.state import State, compiled_on_states, repack, require_state, unpack

# If one class underflows when the whole state is lighter than this, the others are about to, and
# all are emptied at once. Otherwise the macro average would jump as they dropped out one by one.
_LEAST_STATE_MASS = 2.0**-64
# An invalid row is forgotten once it has decayed to this share of a row, which is about e**-7.
_LEAST_INVALID = 2.0**-10


def decay(state: State, factor: ArrayLike) -> State:
    """Scales the weight of every row seen so far, for a running AUC or log loss that forgets.

    Called once a step, it remembers about `1 / (1 - factor)` steps. An invalid row is forgotten
    after seven times as many. A class whose weight falls under `2**-100` is emptied, and if all
    classes together are then under `2**-64`, so is the whole state.

    Args:
      state: An AUC or log loss state.
      factor: A scalar in [0, 1]. A traced factor outside that range makes readers give NaN.

    Returns:
      A new state, with the settings and sharding of `state`.

    Examples:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1], [0.1, 0.3])
      >>> print(jaxauc.totals(jaxauc.decay(state, 0.25)).positives)
      0.25
    """
    if isinstance(state, Buffer):
        raise TypeError("A buffer cannot decay. To forget old rows, use `init(window=...)`.")
    return _decay(require_state(state), to_device(options.fraction("factor", factor)))


@compiled_on_states
def _decay(state: State, factor: jax.Array) -> State:
    sums = unpack(state)
    layout = sums.spec.layout
    factor = factor.astype(jnp.float32)
    usable = (factor >= 0) & (factor <= 1)
    factor = jnp.where(usable, factor, 1)

    mass = sums.table(0).sum(-1) * factor
    lost = (mass < least_mass(mass)) & (sums.table(0) > 0).any(-1)
    lost |= lost.any() & (mass.sum() < _LEAST_STATE_MASS)
    forgotten = layout.by_cause(sums.store) * factor < _LEAST_INVALID
    scale = _scales(layout, jnp.where(lost, 0, factor), jnp.where(forgotten, 0, factor))

    front, back = sums.store
    recorded = _with_unit_weights_recorded(sums) if isinstance(sums, Counts) else front
    front = jnp.where(factor == 1, front, recorded * scale)
    back = jnp.where(factor == 1, back, back * scale)
    # A bad factor is counted in the first label, and once for each table, as an invalid row is.
    fault = jnp.where(usable, np.float32(0), np.float32(len(layout.table_sizes)))
    front = front.at[0, 0, layout.cause_slot(Cause.DECAY_FACTOR)].add(fault)
    return repack(state, stores.add_limbs((front, back)))  # This only carries.


def _scales(layout: Layout, of_classes: jax.Array, of_causes: jax.Array) -> jax.Array:
    """A factor for every slot, from one for each `(label, class)` and each `(label, cause)`.

    The tables take their class's factor. The other slots, which `layout` describes, are set after.
    """
    of_labels = of_classes.max(1)
    scale = jnp.broadcast_to(of_classes[..., None], layout.shape)
    scale = scale.at[..., : layout.num_reserved].set(of_labels[:, None, None])
    scale = scale.at[..., layout.first_cause : -1].set(of_causes[:, None])
    for side, factor in enumerate(jnp.unstack(of_classes, axis=1)):
        scale = scale.at[:, WEIGHTS[side].side, layout.slot(WEIGHTS[side])].set(factor)
        scale = scale.at[:, SQUARES[side].side, layout.slot(SQUARES[side])].set(factor**2)
    return scale.at[..., -1].set(of_labels[:, None])


def _with_unit_weights_recorded(counts: Counts) -> jax.Array:
    """The front limb, with rows of weight 1 entered in Σw and Σw², as their weight will change."""
    front, layout = counts.store[0], counts.spec.layout
    for side, mass in enumerate(jnp.unstack(counts.unit_mass(), axis=1)):
        for which in WEIGHTS[side], SQUARES[side]:
            front = front.at[:, which.side, layout.slot(which)].add(mass)
    return front
