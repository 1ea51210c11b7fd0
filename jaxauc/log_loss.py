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

from jaxauc._src import batch, reading, store, sums
from jaxauc._src.arrays import Array, ArrayLike, ratio
from jaxauc._src.compiling import compiled
from jaxauc._src.limbs import Limbs
from jaxauc._src.state import LOG_LOSS_NAMES, State, empty, merge, require_state, reset, unpack

__all__ = ["compute", "init", "merge", "reset", "update"]

_EPSILON = float(np.finfo(np.float32).eps)


def init(*, from_logits: bool = False) -> State:
    """An empty state.

    Args:
      from_logits: Scores are logits, and the loss is not clipped. Otherwise they are probabilities
        in [0, 1], which are clipped at float32's epsilon from both ends.
    """
    return empty(LOG_LOSS_NAMES[bool(from_logits)])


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
    if name not in LOG_LOSS_NAMES.values():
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
    if name == LOG_LOSS_NAMES[True]:
        loss = jax.nn.softplus(jnp.where(rows.positive, -rows.scores, rows.scores))
    else:
        rows = rows.within_unit_interval()
        probability = jnp.clip(rows.scores, _EPSILON, 1 - _EPSILON)
        loss = -jnp.where(rows.positive, jnp.log(probability), jnp.log1p(-probability))
    valid, invalid = rows.sift()
    weights = batch.valid_weights(valid, rows.weights)
    # An infinite loss would turn the two-limb sum into NaN, so such rows are counted apart.
    infinite = valid & jnp.isinf(loss)
    finite_loss = sums.total(jnp.where(valid & ~infinite, loss * weights, 0))
    weight = sums.total(jnp.asarray(weights))
    exact = jnp.concatenate([infinite.sum(dtype=jnp.float32)[None], invalid[0]])
    addend = tuple(
        jnp.concatenate([finite_loss[i][None], exact * (1 - i), weight[i][None]])[None, None]
        for i in range(2)
    )
    return State({name: store.add(counts, store.psum(addend, axis_name))})


@compiled
def _compute(state: State) -> jax.Array:
    slots = jnp.add(*_unpack(state)[1])[0, 0]
    loss, infinite, weight = slots[0], slots[1], slots[-1]
    defined = (weight > 0) & (slots[store.CAUSES] == 0).all() & jnp.isfinite(slots).all()
    return jnp.where(defined, jnp.where(infinite > 0, jnp.inf, ratio(loss, weight)), jnp.nan)
