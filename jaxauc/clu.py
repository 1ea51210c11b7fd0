"""The AUC as a CLU metric. It needs the `clu` extra."""

from typing import Any

import jax

import jaxauc
from jaxauc._src import extras
from jaxauc._src.inputs.options import Average, Curve, Resolution, SummationMethod, Task
from jaxauc._src.keywords import Keywords
from jaxauc._src.numerics.backends import ArrayLike
from jaxauc._src.readers import areas
from jaxauc._src.state import formats
from jaxauc._src.state.state import empty

extras.require("clu", extra="clu")

from clu import metrics  # noqa: E402
from flax import struct  # noqa: E402

__all__ = ["auc"]


def auc(
    *,
    num_thresholds: int | None = None,
    thresholds: ArrayLike | None = None,
    resolution: Resolution | None = None,
    num_labels: int | None = None,
    num_classes: int | None = None,
    curve: Curve = "ROC",
    summation_method: SummationMethod = "careful_interpolation",
    average: Average = "macro",
    labels_key: str = "labels",
    scores_key: str = "logits",
    weights_key: str | None = "weights",
    mask_key: str | None = "mask",
) -> type[metrics.Metric]:
    """The streaming AUC, for `clu.metrics.Collection`.

    Args:
      num_thresholds: As in `jaxauc.init`.
      thresholds: As in `jaxauc.init`.
      resolution: As in `jaxauc.init`.
      num_labels: As in `jaxauc.init`.
      num_classes: As in `jaxauc.init`.
      curve: As in `jaxauc.compute`.
      summation_method: As in `jaxauc.compute`.
      average: As in `jaxauc.compute`.
      labels_key: The keyword under which the labels arrive.
      scores_key: That of the scores.
      weights_key: That of the weights, which are optional under the default. None ignores them.
      mask_key: That of the mask, likewise.

    Returns:
      A metric class. An instance's `state` serves any other reader.
    """
    areas.check_options(curve, summation_method, average)
    keywords = Keywords(labels_key, scores_key, weights_key, mask_key)
    # Collections are often defined at import, too early to put a state on a device.
    name = formats.name_of(
        formats.auc_spec(Task.of(num_labels, num_classes), num_thresholds, thresholds, resolution)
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
