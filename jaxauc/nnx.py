"""The AUC as a Flax NNX metric. It needs the `nnx` extra."""

from collections.abc import Hashable
from typing import Any

import jax

import jaxauc
from jaxauc._src.adapting import Keywords, Reader, Recipe, reader_of
from jaxauc._src.inputs.explanations import require_extra
from jaxauc._src.inputs.options import Average, Curve, Resolution, SummationMethod, Task
from jaxauc._src.numerics.backends import ArrayLike
from jaxauc._src.numerics.dispatch import snapshot
from jaxauc._src.state.create import name_for

require_extra("flax", extra="nnx")

try:
    from flax import nnx
except ImportError as error:
    raise ImportError(
        f"Flax's NNX does not import on JAX {jax.__version__}: {error}. Flax 0.12.13 works with "
        'JAX 0.12.2. To get that pair, run `pip install --upgrade ".[nnx]"` in a clone.'
    ) from error

__all__ = ["AUC"]


class AUC(nnx.Metric):
    """Streaming AUC, or any other reader, for `nnx.MultiMetric`.

    Args:
      num_thresholds: Use TensorFlow's grid of this many even thresholds on [0, 1].
      thresholds: Use these thresholds.
      resolution: The size of the default grid: "high", "medium" or "low", as in `jaxauc.init`.
      capacity: Keep the rows themselves, up to this many, for exact results.
      window: Keep this many of the latest rows, for exact results on those.
      grouped: With `capacity` or `window`, also keep an id for each row, for `jaxauc.grouped_auc`.
      num_labels: The size of the last axis, if that holds labels that are each scored on their own.
      num_classes: The number of classes, if labels are class numbers or one-hot.
      num_slices: Count each row in one of this many slices, and give a result for each.
      soft_labels: A label may be any number in [0, 1].
      curve: "ROC", "PR" or "PRGAIN".
      summation_method: How to interpolate across a tie or a bin, as in `jaxauc.compute`.
      average: How to combine labels: "macro", "weighted", "micro" or None.
      reader: A function of the state to give in place of the area, such as
        `jaxauc.average_precision`.
      from_logits: Take the softmax of the scores of classes, and for a fixed grid the sigmoid of
        other scores. By default that is done if `scores_key` has "logit" in it, unless some of
        `thresholds` lie outside [0, 1].
      axis_name: Inside `shard_map` or `pmap`, the axes over which the batch is split.
      labels_key: The keyword under which the labels arrive.
      scores_key: The keyword of the scores.
      weights_key: The keyword of the weights. Under the default they are optional. None ignores
        them.
      mask_key: The keyword of the mask. Under the default it is optional. None ignores it.
      slices_key: The keyword of the slice ids, with `num_slices`.
      groups_key: The keyword of the group ids, with `grouped`.

    Examples:
      >>> metric = jaxauc.nnx.AUC()
      >>> metric.update(labels=[0, 1, 0, 1], logits=[-2.0, -1.0, 0.5, 1.5])
      >>> print(metric.compute())
      0.75
    """

    def __init__(
        self,
        *,
        num_thresholds: int | None = None,
        thresholds: ArrayLike | None = None,
        resolution: Resolution | None = None,
        capacity: int | None = None,
        window: int | None = None,
        grouped: bool = False,
        num_labels: int | None = None,
        num_classes: int | None = None,
        num_slices: int | None = None,
        soft_labels: bool = False,
        curve: Curve = "ROC",
        summation_method: SummationMethod = "careful_interpolation",
        average: Average = "macro",
        reader: Reader | None = None,
        from_logits: bool | None = None,
        axis_name: Hashable | None = None,
        labels_key: str = "labels",
        scores_key: str = "logits",
        weights_key: str | None = "weights",
        mask_key: str | None = "mask",
        slices_key: str = "slices",
        groups_key: str = "groups",
    ) -> None:
        task = Task.of(num_labels, num_classes, num_slices, soft_labels)
        name = name_for(task, num_thresholds, thresholds, resolution, capacity, window, grouped)
        self._recipe = Recipe(name, reader_of(reader, curve, summation_method, average))
        keys = labels_key, scores_key, weights_key, mask_key, slices_key, groups_key
        self._keywords, self._axis_name = Keywords(*keys, from_logits), axis_name
        self._hold(self._recipe.empty())

    def _hold(self, state: Any) -> None:
        self._structure = nnx.static(jax.tree.structure(state))
        # NNX wants one array in each variable. The state's name stays a key, for checkpoints.
        self.counts = nnx.data(jax.tree.map(nnx.metrics.MetricState, state._asdict()))

    @property
    def _variables(self) -> list[nnx.Variable]:
        return jax.tree.leaves(self.counts, is_leaf=lambda x: isinstance(x, nnx.Variable))

    @property
    def state(self) -> Any:
        """The state or buffer, for any other reader."""
        return jax.tree.unflatten(self._structure, [variable[...] for variable in self._variables])

    def load(self, state: Any) -> None:
        """Takes over a state or buffer of the same settings, as from `jaxauc.from_checkpoint`.

        A metric on the default grid also takes a state of format v1, and then stays on that grid.
        """
        state = snapshot(state)
        if (recipe := self._recipe.for_state(state)) != self._recipe:
            self._recipe = recipe
            self._hold(state)
        arrays = jax.tree.leaves(self._recipe.check_settings(state))
        for variable, array in zip(self._variables, arrays, strict=True):
            variable[...] = array

    def reset(self) -> None:
        """Forgets every row."""
        self.load(jaxauc.reset(self.state))

    def update(self, **kwargs: Any) -> None:
        """Adds the batch that it finds among the keywords, and ignores the others."""
        batch = self._keywords.find(self._recipe, kwargs)
        self.load(self._recipe.update(self.state, axis_name=self._axis_name, **batch))

    def compute(self) -> Any:
        """The area, or what `reader` gives."""
        return self._recipe.reader(self.state)
