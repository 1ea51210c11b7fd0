"""The readers of a log loss state."""

import jax
import numpy as np

from jaxauc._src.inputs.options import Average
from jaxauc._src.numerics.backends import Array, log, log1p, namespace, ratio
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
    """The mean log loss. If `normalized`, it is divided by the entropy of the labels."""
    losses, task = require_losses(sums), sums.task
    counted, infinite = losses.label_totals(), losses.has_infinite()
    if average == "micro":
        counted, infinite = jax.tree.map(lambda x: task.by_slice(x).sum(1), (counted, infinite))
    xp, weight = namespace(infinite), counted.positives + counted.negatives
    loss = ratio(xp.asarray(counted.other_sum), weight)
    if normalized:
        # The entropy is worked out from the rarer class, since 1 less a small share would round.
        rare = ratio(xp.minimum(counted.positives, counted.negatives), weight)
        entropy = -rare * log(xp.where(rare > 0, rare, 1)) - (1 - rare) * log1p(-rare)
        loss = ratio(loss, xp.where(rare > 0, entropy, 1))
    loss = xp.where(infinite, np.inf, loss)
    return over_labels(task, counted, "both classes" if normalized else "rows", average, loss)
