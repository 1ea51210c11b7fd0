"""Streaming binary log loss (cross-entropy), with the state and input rules of the AUC.

AUC judges the order of the scores, and log loss their values.

Examples:
  >>> state = jaxauc.log_loss.update(jaxauc.log_loss.init(), [0, 1], [0.5, 0.5])
  >>> print(f"{jaxauc.log_loss.compute(state):.4f}")
  0.6931
"""

from collections.abc import Hashable
from typing import Any

import jax

from jaxauc._src.inputs.explanations import warn_if_nan
from jaxauc._src.inputs.options import Average, Task, one_of
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import ArrayLike
from jaxauc._src.readers import losses, reading
from jaxauc._src.state import formats
from jaxauc._src.state import update as updating
from jaxauc._src.state.decay import decay
from jaxauc._src.state.loss import LossSpec
from jaxauc._src.state.merge import merge, reset
from jaxauc._src.state.state import State, empty, unpack

__all__ = ["compute", "decay", "init", "merge", "normalized_entropy", "reset", "update"]


def init(
    *,
    from_logits: bool = False,
    num_labels: int | None = None,
    num_slices: int | None = None,
    soft_labels: bool = False,
) -> State:
    """An empty log loss state.

    Args:
      from_logits: Scores are logits, and the loss is not clipped. Otherwise they are probabilities
        in [0, 1], which are clipped at float32's epsilon from both ends.
      num_labels: As in `jaxauc.init`. Without it, a batch of any shape is pooled.
      num_slices: As in `jaxauc.init`.
      soft_labels: As in `jaxauc.init`.

    Returns:
      A state with no rows.
    """
    task = Task.of(num_labels, None, num_slices, soft_labels)
    return empty(formats.name_of(LossSpec(bool(from_logits), task)))


def update(
    state: State,
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    slices: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> State:
    """Adds a batch.

    Args:
      state: From `log_loss.init` or an earlier `update`.
      labels: As in `jaxauc.update`.
      scores: Probabilities, or logits if the state was made for them.
      weights: As in `jaxauc.update`.
      mask: As in `jaxauc.update`.
      slices: As in `jaxauc.update`.
      axis_name: As in `jaxauc.update`.

    Returns:
      A new state.
    """
    losses.require_losses(unpack(state))
    return updating.update(
        state, labels, scores, weights, mask=mask, slices=slices, axis_name=axis_name
    )


def compute(state: State, *, average: Average = "macro") -> jax.Array:
    """The weighted mean of `-log(probability given to the label)`.

    Args:
      state: A log loss state.
      average: As in `jaxauc.compute`.

    Returns:
      The loss in nats. It is NaN with no rows or after an invalid one.
    """
    return _read(state, average, normalized=False)


def normalized_entropy(state: State, *, average: Average = "macro") -> jax.Array:
    """The log loss over that of always predicting the share of rows that are positive.

    Under 1 beats that constant. Each label and slice has its own share, and "micro" pools them.

    Args:
      state: A log loss state.
      average: As in `jaxauc.compute`.

    Returns:
      The ratio. It is NaN where the ROC AUC is.

    Examples:
      >>> state = jaxauc.log_loss.update(jaxauc.log_loss.init(), [0, 1], [0.25, 0.75])
      >>> print(f"{jaxauc.log_loss.normalized_entropy(state):.3f}")
      0.415
    """
    return _read(state, average, normalized=True)


def _read(state: State, average: Average, *, normalized: bool) -> Any:
    options = {"average": one_of("average", average, Average), "normalized": normalized}
    result = dispatch.host_first(losses.mean_loss, unpack(state), **options)
    needs_both = normalized or average == "weighted"
    warn_if_nan(result, lambda: reading.explain(state, needs_both_classes=needs_both))
    return reading.for_user(state, result)
