"""The readers of a log loss state."""

import jax

from jaxauc._src.state.loss import Losses
from jaxauc._src.state.spec import Sums


def require_losses(sums: Sums) -> Losses:
    if not isinstance(sums, Losses):
        raise ValueError(
            f"Expected a state from `jaxauc.log_loss.init`; got one of {sums.spec.setting}."
        )
    return sums


def mean_loss(sums: Sums) -> jax.Array:
    return require_losses(sums).mean()[0]
