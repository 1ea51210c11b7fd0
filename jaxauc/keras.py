"""The AUC as a Keras 3 metric, on the JAX backend. It needs the `keras` extra."""

import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxauc
from jaxauc._src.adapting import Reader, Recipe, reader_of
from jaxauc._src.inputs import options
from jaxauc._src.inputs.conversion import as_array, for_device
from jaxauc._src.inputs.explanations import require_extra, warn
from jaxauc._src.inputs.options import Average, Curve, Resolution, SummationMethod, Task, text_of
from jaxauc._src.numerics.backends import Array, ArrayLike
from jaxauc._src.numerics.dispatch import if_needed, snapshot
from jaxauc._src.readers.areas import Area
from jaxauc._src.state.create import name_for

require_extra("keras", extra="keras")
try:
    import keras
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"Keras needs {error.name}, which is not installed. Is that its backend? jaxauc.keras "
        "needs the JAX backend: set KERAS_BACKEND=jax before importing Keras.",
        name=error.name,
    ) from error

# Keras has no public function for the mask on a prediction, or for the scope of a compiled step.
from keras.src.backend.common.masking import get_keras_mask
from keras.src.backend.common.stateless_scope import get_stateless_scope

__all__ = ["AUC"]

# On a CPU, reading more labels than this takes many times as long as the step of a small model.
_MOST_QUICK_LABELS = 8

_saved_by_name = keras.saving.register_keras_serializable(package="jaxauc")
for _reader in (
    jaxauc.compute,
    jaxauc.average_precision,
    jaxauc.partial_auc,
    jaxauc.precision_at_k,
    jaxauc.equal_error_rate,
    jaxauc.grouped_auc,
):
    _saved_by_name(_reader)


@_saved_by_name
class AUC(keras.metrics.Metric):
    """`keras.metrics.AUC`, with its arguments, on a grid that needs no tuning.

    Import `jaxauc.keras` before loading a model that was saved with it.

    Args:
      num_thresholds: Use Keras's grid of this many thresholds. Keras's own default is 200.
      curve: "ROC", "PR" or "PRGAIN". PR gain is Keras's number, which differs from
        `jaxauc.compute`'s.
      summation_method: How to interpolate across a tie or a bin, as in `jaxauc.compute`.
      name: The name in the logs.
      dtype: The type of the result. The default is float32, which the counts always are.
      thresholds: Use these thresholds, and ignore `num_thresholds`.
      multi_label: Score each label, along the last axis, on its own. Otherwise they are pooled.
      num_labels: Score this many labels, along the last axis, each on its own.
      label_weights: A weight for each label or class. It weighs the mean, or the rows if pooled.
      from_logits: Take the softmax of the scores of classes, and for a fixed grid the sigmoid of
        other scores. The default grid and buffers take logits as they are.
      resolution: The size of the default grid: "high", "medium" or "low", as in `jaxauc.init`.
      capacity: Keep the rows themselves, up to this many, for exact results.
      window: Keep this many of the latest rows, for exact results on those.
      grouped: With `capacity` or `window`, also keep an id for each row, for `jaxauc.grouped_auc`.
      num_classes: The number of classes, if labels are class numbers or one-hot.
      num_slices: Count each row in one of this many slices, and give a result for each.
      soft_labels: A label may be any number in [0, 1].
      average: How to combine labels: "macro", "weighted", "micro" or None.
      reader: A function of the state to give in place of the area, such as
        `jaxauc.average_precision`. It returns an array, or a dict of them by their names in the
        logs. Callbacks take higher to be better, except for `jaxauc.equal_error_rate`.
      read_every: Inside Keras's compiled steps, read the state on the first step and then every
        this many, and repeat the last result in between. That affects only the logs of single
        steps, and so the progress bar. By default every step is read, which is slow
        with many labels.

    Examples:
      >>> metric = jaxauc.keras.AUC()
      >>> metric.update_state([0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> print(metric.result())
      0.75
    """

    def __init__(
        self,
        num_thresholds: int | None = None,
        curve: Curve = "ROC",
        summation_method: SummationMethod = "careful_interpolation",
        name: str | None = None,
        dtype: str | None = None,
        thresholds: ArrayLike | None = None,
        multi_label: bool = False,
        num_labels: int | None = None,
        label_weights: ArrayLike | None = None,
        from_logits: bool = False,
        *,
        resolution: Resolution | None = None,
        capacity: int | None = None,
        window: int | None = None,
        grouped: bool = False,
        num_classes: int | None = None,
        num_slices: int | None = None,
        soft_labels: bool = False,
        average: Average = "macro",
        reader: Reader | None = None,
        read_every: int | None = None,
    ) -> None:
        if keras.backend.backend() != "jax":
            raise ValueError(
                f"jaxauc.keras.AUC needs the JAX backend; got {keras.backend.backend()!r}. Set "
                "KERAS_BACKEND=jax before importing Keras."
            )
        super().__init__(name=name, dtype=dtype or "float32")
        # This tells `EarlyStopping` and `ModelCheckpoint` which way is better.
        is_error = getattr(reader, "func", reader) is jaxauc.equal_error_rate
        self._direction = "down" if is_error else "up"
        if read_every is not None:
            options.whole_number("read_every", read_every, least=1)
        config = {
            "num_thresholds": num_thresholds if thresholds is None else None,
            "thresholds": thresholds,
            "resolution": resolution,
            "capacity": capacity,
            "window": window,
            "grouped": grouped,
            "num_labels": num_labels,
            "num_classes": num_classes,
            "num_slices": num_slices,
            "soft_labels": soft_labels,
            "multi_label": multi_label,
            "label_weights": label_weights,
            "from_logits": from_logits,
            "curve": text_of(curve).upper(),
            "summation_method": text_of(summation_method).lower(),
            "average": average,
            "read_every": read_every,
        }
        # Keras can save only plain Python values.
        self._config = {option: np.asarray(value).tolist() for option, value in config.items()}
        self._reader = reader
        self._arrays: list[keras.Variable] = []
        self._has_warned = False
        self._step_scope: Callable[[], Any] = lambda: None
        if multi_label and num_labels is None and num_classes is None:
            # The first batch will give the number of labels. A stand-in checks the other options.
            self._recipe = self._recipe_for(np.size(self._config["label_weights"]))
        else:
            self._build(num_labels)

    def _recipe_for(self, num_labels: int | None) -> Recipe:
        task = Task.of(num_labels, *self._options("num_classes", "num_slices", "soft_labels"))
        reader = reader_of(self._reader, *self._options("curve", "summation_method", "average"))
        weights = _checked_label_weights(self._config["label_weights"], task, reader)
        if isinstance(reader, Area):
            reader = dataclasses.replace(reader, average=weights or reader.average, as_keras=True)
        sizes = "num_thresholds", "thresholds", "resolution", "capacity", "window", "grouped"
        return Recipe(name_for(task, *self._options(*sizes)), reader)

    def _options(self, *names: str) -> list[Any]:
        return [self._config[name] for name in names]

    def _build(self, num_labels: int | None) -> None:
        self._recipe = self._recipe_for(num_labels)
        leaves, self._structure = jax.tree.flatten(jax.eval_shape(self._recipe.empty))
        self._arrays = self._variables_like("array", leaves)
        if (self._config["read_every"] or 1) > 1:
            result = jax.eval_shape(lambda: self._read(self._recipe.empty()))
            leaves, self._result_structure = jax.tree.flatten(result)
            self._last_result = self._variables_like("result", leaves)
            (self._steps,) = self._variables_like("steps", [np.int32(0)])

    def _variables_like(self, name: str, arrays: list[Any]) -> list[keras.Variable]:
        # The scope keeps two metrics' paths apart. `add_variable` opens one too, but it leaves
        # `autocast` on, with which a mixed-precision layer would read the counts in its own type.
        zeros = functools.partial(keras.Variable, "zeros", trainable=False, autocast=False)
        with keras.name_scope(self.name.replace("/", ">"), caller=self):
            return [zeros(x.shape, x.dtype.name, name=f"{name}_{i}") for i, x in enumerate(arrays)]

    @property
    def state(self) -> Any:
        """The state or buffer, for any other reader."""
        if not self._arrays:
            return self._recipe.empty()
        return jax.tree.unflatten(self._structure, [array.value for array in self._arrays])

    @property
    def thresholds(self) -> list[float]:
        """The thresholds of a fixed grid, with the two that Keras adds just outside [0, 1]."""
        if self._recipe.fixed_grid is None:
            raise AttributeError(
                "Only a metric with `num_thresholds=` or `thresholds=` has Keras's thresholds and "
                "counts. For the counts of any other, call `jaxauc.confusion(metric.state)`."
            )
        inner, number = self._options("thresholds", "num_thresholds")
        inner = np.arange(1, number - 1) / (number - 1) if inner is None else np.sort(inner, None)
        return [-keras.config.epsilon(), *inner.tolist(), 1 + keras.config.epsilon()]

    @property
    def num_thresholds(self) -> int:
        """The number of `thresholds`."""
        return len(self.thresholds)

    def _count(self, field: str) -> jax.Array:
        """One count of the confusion matrix at each of `thresholds`, with any label axis last."""
        thresholds = [-np.inf, *self.thresholds[1:-1], np.inf]
        counts = jaxauc.confusion(self.state, thresholds, per_label=False)
        return jnp.moveaxis(getattr(counts, field), -1, 0)

    true_positives = property(lambda self: self._count("tp"))
    false_positives = property(lambda self: self._count("fp"))
    true_negatives = property(lambda self: self._count("tn"))
    false_negatives = property(lambda self: self._count("fn"))

    def update_state(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        slices: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> None:
        """Adds a batch, as `jaxauc.update` does, less any steps that a mask on `y_pred` hides."""
        mask, scores = get_keras_mask(y_pred), as_array("scores", y_pred)
        if not self._arrays:
            self._build(scores.shape[-1] if scores.ndim > 1 else 1)
        label_weights, from_logits = self._options("label_weights", "from_logits")
        if label_weights is not None and self._recipe.spec.task.kind == "binary":
            sample_weight = _times_label_weights(sample_weight, label_weights, scores)
        beside = {"weights": sample_weight, "mask": mask, "slices": slices, "groups": groups}
        state = self._recipe.update(self.state, y_true, scores, from_logits, **beside)
        for array, leaf in zip(self._arrays, jax.tree.leaves(state), strict=True):
            array.assign(leaf)
        if (scope := get_stateless_scope()) is not None:
            self._step_scope = weakref.ref(scope)

    def result(self) -> Any:
        """The area, or what `reader` gives."""
        read, every = functools.partial(self._read, self.state), self._config["read_every"]
        # A step of Keras calls `update_state` and then this, in one scope. Any other call reads.
        if get_stateless_scope() is None or get_stateless_scope() is not self._step_scope():
            return read()
        if every is None:
            self._warn_if_slow()
        if (every or 1) == 1:
            return read()
        last = jax.tree.unflatten(self._result_structure, [x.value for x in self._last_result])
        result = if_needed(self._steps.value == 0, read, lambda: last)
        self._steps.assign((self._steps.value + 1) % every)
        for variable, leaf in zip(self._last_result, jax.tree.leaves(result), strict=True):
            variable.assign(leaf)
        return result

    def _read(self, state: Any) -> Any:
        return jax.tree.map(lambda x: keras.ops.cast(x, self.dtype), self._recipe.reader(state))

    def _warn_if_slow(self) -> None:
        size = self._recipe.spec.task.num_problems
        is_slow = size > _MOST_QUICK_LABELS and self._recipe.fixed_grid is None
        if is_slow and jax.default_backend() == "cpu" and not self._has_warned:
            self._has_warned = True
            warn(
                f"Keras reads {self.name!r} in every step, which will be slow for {size:,} labels "
                "on a CPU. Pass `read_every=200` to read it less often: the figures of an epoch "
                "and of `evaluate` stay the same. `read_every=1` reads every step with no warning.",
                UserWarning,
            )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._config, "reader": _saved(self._reader)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "AUC":
        return cls(**{**config, "reader": _loaded(config.get("reader"))})


def _checked_label_weights(weights: Any, task: Task, reader: Reader) -> tuple[float, ...] | None:
    """The weights of a mean over labels, if there is one to weigh."""
    if weights is None:
        return None
    values = np.asarray(weights, float)
    if values.ndim != 1 or not (np.isfinite(values) & (values >= 0)).all() or not values.any():
        raise ValueError(
            f"label_weights must be finite, non-negative and not all 0; got {weights}."
        )
    if task.kind == "binary":
        return None
    if len(values) != task.size:
        raise ValueError(f"label_weights needs {task.size} weights; got {len(values)}.")
    if not isinstance(reader, Area) or reader.average != "macro":
        raise ValueError(
            "label_weights weigh the mean of the areas, so leave out average and reader."
        )
    return tuple(values.tolist())


def _times_label_weights(weights: ArrayLike | None, of_labels: Any, scores: Array) -> jax.Array:
    if scores.shape[-1:] != (len(of_labels),):
        raise ValueError(
            f"label_weights needs a weight for each entry of the last axis; got {len(of_labels)} "
            f"for scores {scores.shape}."
        )
    given = 1 if weights is None else snapshot(for_device(as_array("weights", weights)))
    of_rows = jnp.asarray(given, jnp.float32)
    of_rows = of_rows.reshape(of_rows.shape + (1,) * (scores.ndim - of_rows.ndim))
    return of_rows * np.float32(of_labels).reshape((1,) * (scores.ndim - 1) + (-1,))


def _saved(reader: Reader | None) -> Any:
    """A reader in the form that Keras saves. Keras alone would drop a partial's arguments."""
    if isinstance(reader, functools.partial):
        parts = reader.func, reader.args, reader.keywords
        return {"partial": [keras.saving.serialize_keras_object(part) for part in parts]}
    return keras.saving.serialize_keras_object(reader)


def _loaded(saved: Any) -> Reader | None:
    if isinstance(saved, dict) and "partial" in saved:
        function, arguments, keywords = map(keras.saving.deserialize_keras_object, saved["partial"])
        return functools.partial(function, *arguments, **keywords)
    return keras.saving.deserialize_keras_object(saved)
