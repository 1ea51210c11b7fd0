"""Streaming AUC: counting rows on a grid, and forgetting them."""

import dataclasses
from collections.abc import Hashable
from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxauc._src import batch, counting, limbs, settings, store
from jaxauc._src.arrays import Array, ArrayLike
from jaxauc._src.batch import Task
from jaxauc._src.causes import Cause
from jaxauc._src.compiling import compiled
from jaxauc._src.limbs import Limbs
from jaxauc._src.state import State, empty, require_state, unpack
from jaxauc._src.tally import Split, Tally

# Sums start to underflow near 2**-126, light bins first, which would skew the result. So `decay`
# drops a class well before that. It drops the whole state earlier still, so that with no new rows
# every class of every label ends in the same step.
_LEAST_CLASS_MASS = 2.0**-100
_LEAST_STATE_MASS = 2.0**-64


def init(
    *,
    num_thresholds: int | None = None,
    thresholds: ArrayLike | None = None,
    resolution: str | None = None,
    num_labels: int | None = None,
    num_classes: int | None = None,
) -> State:
    """An empty state. With no options it takes probabilities, logits or any other real scores.

    Give at most one of the first three arguments, and at most one of the last two.

    Args:
      num_thresholds: Use TensorFlow's grid of this many even thresholds. Scores must lie in [0, 1].
      thresholds: Use these finite thresholds, given in any order.
      resolution: The size of the default grid: "high" (512 KiB a label, the default up to 64
        labels) or "low" (32 KiB).
      num_labels: Labels and scores have shape `(..., num_labels)`.
      num_classes: Labels are integers of shape `(...)`, and scores have shape
        `(..., num_classes)`. Each class is scored against the rest. No softmax is applied.

    Raises:
      ValueError: The options conflict, or the state would exceed 1 GiB.
    """
    task = Task.of(num_labels, num_classes)
    return empty(settings.name_of(num_thresholds, thresholds, resolution, task))


def update(
    state: State,
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> State:
    """The state with a batch added. Invalid rows are counted, and make readers give NaN.

    Args:
      state: From `init` or an earlier `update`.
      labels: Booleans, or 0 and 1 in any type. With `num_classes`, class numbers.
      scores: Real numbers, higher for more positive. They are read as float32.
      weights: Finite and non-negative. A scalar, or an array that broadcasts to the scores, or one
        with a weight for each row: `(B,)` for scores of shape `(B, T)`.
      mask: False for rows to ignore, whatever they hold. It is shaped like `weights`.
      axis_name: Inside `shard_map` or `pmap`, the axes over which the batch is split. Every device
        then adds the whole batch to its copy of the state.

    Example:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> print(jaxauc.compute(state))
      0.75
    """
    require_state(state)
    return _update(state, *batch.arguments(labels, scores, weights, mask), axis_name=axis_name)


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
    name, counts = unpack(state)
    layout = settings.parse(name)

    def add(counts: Limbs, labels: Array, scores: Array, *rest: Array | None) -> Limbs:
        rows = batch.prepare(layout.task, labels, scores.astype(jnp.float32), *rest)
        if layout.grid.even:
            rows = rows.within_unit_interval()
        found = layout.grid.bins(jnp.asarray(rows.scores))
        slots = [bins + table.start for bins, table in zip(found, layout.table_slices, strict=True)]
        return counting.add_rows(counts, rows, slots, axis_name)

    return State({name: counting.in_chunks(add, counts, labels, scores, weights, mask)})


def decay(state: State, factor: ArrayLike) -> State:
    """Scales the weight of every row seen so far, for a running AUC that forgets.

    Called once a step, it remembers about `1 / (1 - factor)` steps. Invalid rows are not forgotten.
    A state whose whole mass falls under 2**-64 is emptied, and reads as NaN.

    Args:
      state: The state so far.
      factor: A scalar in [0, 1]. A traced factor outside that range makes readers give NaN.
    """
    require_state(state)
    return _decay(state, jax.device_put(batch.fraction("factor", factor)))


@compiled
def _decay(state: State, factor: jax.Array) -> State:
    counts = Counts.of(state)
    factor = factor.astype(jnp.float32)
    usable = (factor >= 0) & (factor <= 1)
    factor = jnp.where(usable, factor, 1)

    mass = counts.tables(counts.values)[0].sum(-1) * factor
    lost = (mass < _LEAST_CLASS_MASS) | (mass.sum() < _LEAST_STATE_MASS)
    scale = jnp.broadcast_to(jnp.where(lost, 0, factor)[..., None], counts.layout.shape)
    scale = scale.at[..., store.CAUSES].set(1).at[..., -1].set(scale[..., 0].max(1, keepdims=True))

    front, back = (limb * scale for limb in counts.limbs)
    slot = Cause.DECAY_FACTOR - store.SHARED_SLOTS
    front = front.at[0, 0, slot].add(jnp.where(usable, 0.0, len(counts.layout.grid.tables)))
    return State(dict.fromkeys(state.counts, store.add((front, back), ())))


@dataclasses.dataclass(frozen=True)
class Counts:
    """A state, as a `Source` for readers."""

    layout: settings.Settings
    limbs: Limbs
    binned: ClassVar[bool] = True

    @classmethod
    def of(cls, state: State) -> "Counts":
        name, counts = unpack(state)
        return cls(settings.parse(name), counts)

    @property
    def task(self) -> Task:
        return self.layout.task

    @property
    def values(self) -> jax.Array:
        return self.limbs[0] + self.limbs[1]

    @property
    def invalid(self) -> jax.Array:
        return self.values[..., store.CAUSES].sum(1) / len(self.layout.grid.tables)

    def tables(self, slots: jax.Array) -> list[jax.Array]:
        """Each table of the grid, as `(labels, 2, bins)` with the negatives first."""
        return [slots[..., table] for table in self.layout.table_slices]

    def totals(self) -> tuple[jax.Array, jax.Array]:
        front, back = (self.tables(limb)[0] for limb in self.limbs)
        mass, _ = limbs.total((front, back), 2)
        return mass[:, 1], mass[:, 0]

    def tally(self, split: Split, *, pooled: bool = False) -> Tally:
        values = self.values.sum(0, keepdims=True) if pooled else self.values
        return self.layout.grid.tally(self.tables(values), split)

    def snap(self, thresholds: Array) -> jax.Array:
        return self.layout.grid.snap(jnp.asarray(thresholds))
