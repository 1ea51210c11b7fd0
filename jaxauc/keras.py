"""The AUC as a Keras 3 metric, on the JAX backend. It needs the `keras` extra."""

from typing import Any

import jax
import numpy as np

import jaxauc
from jaxauc._src import extras
from jaxauc._src.inputs.options import Average, Curve, Resolution, SummationMethod
from jaxauc._src.numerics.backends import ArrayLike
from jaxauc._src.readers import areas

extras.require("keras", extra="keras")

import keras  # noqa: E402

__all__ = ["AUC"]


@keras.saving.register_keras_serializable(package="jaxauc")
class AUC(keras.metrics.Metric):
    """Streaming AUC for `compile(metrics=...)`. It takes logits or probabilities, with no flag.

    Import `jaxauc.keras` before loading a model that was saved with it.

    Args:
      num_thresholds: As in `jaxauc.init`.
      thresholds: As in `jaxauc.init`.
      resolution: As in `jaxauc.init`.
      num_labels: As in `jaxauc.init`.
      num_classes: As in `jaxauc.init`.
      curve: As in `jaxauc.compute`.
      summation_method: As in `jaxauc.compute`.
      average: As in `jaxauc.compute`.
      name: The name in the logs.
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
        name: str | None = None,
    ) -> None:
        if keras.backend.backend() != "jax":
            raise ValueError(
                f"jaxauc.keras.AUC needs the JAX backend; got {keras.backend.backend()!r}. Set "
                "KERAS_BACKEND=jax before importing Keras."
            )
        super().__init__(name=name, dtype="float32")
        # Tells `EarlyStopping` and `ModelCheckpoint` that higher is better.
        self._direction = "up"
        grid: dict[str, Any] = {
            "num_thresholds": num_thresholds,
            "thresholds": thresholds,
            "resolution": resolution,
            "num_labels": num_labels,
            "num_classes": num_classes,
        }
        leaves, self._structure = jax.tree.flatten(jaxauc.init(**grid))
        # As plain Python values, which Keras can save.
        self._grid = {option: np.asarray(value).tolist() for option, value in grid.items()}
        self._reading: dict[str, Any] = {
            "curve": areas.check_options(curve, summation_method, average),
            "summation_method": summation_method,
            "average": average,
        }
        self._limbs = [
            self.add_variable(leaf.shape, "zeros", dtype="float32", name=limb)
            for limb, leaf in zip(("front", "back"), leaves, strict=True)
        ]

    @property
    def state(self) -> jaxauc.State:
        """The state, for any other reader."""
        return jax.tree.unflatten(self._structure, [limb.value for limb in self._limbs])

    def update_state(
        self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> None:
        """Adds a batch of labels, scores and weights, as `jaxauc.update` does."""
        state = jaxauc.update(self.state, y_true, y_pred, sample_weight)
        for limb, leaf in zip(self._limbs, jax.tree.leaves(state), strict=True):
            limb.assign(leaf)

    def result(self) -> jax.Array:
        """The area, as `jaxauc.compute` gives it."""
        return jaxauc.compute(self.state, **self._reading)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **self._grid, **self._reading}
