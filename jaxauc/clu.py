"""The AUC as a CLU metric. It needs the `clu` extra."""

import dataclasses
import functools
from typing import Any, ClassVar, Self

import jaxauc
from jaxauc._src.adapting import Keywords, Reader, Recipe, reader_of
from jaxauc._src.exact import buffer as buffers
from jaxauc._src.inputs.explanations import require_extra
from jaxauc._src.inputs.options import Average, Curve, Resolution, SummationMethod, Task
from jaxauc._src.numerics.backends import ArrayLike
from jaxauc._src.numerics.dispatch import is_traced, snapshot
from jaxauc._src.state.create import name_for

require_extra("clu", extra="clu")

from clu import metrics
from flax import struct

__all__ = ["auc"]


def auc(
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
    labels_key: str = "labels",
    scores_key: str = "logits",
    weights_key: str | None = "weights",
    mask_key: str | None = "mask",
    slices_key: str = "slices",
    groups_key: str = "groups",
) -> type[metrics.Metric]:
    """Makes a metric class of the streaming AUC, or any other reader, for `clu.metrics.Collection`.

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
      labels_key: The keyword under which the labels arrive.
      scores_key: The keyword of the scores.
      weights_key: The keyword of the weights. Under the default they are optional. None ignores
        them.
      mask_key: The keyword of the mask. Under the default it is optional. None ignores it.
      slices_key: The keyword of the slice ids, with `num_slices`.
      groups_key: The keyword of the group ids, with `grouped`.

    Returns:
      A metric class. An instance's `state` serves any other reader.

    Examples:
      >>> Auc = jaxauc.clu.auc()
      >>> print(Auc.from_model_output(labels=[0, 1, 0, 1], logits=[-2.0, -1.0, 0.5, 1.5]).compute())
      0.75
    """
    task = Task.of(num_labels, num_classes, num_slices, soft_labels)
    name = name_for(task, num_thresholds, thresholds, resolution, capacity, window, grouped)
    recipe = Recipe(name, reader_of(reader, curve, summation_method, average))
    keys = labels_key, scores_key, weights_key, mask_key, slices_key, groups_key
    return _class_for(recipe, Keywords(*keys, from_logits))


class _AUC(metrics.Metric, struct.PyTreeNode):
    state: Any
    _recipe: ClassVar[Recipe]
    _keywords: ClassVar[Keywords]
    # A traced metric remembers the one batch that it was made from, outside of its pytree.
    _batch: ClassVar[dict[str, Any] | None] = None

    @classmethod
    def empty(cls) -> Self:
        return cls(cls._recipe.empty())

    @classmethod
    def from_model_output(cls, **model_output: Any) -> Self:
        batch = cls._keywords.find(cls._recipe, model_output)
        metric = cls(cls._recipe.update(cls._recipe.empty(), **batch))
        if is_traced(metric):
            object.__setattr__(metric, "_batch", snapshot(batch))
        return metric

    @classmethod
    def from_output(cls, name: str) -> type["_AUC"]:
        """The same metric, with its scores under this keyword."""
        keywords = dataclasses.replace(cls._keywords, scores=name)
        if "_recipe" in vars(cls):
            return _class_for(cls._recipe, keywords)
        return type(cls.__name__, (cls,), {"_keywords": keywords})

    def merge(self, other: Self) -> Self:
        """A metric with this one's rows, followed by the other's."""
        self._recipe.check_settings(other.state)
        if other._batch is not None:
            # Adding the batch itself lets the compiler drop the other metric's whole state.
            return type(self)(other._recipe.update(self.state, **other._batch))
        if isinstance(self.state, jaxauc.Buffer):
            return type(self)(buffers.join(self.state, other.state, in_order=True))
        return type(self)(jaxauc.merge(self.state, other.state))

    def reduce(self) -> Self:
        if isinstance(self.state, jaxauc.Buffer):
            return type(self)(buffers.join_stacked(self.state, axis=0, in_order=True))
        return type(self)(jaxauc.merge(self.state, axis=0))

    def compute(self) -> Any:
        return self._recipe.reader(self.state)

    def __reduce__(self) -> tuple[Any, ...]:
        if "_recipe" not in vars(type(self)):
            return type(self), (self.state,)  # A user's subclass has a name of its own.
        return _unpickle, (self._recipe, self._keywords, self.state)


@functools.cache
def _class_for(recipe: Recipe, keywords: Keywords) -> type[_AUC]:
    return type("AUC", (_AUC,), {"_recipe": recipe, "_keywords": keywords})


def _unpickle(recipe: Recipe, keywords: Keywords, state: Any) -> _AUC:
    return _class_for(recipe, keywords)(state)
