"""Streaming binary log loss (cross-entropy), with the state and the input rules of the AUC.

The AUC judges the order of the scores, and log loss judges their values.
"""

from collections.abc import Hashable
from typing import Any

import jax

from jaxauc._src.inputs.options import Average, Task, one_of
from jaxauc._src.inputs.rules import Needs
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import ArrayLike
from jaxauc._src.readers import reading, totals
from jaxauc._src.state import formats
from jaxauc._src.state import update as updating
from jaxauc._src.state.decay import decay
from jaxauc._src.state.kinds import Losses, LossSpec
from jaxauc._src.state.state import State, empty, merge, reset, unpack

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
      num_labels: The size of the last axis, if that holds labels. Without it, any shape is pooled.
      num_slices: Count each row in one of this many slices, whose ids `update` takes as `slices`.
      soft_labels: A label may be any number in [0, 1].

    Returns:
      A state with no rows.

    Examples:
      >>> jaxauc.log_loss.init(from_logits=True)
      State(log_loss=logits, positives=0, negatives=0, invalid=0, log_loss=nan)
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
    donate: bool = False,
) -> State:
    """Adds a batch of rows to a log loss state, and returns the new state.

    Args:
      state: A state from `log_loss.init` or an earlier `update`.
      labels: Booleans, or 0 and 1 in any type. With `soft_labels`, any numbers in [0, 1].
      scores: Probabilities, or logits if the state was made for them.
      weights: Finite and non-negative. A scalar, or an array that matches the leading axes of the
        scores: `(B,)` gives one weight to each row of `(B, T)`, or to each image of `(B, H, W)`.
      mask: False for rows to ignore, whatever they hold. It follows the shape rule of `weights`.
      slices: With `num_slices`, each row's slice, from 0, or one for the whole batch. An id out of
        range makes every slice NaN, as its row may belong to any.
      axis_name: Inside `shard_map` or `pmap`, the axes over which the batch is split. Every device
        then adds the whole batch to its copy of the state.
      donate: Outside jit, reuse the memory of `state`, which can then no longer be used.

    Returns:
      A new state, with the settings and sharding of `state`.

    Examples:
      >>> state = jaxauc.log_loss.update(jaxauc.log_loss.init(), [0, 1], [0.25, 0.75])
      >>> print(jaxauc.totals(state).positives)
      1.0
    """
    _losses_of(state)
    return updating.update(
        state, labels, scores, weights, mask=mask, slices=slices, axis_name=axis_name, donate=donate
    )


def compute(state: State, *, average: Average = "macro") -> jax.Array:
    """The log loss: the weighted mean of `-(y log p + (1 - y) log(1 - p))`.

    Args:
      state: A log loss state.
      average: How to combine labels. "macro" is the mean, "weighted" weighs each by its positives,
        "micro" pools their rows, and None gives each. A label with no value is left out of a mean.

    Returns:
      The loss in nats. It is NaN if there are no rows, or after an invalid one.

    Examples:
      >>> state = jaxauc.log_loss.update(jaxauc.log_loss.init(), [0, 1], [0.25, 0.75])
      >>> print(f"{jaxauc.log_loss.compute(state):.4f}")
      0.2877
    """
    return _read(state, average, normalized=False)


def normalized_entropy(state: State, *, average: Average = "macro") -> jax.Array:
    """The log loss, divided by the loss of always predicting the share q of rows that are positive.

    That loss is `-(q log q + (1 - q) log(1 - q))`, so a result under 1 beats the best constant.
    Each label and slice has its own q, and "micro" pools the labels.

    Args:
      state: A log loss state.
      average: How to combine labels. "macro" is the mean, "weighted" weighs each by its positives,
        "micro" pools their rows, and None gives each. A label with no value is left out of a mean.

    Returns:
      The ratio. It is NaN if there are no positives or no negatives.

    Examples:
      >>> state = jaxauc.log_loss.update(jaxauc.log_loss.init(), [0, 1], [0.25, 0.75])
      >>> print(f"{jaxauc.log_loss.normalized_entropy(state):.3f}")
      0.415
    """
    return _read(state, average, normalized=True)


def _losses_of(state: State) -> Losses:
    if not isinstance(sums := unpack(state), Losses):
        raise ValueError(
            f"Expected a state from `jaxauc.log_loss.init`; got an AUC state ({sums.spec.setting})."
        )
    return sums


def _read(state: State, average: Average, *, normalized: bool) -> Any:
    options = {"average": one_of("average", average, Average), "normalized": normalized}
    result = dispatch.host_first(totals.mean_loss, _losses_of(state), **options)
    of_loss: Needs = "positives" if average == "weighted" else "rows"
    reading.warn_of_nan(state, result, "", "both classes" if normalized else of_loss, average)
    return reading.for_user(state, result)
