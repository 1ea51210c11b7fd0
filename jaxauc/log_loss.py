"""Streaming binary log loss (cross-entropy), with the state and input rules of the AUC.

AUC judges the order of the scores, and log loss their values.

Example:
  >>> state = jaxauc.log_loss.update(jaxauc.log_loss.init(), [0, 1], [0.5, 0.5])
  >>> print(f"{jaxauc.log_loss.compute(state):.4f}")
  0.6931
"""

from collections.abc import Hashable

import jax

from jaxauc._src import streams
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import ArrayLike
from jaxauc._src.readers import losses, reading
from jaxauc._src.state import formats
from jaxauc._src.state.loss import LossSpec
from jaxauc._src.state.state import State, empty, require_state, unpack
from jaxauc._src.streams import decay, merge, reset

__all__ = ["compute", "decay", "init", "merge", "reset", "update"]


def init(*, from_logits: bool = False) -> State:
    """An empty log loss state.

    Args:
      from_logits: Scores are logits, and the loss is not clipped. Otherwise they are probabilities
        in [0, 1], which are clipped at float32's epsilon from both ends.

    Returns:
      A state with no rows.
    """
    return empty(formats.name_of(LossSpec(bool(from_logits), Task())))


def update(
    state: State,
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> State:
    """Adds a batch.

    Args:
      state: From `log_loss.init` or an earlier `update`.
      labels: As in `jaxauc.update`.
      scores: Probabilities, or logits if the state was made for them.
      weights: As in `jaxauc.update`.
      mask: As in `jaxauc.update`.
      axis_name: As in `jaxauc.update`.

    Returns:
      A new state.
    """
    losses.require_losses(unpack(state))
    return streams.update(state, labels, scores, weights, mask=mask, axis_name=axis_name)


def compute(state: State) -> jax.Array:
    """The weighted mean of `-log(probability given to the label)`.

    Args:
      state: A log loss state.

    Returns:
      The loss in nats. It is NaN with no rows or after an invalid one.
    """
    return reading.warn_if_nan(reading.evaluate(losses.mean_loss, require_state(state)), state)
