"""Exact results: a tally with one bin for each distinct score."""

import dataclasses
from collections.abc import Hashable
from typing import Any, ClassVar, Literal

import jax
import numpy as np
from jax import lax

from jaxauc._src import batch, sorting, whole_data
from jaxauc._src.arrays import Array, ArrayLike, namespace
from jaxauc._src.batch import Task
from jaxauc._src.tally import Split, Tally


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Exact:
    """The result of `exact`: a pytree that every reader takes in place of a state.

    It is not a sum, so it cannot be merged or updated.
    """

    # Each of shape (labels, bins), from the top score down. The first bin is empty.
    scores: Array
    positives: Array
    negatives: Array
    # What float64 leaves over of a 64-bit integer score. `jit` would wrap the integer around.
    leftovers: Array | None
    invalid: Array
    task: Task = dataclasses.field(metadata={"static": True})
    binned: ClassVar[bool] = False

    def totals(self) -> tuple[Array, Array]:
        return self.positives.sum(-1), self.negatives.sum(-1)

    def snap(self, thresholds: Array) -> Array:
        return thresholds

    def tally(self, split: Split, *, pooled: bool = False) -> Tally:
        xp = namespace(self.positives)
        scores, positives, negatives = self.scores, self.positives, self.negatives
        if self.leftovers is not None and xp is np:
            scores = scores.astype(np.longdouble) + self.leftovers
        if pooled and len(scores) > 1:
            weights = xp.concatenate([positives, negatives]).reshape(1, -1)
            positive = xp.arange(weights.size)[None] < positives.size
            both = xp.concatenate([scores, scores]).reshape(1, -1)
            scores, positives, negatives = _sort(both, positive, weights > 0, weights)
        if scores.dtype.kind != "f":
            scores = _as_thresholds(scores)
        return Tally(scores, positives, negatives)


def exact(
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    num_labels: int | None = None,
    num_classes: int | None = None,
    axis_name: Hashable | None = None,
) -> Exact:
    """Sorts a whole data set, so that readers give exact values.

    The arguments are those of `init` and `update`. Outside jit the rows are sorted on the host,
    where float64 and int64 scores keep their order even with x64 off. With `axis_name`, every
    device gathers all the rows.

    Example:
      >>> print(jaxauc.compute(jaxauc.exact([0, 1, 0, 1], [21.0, 24.0, 27.0, 30.0])))
      0.75
    """
    arrays = batch.arguments(labels, scores, weights, mask, batch.as_array)
    return whole_data.run(
        _exact, *arrays, task=Task.of(num_labels, num_classes), axis_name=axis_name
    )


def _exact(
    labels: Array,
    scores: Array,
    weights: Array | None,
    mask: Array | None,
    *,
    task: Task,
    axis_name: Hashable | None,
) -> Exact:
    rows = batch.prepare(task, labels, scores, weights, mask)
    valid, invalid = rows.valid(), rows.count_invalid()
    arrays = whole_data.sortable(rows.scores), rows.positive, valid, rows.weights
    arrays = jax.tree.map(whole_data.flatten, arrays)
    if axis_name is not None:
        # Under `shard_map`, mark the result as the same everywhere. `vmap` has no such mark.
        to = "invarying" if jax.sharding.get_abstract_mesh().manual_axes else "varying"
        arrays = lax.all_gather(arrays, axis_name, axis=1, tiled=True, to=to)
        invalid = lax.psum(invalid, axis_name)
    scores, positives, negatives = _sort(*arrays)
    leftovers = None
    if isinstance(scores, np.ndarray) and scores.dtype.kind in "iu" and scores.itemsize == 8:
        if np.abs(scores[:, 1:].astype(float)).max(initial=0) >= 2**53:
            # Without its low 11 bits, any 64-bit integer fits in a float64.
            scores, leftovers = scores >> 11 << 11, (scores & 0x7FF).astype(np.int32)
        scores = _as_thresholds(scores)
    return Exact(scores, positives, negatives, leftovers, invalid, task)


def _sort(scores: Array, positive: Any, valid: Array, weights: Any) -> tuple[Array, Array, Array]:
    """Each label's distinct scores and their masses, after one empty bin."""
    if isinstance(scores, jax.Array):
        weights = batch.valid_weights(valid, weights)
        return jax.vmap(sorting.on_device)(scores, positive, weights)

    tallies = []
    for label, keep in enumerate(valid):
        rows = (label,) if keep.all() else (label, keep)
        row_weights = None if weights is None else weights[rows].astype(np.float64, copy=False)
        tallies.append(sorting.on_host(scores[rows], positive[rows], row_weights))
    distinct, positives, negatives = zip(*tallies, strict=True)
    return _stack(distinct, "edge"), _stack(positives, "constant"), _stack(negatives, "constant")


def _stack(rows: tuple[np.ndarray, ...], padding: Literal["edge", "constant"]) -> np.ndarray:
    if len(rows) == 1:
        return rows[0][None]
    length = max(map(len, rows))
    return np.stack([np.pad(row, (0, length - len(row)), padding) for row in rows])


def _as_thresholds(scores: Array) -> Array:
    """Integer scores as floats, with +inf for the empty first bin."""
    return namespace(scores).pad(
        scores[:, 1:].astype(float), [(0, 0), (1, 0)], constant_values=np.inf
    )
