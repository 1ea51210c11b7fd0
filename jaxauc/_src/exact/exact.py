"""Exact results: a tally with one cell for each distinct score."""

import dataclasses
import json
from collections.abc import Hashable

import jax

from jaxauc._src.exact import sorting
from jaxauc._src.inputs.conversion import Inputs, inputs_of
from jaxauc._src.inputs.options import Task
from jaxauc._src.inputs.rules import Batch, LabelTotals, prepare
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import Array, ArrayLike, namespace
from jaxauc._src.numerics.collectives import all_gather, psum
from jaxauc._src.tally import PerCell, Source, Split, Tally, TallyReader


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Exact(Source):
    """The result of `exact`: a pytree that every reader takes in place of a state.

    Unlike a state, it cannot be merged or updated.
    """

    # These have the shape (labels, cells), from the top score down. The first cell is empty.
    scores: Array
    positives: Array
    negatives: Array
    # With weights, each cell's typical weight (Σw² / Σw) of a positive and of a negative.
    bin_weights: tuple[Array, Array] | None
    # These are the low bits of 64-bit integer scores, which a float64 has no room for.
    leftovers: Array | None
    invalid: Array
    task: Task = dataclasses.field(metadata={"static": True})

    def __repr__(self) -> str:
        from jaxauc._src.readers.totals import describe  # The readers import this module.

        return describe(self)

    def label_totals(self) -> LabelTotals:
        return LabelTotals(self.positives.sum(-1), self.negatives.sum(-1), self.invalid)

    def row_weights(self) -> tuple[PerCell, PerCell]:
        return self.bin_weights or (1.0, 1.0)

    def read[T](self, split: Split, reader: TallyReader[T], padded: bool = False) -> T:
        scores = sorting.as_thresholds(sorting.with_leftovers(self.scores, self.leftovers))
        return reader(Tally(self.positives, self.negatives, scores, scores, source=self))

    def pooled(self) -> "Exact":
        """The labels pooled into one. It serves only a micro average, which needs the old task."""
        xp, scores = namespace(self.positives), sorting.with_leftovers(self.scores, self.leftovers)
        weights = xp.concatenate([self.positives, self.negatives]).reshape(1, -1)
        positive = xp.arange(weights.size)[None] < self.positives.size
        both = xp.concatenate([scores, scores]).reshape(1, -1)
        bins = sorting.by_score(both, positive, weights > 0, weights, with_row_weights=False)
        return Exact(*bins, None, self.invalid, self.task)


jax.export.register_pytree_node_serialization(
    Exact,
    serialized_name="jaxauc.Exact",
    serialize_auxdata=lambda static: json.dumps(static).encode(),
    deserialize_auxdata=lambda text: tuple(Task(*task) for task in json.loads(text)),
)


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
    """Sorts a whole data set once, so that every reader gives its exact value.

    Outside jit the rows are sorted on the host, where float64 and int64 scores keep their order
    even with x64 off. Nothing is then compiled, and readers give NumPy float64.

    Args:
      labels: Booleans, or 0 and 1 in any type. With `num_classes`, class numbers.
      scores: Real numbers, higher for more positive.
      weights: Finite and non-negative. A scalar, or an array that matches the leading axes of the
        scores: `(B,)` gives one weight to each row of `(B, T)`, or to each image of `(B, H, W)`.
      mask: False for rows to ignore, whatever they hold. It follows the shape rule of `weights`.
      num_labels: Labels and scores have shape `(..., num_labels)`.
      num_classes: Labels have shape `(...)`, and scores `(..., num_classes)`. No softmax is
        applied.
      axis_name: The mapped axes over which the rows are split. Every device gathers them all.

    Returns:
      A result that every reader takes in place of a state.

    Examples:
      >>> print(jaxauc.compute(jaxauc.exact([0, 1, 0, 1], [21.0, 24.0, 27.0, 30.0])))
      0.75
    """
    inputs, task = inputs_of(labels, scores, weights, mask), Task.of(num_labels, num_classes)
    return dispatch.host_first(_exact, inputs, task=task, axis_name=axis_name)


def _exact(inputs: Inputs, *, task: Task, axis_name: Hashable | None) -> Exact:
    return exact_of(prepare(task, inputs), task, axis_name)


def exact_of(batch: Batch, task: Task, axis_name: Hashable | None = None) -> Exact:
    """Sorts a batch that has been through the input rules."""
    invalid = batch.count_invalid()
    columns = sorting.sortable(batch.scores), batch.positive, batch.valid(), batch.weights
    columns = jax.tree.map(lambda x: x.reshape(-1, task.size).T, columns)
    columns, invalid = all_gather(columns, axis_name, axis=1), psum(invalid, axis_name)
    scores, positives, negatives, bin_weights = sorting.by_score(*columns)
    scores, leftovers = sorting.as_floats(scores)
    return Exact(scores, positives, negatives, bin_weights, leftovers, invalid, task)
