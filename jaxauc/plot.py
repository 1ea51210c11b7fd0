"""ROC and precision-recall plots. They need the `plot` extra."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

import jaxauc
from jaxauc._src import extras
from jaxauc._src.numerics.scans import starts_of_runs
from jaxauc._src.readers.reading import Readable

extras.require("matplotlib", extra="plot")

from matplotlib.axes import Axes  # noqa: E402

__all__ = ["pr", "roc"]

# Marks the curves drawn here, so that a later call on the same axes keeps them in the legend.
_CURVE = "jaxauc-curve"
_CHANCE: dict[str, Any] = {"linestyle": ":", "linewidth": 1, "zorder": 1}


def roc(x: Readable | Mapping[Any, Readable], *, ax: Axes | None = None) -> Axes:
    """Draws ROC curves, with the AUC of each in the legend.

    Args:
      x: A state, a result of `exact`, or a dict of them by name. Each label gets a curve.
      ax: Where to draw. The default is a new figure.

    Returns:
      The axes.
    """
    models = list(_models(x))
    ax = _axes(ax, "False positive rate", "True positive rate")
    for name, model in models:
        curve, area = jaxauc.roc_curve(model), jaxauc.compute(model, average=None)
        for title, (fpr, tpr, auc) in _labels(name, curve.fpr, curve.tpr, area):
            # With scores of +inf, the first threshold is already past the origin.
            points = _distinct(np.pad(fpr, (1, 0)), np.pad(tpr, (1, 0)))
            ax.plot(*points, label=_caption(title, f"AUC {auc:.3f}"), gid=_CURVE)
    ax.plot([0, 1], [0, 1], color="grey", label="Chance", **_CHANCE)
    return _add_legend(ax, "lower right")


def pr(x: Readable | Mapping[Any, Readable], *, ax: Axes | None = None) -> Axes:
    """Draws precision-recall curves, with the PR area and the average precision in the legend.

    The chance line is at the share of rows that are positive.

    Args:
      x: As in `roc`.
      ax: As in `roc`.

    Returns:
      The axes.
    """
    models = list(_models(x))
    ax = _axes(ax, "Recall", "Precision")
    prevalences = set()
    for name, model in models:
        curve = jaxauc.pr_curve(model)
        area = jaxauc.compute(model, curve="PR", average=None)
        mean = jaxauc.average_precision(model, average=None)
        for title, values in _labels(name, curve.recall, curve.precision, area, mean):
            recall, precision, auc, ap = values
            label = _caption(title, f"area {auc:.3f}, AP {ap:.3f}")
            # Steps, since a straight line between two points overstates the precision.
            ax.plot(*_distinct(recall, precision), drawstyle="steps-pre", label=label, gid=_CURVE)
            prevalences.add(round(float(precision[-1]), 6))
    for prevalence in sorted(prevalences):
        ax.plot([0, 1], [prevalence] * 2, color="grey", label="Chance", **_CHANCE)
    return _add_legend(ax, "best")


def _models(x: Readable | Mapping[Any, Readable]) -> Iterator[tuple[str, Readable]]:
    for name, model in x.items() if isinstance(x, Mapping) else [("", x)]:
        yield str(name), model


def _labels(name: str, *arrays: Any) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """The title and the arrays of each label. The last array has one number for each."""
    arrays = jax.device_get(arrays)
    if np.ndim(arrays[-1]) == 0:
        yield name, arrays
        return
    for label, values in enumerate(zip(*arrays, strict=True)):
        yield f"{name}, label {label}" if name else f"Label {label}", values


def _caption(title: str, figures: str) -> str:
    return f"{title} ({figures})" if title else figures


def _distinct(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    moved = starts_of_runs(x, y)
    return x[moved], y[moved]


def _axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    if ax is None:
        # Importing pyplot picks a backend, which a caller with its own axes may not want.
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(4.5, 4.5), layout="constrained")
    ax.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal")
    return ax


def _add_legend(ax: Axes, location: Any) -> Axes:
    # Left to itself, Matplotlib hides labels that start with "_", and reads "$" as mathematics.
    curves = [line for line in ax.lines if line.get_gid() == _CURVE]
    others = {
        label: handle
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
        if handle not in curves
    }
    labels = [str(line.get_label()) for line in curves]
    legend = ax.legend(
        [*curves, *others.values()], [*labels, *others], loc=location, fontsize="small"
    )
    for text in legend.get_texts()[: len(curves)]:
        text.set_parse_math(False)
    return ax
