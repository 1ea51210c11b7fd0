"""The AUC as a CLU metric. It needs the `clu` extra."""

from typing import Any

import jax

import jaxauc
from jaxauc._src import areas, extras, outputs, settings
from jaxauc._src.arrays import ArrayLike
from jaxauc._src.batch import Task
from jaxauc._src.state import empty

extras.require("clu", extra="clu")

from clu import metrics  # noqa: E402
from flax import struct  # noqa: E402

__all__ = ["auc"]


def auc(
    *,
    num_thresholds: int | None = None,
    thresholds: ArrayLike | None = None,
    resolution: str | None = None,
    num_labels: int | None = None,
    num_classes: int | None = None,
    curve: str = "ROC",
    summation_method: str = "careful_interpolation",
    average: str | None = "macro",
    labels_key: str = "labels",
    scores_key: str = "logits",
    weights_key: str | None = "weights",
    mask_key: str | None = "mask",
) -> type[metrics.Metric]:
    """A metric class for `clu.metrics.Collection`. An instance's `state` serves any other reader.

    It takes the keywords of `jaxauc.init` and `jaxauc.compute`. The four `_key` arguments name the
    model outputs that it reads. Weights and mask are optional, and a key of None ignores them.
    """
    areas.check_options(curve, summation_method, average)
    keywords = outputs.Keywords(labels_key, scores_key, weights_key, mask_key)
    # Collections are often defined at import, too early to put a state on a device.
    name = settings.name_of(
        num_thresholds, thresholds, resolution, Task.of(num_labels, num_classes)
    )

    class AUC(metrics.Metric, struct.PyTreeNode):
        state: jaxauc.State

        @classmethod
        def empty(cls) -> "AUC":
            return cls(empty(name))

        @classmethod
        def from_model_output(cls, **model_output: Any) -> "AUC":
            return cls(keywords.update(empty(name), model_output))

        def merge(self, other: "AUC") -> "AUC":
            return type(self)(jaxauc.merge(self.state, other.state))

        def reduce(self) -> "AUC":
            return type(self)(jaxauc.merge(self.state, axis=0))

        def compute(self) -> jax.Array:
            return jaxauc.compute(
                self.state, curve=curve, summation_method=summation_method, average=average
            )

    return AUC
