"""The layout of a log loss state, which `totals` and `check` read too."""

import jax
import jax.numpy as jnp

from jaxauc._src import settings, store
from jaxauc._src.limbs import Limbs

# By `from_logits`.
NAMES = {
    False: f"{settings.VERSION},log_loss=probabilities",
    True: f"{settings.VERSION},log_loss=logits",
}

# An infinite loss would turn a two-limb sum into NaN, so the weight of such rows is kept apart.
LOSS, FINITE_WEIGHT, INFINITE_WEIGHT = range(3)
SHAPE = (1, 2, 3 + store.SHARED_SLOTS)


def read(counts: Limbs) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The finite loss, whether any was infinite, each class's weight, and the invalid counts."""
    slots = jnp.add(*counts)[0]
    return (
        slots[0, LOSS],
        slots[:, INFINITE_WEIGHT].any(),
        slots[:, FINITE_WEIGHT] + slots[:, INFINITE_WEIGHT],
        slots[:, store.CAUSES].sum(0),
    )
