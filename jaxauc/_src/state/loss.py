"""The kind of state that sums binary log loss."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxauc._src.inputs.batch import Batch
from jaxauc._src.inputs.causes import Census
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array
from jaxauc._src.numerics.kernels import own_kernel
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state.layout import LOSS, Layout, SideSum
from jaxauc._src.state.spec import Sums

_EPSILON = float(np.finfo(np.float32).eps)


@dataclasses.dataclass(frozen=True)
class LossSpec:
    """One table of two bins: the weight of the rows whose loss is finite, and of the others.

    An infinite loss would turn a two-limb sum into NaN, so it stays out of the side sum.
    """

    from_logits: bool
    task: Task

    @property
    def setting(self) -> str:
        return f"v1,log_loss={'logits' if self.from_logits else 'probabilities'}"

    @property
    def layout(self) -> Layout:
        return Layout(self.task, table_sizes=(2,), num_reserved=1)

    @property
    def needs_unit_interval(self) -> bool:
        return not self.from_logits

    def bins(self, batch: Batch) -> tuple[jax.Array, ...]:
        return (self._is_infinite(batch).astype(jnp.uint32),)

    def side_terms(self, batch: Batch, amounts: jax.Array) -> dict[SideSum, jax.Array]:
        if self.from_logits:
            against = _logit_against(batch)
            loss = jnp.maximum(against, 0) + _log_of_sum(1, jnp.exp(-jnp.abs(against)))
        else:
            probability = jnp.clip(batch.scores, _EPSILON, 1 - _EPSILON)
            loss = -_log_of_sum(
                ~batch.positive, jnp.where(batch.positive, probability, -probability)
            )
        weighted = loss if batch.weights is None else loss * batch.weights
        counted = batch.valid() & ~self._is_infinite(batch)
        return {LOSS: own_kernel(jnp.where(counted, weighted, 0))}

    def read(self, store: Limbs) -> "Losses":
        return Losses(self, store)

    def _is_infinite(self, batch: Batch) -> jax.Array:
        return (_logit_against(batch) == jnp.inf) & self.from_logits


def _log_of_sum(whole: Array | int, x: jax.Array) -> jax.Array:
    """`log(whole + x)` for a `whole` of 0 or 1: as precise as `log1p`, and twice as quick.

    The last term gives back what the sum lost. The `where` stops XLA from cancelling it.
    """
    start = jnp.asarray(whole, jnp.float32)
    total = jnp.where(x == 0, start, start + x)
    return jnp.log(total) + (x - (total - start))


def _logit_against(batch: Batch) -> jax.Array:
    """The logit that each row gives to the class that it does not have."""
    return jnp.where(batch.positive, -batch.scores, batch.scores)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Losses(Sums):
    """A log loss state, for its readers."""

    def census(self) -> Census:
        return super().census()._replace(other_sum=self.side_sum(LOSS))

    def has_infinite(self) -> Array:
        """Whether some row of each label has an infinite loss."""
        return self.table(0)[..., 1].any(1)
