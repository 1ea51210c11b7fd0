"""The AUC as a Flax NNX metric. It needs the `nnx` extra."""

from collections.abc import Hashable
from typing import Any

import jax

import jaxauc
from jaxauc._src import areas, extras, outputs
from jaxauc._src.arrays import ArrayLike

extras.require("flax", extra="nnx")

from flax import nnx  # noqa: E402

__all__ = ["AUC"]


class AUC(nnx.Metric):
    """Streaming AUC for `nnx.MultiMetric`.

    It takes the keywords of `jaxauc.init` and `jaxauc.compute`, and `update`'s `axis_name`. The
    four `_key` arguments name the keywords that its `update` reads. Weights and mask are optional,
    and a key of None ignores them.
    """

    def __init__(
        self,
        *,
        num_thresholds: int | None = None,
        thresholds: ArrayLike | None = None,
        resolution: str | None = None,
        num_labels: int | None = None,
        num_classes: int | None = None,
        curve: str = "ROC",
        summation_method: str = "careful_interpolation",
        average: str | None = "macro",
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
        self.keywords = outputs.Keywords(labels_key, scores_key, weights_key, mask_key)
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
        self.counts.set_value(jaxauc.reset(self.state))

    def update(self, **kwargs: Any) -> None:
        self.counts.set_value(self.keywords.update(self.state, kwargs, self.axis_name))

    def compute(self) -> jax.Array:
        return jaxauc.compute(
            self.state,
            curve=self.curve,
            summation_method=self.summation_method,
            average=self.average,
        )
