"""The kind of state that sums binary log loss."""

import dataclasses
import functools
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.inputs.batch import Batch
from jaxauc._src.inputs.causes import LabelTotals
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics import collectives
from jaxauc._src.numerics.backends import Array, exp, log
from jaxauc._src.numerics.entries import Entries
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state import store as stores
from jaxauc._src.state.addend import Addend, amounts_of, sum_by_label, total_by_label
from jaxauc._src.state.layout import LOSS, TOTAL, Layout
from jaxauc._src.state.spec import Sums

_EPSILON = float(np.finfo(np.float32).eps)


@dataclasses.dataclass(frozen=True)
class LossSpec:
    """The settings of a log loss state.

    Its one table has two bins: the weight of the rows whose loss is finite, and that of the others.
    An infinite loss would turn a two-limb sum into NaN, so it stays out of the sum of the losses.
    """

    from_logits: bool
    task: Task

    @property
    def setting(self) -> str:
        return f"v1,log_loss={'logits' if self.from_logits else 'probabilities'}"

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout(self.task, table_sizes=(2,), num_reserved=1)

    @property
    def needs_unit_interval(self) -> bool:
        return not self.from_logits

    def read(self, store: Limbs) -> "Losses":
        return Losses(self, store)


def add_losses(spec: LossSpec, store: Limbs, batch: Batch, axis_name: Hashable | None) -> Limbs:
    """Adds a batch to a log loss state."""
    layout, amounts = spec.layout, amounts_of(batch)
    add_up = functools.partial(sum_by_label, layout, batch)
    # This is the logit that each row gives to the class that it does not have.
    against = jnp.where(batch.positive, -batch.scores, batch.scores)
    is_infinite = (against == jnp.inf) & spec.from_logits
    loss: Array
    if spec.from_logits:
        loss = jnp.maximum(against, 0) + _log_of_sum(1, exp(-jnp.abs(against)))
    else:
        clipped = jnp.clip(batch.scores, _EPSILON, 1 - _EPSILON)
        loss = -_log_of_sum(~batch.positive, jnp.where(batch.positive, clipped, -clipped))
    loss = loss if batch.weights is None else jnp.multiply(loss, batch.weights)
    sums = dict.fromkeys(TOTAL, total_by_label(layout, batch, amounts))
    sums[LOSS] = add_up(jnp.where(batch.valid() & ~is_infinite, loss, 0))
    if batch.slices is not None:
        entries = Entries(layout.places([is_infinite], batch), amounts)
        return stores.add_dense(store, Addend(layout, entries, sums), axis_name)

    # With no slices a label has only a few slots, and a sum for each is quicker than a scatter.
    in_slot = {
        layout.slot_of_bin(side, number): batch.valid() & in_class & in_bin
        for side, in_class in enumerate([~batch.positive, batch.positive])
        for number, in_bin in enumerate([~is_infinite, is_infinite])
    }
    if batch.weights is not None:
        sums |= {slot: add_up(jnp.where(rows, amounts, 0)) for slot, rows in in_slot.items()}
        in_slot = {}
    in_slot |= {layout.slot_of_cause(cause): rows for cause, rows in batch.first_faults().items()}
    sums |= dict(zip(in_slot, _count_each([*in_slot.values()]), strict=True))
    zeros = jnp.zeros(layout.shape, jnp.float32)
    return stores.add(store, collectives.psum(layout.with_sums((zeros, zeros), sums), axis_name))


def _count_each(flags: list[Array]) -> list[jax.Array]:
    """For each array of flags, how many are set for each label."""
    ones, rows = [jnp.asarray(x, jnp.int32) for x in flags], tuple(range(flags[0].ndim - 1))
    if collectives.is_on_a_mesh(ones):
        return [x.sum(rows, jnp.int32) for x in ones]
    # This takes one pass for all. Across devices, the compiler would gather its partial sums.
    zeros = [np.int32(0)] * len(ones)
    return lax.reduce(ones, zeros, functools.partial(jax.tree.map, jnp.add), rows)


def _log_of_sum(whole: Array | int, x: Array) -> Array:
    """`log(whole + x)` for a `whole` of 0 or 1: as precise as `log1p`, and twice as quick.

    The last term gives back what the sum lost. The `where` stops XLA from cancelling it.
    """
    start = jnp.asarray(whole, jnp.float32)
    total = jnp.where(x == 0, start, start + x)
    return log(total) + (x - (total - start))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Losses(Sums):
    """A log loss state, for its readers."""

    def label_totals(self) -> LabelTotals:
        return super().label_totals()._replace(other_sum=self.side_sum(LOSS))

    def has_infinite(self) -> Array:
        """Whether some row of each label has an infinite loss."""
        return self.table(0)[..., 1].any(1)
