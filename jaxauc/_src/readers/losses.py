"""The readers of a log loss state."""

import jax
import jax.numpy as jnp
from jax.scipy import special

from jaxauc._src.inputs.options import Average
from jaxauc._src.numerics.backends import Array, ratio
from jaxauc._src.readers.averaging import over_labels
from jaxauc._src.state.loss import Losses
from jaxauc._src.state.spec import Sums


def require_losses(sums: Sums) -> Losses:
    if not isinstance(sums, Losses):
        raise ValueError(
            f"Expected a state from `jaxauc.log_loss.init`; got an AUC state ({sums.spec.setting})."
        )
    return sums


def mean_loss(sums: Sums, *, average: Average = "macro", normalized: bool = False) -> Array:
    """The log loss, or that over the loss of always predicting the share of positives."""
    losses, task = require_losses(sums), sums.task
    census, infinite = losses.census(), losses.has_infinite()
    if average == "micro":
        census, infinite = jax.tree.map(lambda x: task.by_slice(x).sum(1), (census, infinite))
    weight = census.positives + census.negatives
    loss, defined = ratio(jnp.asarray(census.other_sum), weight), weight > 0
    if normalized:
        # From the rarer class, since 1 less a small share would round.
        rare = ratio(jnp.minimum(census.positives, census.negatives), weight)
        entropy = special.entr(rare) - (1 - rare) * jnp.log1p(-rare)
        loss, defined = ratio(loss, jnp.where(rare > 0, entropy, 1)), rare > 0
    loss = jnp.where(infinite, jnp.inf, loss)
    return over_labels(task, loss, defined, census.is_sound(), census.positives, average)
