"""The AUC as a Flax NNX metric. It needs the `nnx` extra."""

from collections.abc import Hashable
from typing import Any

import jax

import jaxauc
from jaxauc._src import extras
from jaxauc._src.inputs.options import Average, Curve, Resolution, SummationMethod
from jaxauc._src.keywords import Keywords
from jaxauc._src.numerics.backends import ArrayLike
from jaxauc._src.readers import areas

extras.require("flax", extra="nnx")

from flax import nnx  # noqa: E402

__all__ = ["AUC"]


class AUC(nnx.Metric):
    """Streaming AUC for `nnx.MultiMetric`.

    Args:
      num_thresholds: As in `jaxauc.init`.
      thresholds: As in `jaxauc.init`.
      resolution: As in `jaxauc.init`.
      num_labels: As in `jaxauc.init`.
      num_classes: As in `jaxauc.init`.
      curve: As in `jaxauc.compute`.
      summation_method: As in `jaxauc.compute`.
      average: As in `jaxauc.compute`.
      axis_name: As in `jaxauc.update`.
      labels_key: The keyword under which the labels arrive.
      scores_key: That of the scores.
      weights_key: That of the weights, which are optional under the default. None ignores them.
      mask_key: That of the mask, likewise.
    """

    def __init__(
        self,
        *,
        num_thresholds: int | None = None,
        thresholds: ArrayLike | None = None,
        resolution: Resolution | None = None,
        num_labels: int | None = None,
        num_classes: int | None = None,
        curve: Curve = "ROC",
        summation_method: SummationMethod = "careful_interpolation",
        average: Average = "macro",
        axis_name: Hashable | None = None,
        labels_key: str = "labels",
        scores_key: str = "logits",
        weights_key: str | None = "weights",
        mask_key: str | None = "mask",
    ) -> None:
        self.curve = areas.check_options(curve, summation_method, average)
        self.summation_method = summation_method
        self.average = average
        self.axis_name = axis_name
        self.keywords = Keywords(labels_key, scores_key, weights_key, mask_key)
        state = jaxauc.init(
            num_thresholds=num_thresholds,
            thresholds=thresholds,
            resolution=resolution,
            num_labels=num_labels,
            num_classes=num_classes,
        )
        self.counts = nnx.metrics.MetricState(state)

    @property
    def state(self) -> jaxauc.State:
        """The state, for any other reader."""
        return self.counts.get_value()

    def reset(self) -> None:
        """Forgets every row."""
        self.counts.set_value(jaxauc.reset(self.state))

    def update(self, **kwargs: Any) -> None:
        """Adds the batch that it finds among the keywords, and ignores the others."""
        self.counts.set_value(self.keywords.update(self.state, kwargs, self.axis_name))

    def compute(self) -> jax.Array:
        """The area, as `jaxauc.compute` gives it."""
        return jaxauc.compute(
            self.state,
            curve=self.curve,
            summation_method=self.summation_method,
            average=self.average,
        )
