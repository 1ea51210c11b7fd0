"""Streaming binary log loss (cross-entropy), with the state and input rules of the AUC.

AUC judges the order of the scores, and log loss their values.

Example:
  >>> state = jaxauc.log_loss.update(jaxauc.log_loss.init(), [0, 1], [0.5, 0.5])
  >>> print(f"{jaxauc.log_loss.compute(state):.4f}")
  0.6931
"""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np

from jaxauc._src import batch, counting, loss_slots, reading, store, sums
from jaxauc._src.arrays import Array, ArrayLike, ratio
from jaxauc._src.compiling import compiled
from jaxauc._src.limbs import Limbs
from jaxauc._src.state import State, empty, is_log_loss, merge, require_state, reset, unpack

__all__ = ["compute", "init", "merge", "reset", "update"]

_EPSILON = float(np.finfo(np.float32).eps)


def init(*, from_logits: bool = False) -> State:
    """An empty state.

    Args:
      from_logits: Scores are logits, and the loss is not clipped. Otherwise they are probabilities
        in [0, 1], which are clipped at float32's epsilon from both ends.
    """
    return empty(loss_slots.NAMES[bool(from_logits)])


def update(
    state: State,
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> State:
    """The state with a batch added. The arguments are those of `jaxauc.update`, for one label."""
    require_state(state)
    return _update(state, *batch.arguments(labels, scores, weights, mask), axis_name=axis_name)


def compute(state: State) -> jax.Array:
    """The weighted mean of `-log(probability given to the label)`, in nats.

    It is NaN with no rows or after an invalid one, and `jaxauc.check` says why.
    """
    require_state(state)
    return reading.warn_if_nan(_compute(state), lambda: reading.explain(state))


def _unpack(state: State) -> tuple[str, Limbs]:
    name, counts = unpack(state)
    if not is_log_loss(state):
        raise ValueError(f"Expected a state from `jaxauc.log_loss.init`; got one named {name!r}.")
    return name, counts


@compiled
def _update(
    state: State,
    labels: Array,
    scores: Array,
    weights: Array | None,
    mask: Array | None,
    *,
    axis_name: Hashable | None,
) -> State:
    name, counts = _unpack(state)
    rows = batch.prepare(batch.Task(), labels, scores.astype(jnp.float32), weights, mask)
    if name == loss_slots.NAMES[True]:
        against = jnp.where(rows.positive, -rows.scores, rows.scores)
        loss, infinite = jax.nn.softplus(against), against == jnp.inf
    else:
        rows = rows.within_unit_interval()
        probability = jnp.clip(rows.scores, _EPSILON, 1 - _EPSILON)
        loss = -jnp.where(rows.positive, jnp.log(probability), jnp.log1p(-probability))
        infinite = jnp.zeros(loss.shape, bool)
    slot = jnp.where(
        infinite, jnp.uint32(loss_slots.INFINITE_WEIGHT), jnp.uint32(loss_slots.FINITE_WEIGHT)
    )
    counts = counting.add_rows(counts, rows, [slot], axis_name)
    counted = rows.valid() & ~infinite
    weighted = jnp.where(counted, loss if rows.weights is None else loss * rows.weights, 0)
    total = store.psum(sums.total(weighted), axis_name)
    addend = tuple(
        jnp.zeros(loss_slots.SHAPE, jnp.float32).at[0, 0, loss_slots.LOSS].set(x) for x in total
    )
    return State({name: store.add(counts, addend)})


@compiled
def _compute(state: State) -> jax.Array:
    loss, infinite, weights, invalid = loss_slots.read(_unpack(state)[1])
    weight = weights.sum()
    defined = (weight > 0) & (invalid == 0).all() & jnp.isfinite(loss) & jnp.isfinite(weight)
    return jnp.where(defined, jnp.where(infinite, jnp.inf, ratio(loss, weight)), jnp.nan)
