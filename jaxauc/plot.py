"""ROC, precision-recall, DET and calibration plots. They need the `plot` extra.

Each draws a curve for every model, slice and label, with its figure in the legend. A long legend
goes beside a new plot, and is cut short on axes that you give. Past 40 curves, they are drawn faint
and the legend sums them up.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import jaxauc
from jaxauc._src import extras
from jaxauc._src.inputs.explanations import silenced
from jaxauc._src.inputs.options import Strategy
from jaxauc._src.state.sources import Readable, require_readable

extras.require("matplotlib", extra="plot")

from matplotlib import ticker  # noqa: E402
from matplotlib.axes import Axes  # noqa: E402

from jaxauc._src.plots.curves import Models, Names, PlottedCurve, curves_of, draw  # noqa: E402
from jaxauc._src.plots.legends import CAPTIONS, add_legend, curves_on, square_axes  # noqa: E402

__all__ = ["calibration", "det", "pr", "roc"]

_GUIDE: dict[str, Any] = {"color": "grey", "linestyle": ":", "linewidth": 1, "zorder": 1}
# This is the normal distribution, as a table from which to interpolate either way.
_DEVIATES = np.linspace(-6, 6, 2401)
_RATES = np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in _DEVIATES])
_DET_TICKS = 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95


def _of_models[**Parameters](plot: Callable[Parameters, Axes]) -> Callable[Parameters, Axes]:
    """Wraps a plot, so that arrays in place of a model get advice on what to call."""

    @functools.wraps(plot)
    def checked(*arguments: Parameters.args, **options: Parameters.kwargs) -> Axes:
        if len(arguments) > 1:
            require_readable("A plot", arguments[0])
        return plot(*arguments, **options)

    return checked


@_of_models
def roc(x: Models, *, ax: Axes | None = None, names: Names = None, **line: Any) -> Axes:
    """Draws ROC curves, with the AUC of each. `ax.set_xscale("log")` shows low rates.

    Args:
      x: A state, a buffer or a result of `exact`, or a dict of them by name.
      ax: Where to draw. The default is a new figure.
      names: The names of the labels, classes or slices. With both slices and labels, a pair of
        lists.
      **line: Matplotlib's keywords for a line, such as `linestyle`. `label` names a single model.

    Returns:
      The axes.

    Examples:
      >>> result = jaxauc.exact([0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> ax = jaxauc.plot.roc(result, label="Ours")
      >>> print(ax.lines[0].get_label())
      Ours (AUC 0.750)
    """

    def measure(model: Readable) -> tuple[Any, Any, dict[str, Any]]:
        fpr, tpr = _rates(model)
        return fpr, tpr, {"AUC": jaxauc.compute(model, average=None)}

    models = curves_of(x, names, measure, line.get("label"))
    ax = square_axes(ax, "False positive rate", "True positive rate")
    draw(ax, models, line)
    _diagonal(ax, models, "Chance")
    return add_legend(ax, "lower right")


@_of_models
def pr(x: Models, *, ax: Axes | None = None, names: Names = None, **line: Any) -> Axes:
    """Draws precision-recall curves, with the PR area and the average precision of each.

    Chance is the share of rows that are positive. It is drawn for up to three different shares.

    Args:
      x: A state, a buffer or a result of `exact`, or a dict of them by name.
      ax: Where to draw. The default is a new figure.
      names: The names of the labels, classes or slices. With both slices and labels, a pair of
        lists.
      **line: Matplotlib's keywords for a line, such as `linestyle`. `label` names a single model.

    Returns:
      The axes.

    Examples:
      >>> result = jaxauc.exact([0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> ax = jaxauc.plot.pr(result, label="Ours")
      >>> print(ax.lines[0].get_label())
      Ours (area 0.797, AP 0.833)
    """

    def measure(model: Readable) -> tuple[Any, Any, dict[str, Any]]:
        curve = _quietly(jaxauc.pr_curve, model)
        area = _quietly(jaxauc.compute, model, curve="PR", average=None)
        figures = {"area": area, "AP": jaxauc.average_precision(model, average=None)}
        return curve.recall, curve.precision, figures

    models = curves_of(x, names, measure, line.get("label"))
    ax = square_axes(ax, "Recall", "Precision")
    # It is drawn in steps, since a straight line between two points overstates the precision.
    draw(ax, models, line, drawstyle="steps-pre")
    shares = {float(f"{c.y[-1]:.4g}") for curves in models for c in curves if c.x[-1] > 0}
    for share in sorted(shares) if len(shares) <= 3 else ():
        ax.axhline(share, label="Chance", **_GUIDE)
    return add_legend(ax, "best")


@_of_models
def det(x: Models, *, ax: Axes | None = None, names: Names = None, **line: Any) -> Axes:
    """Draws detection error trade-off curves, with the equal error rate of each.

    Both axes are in normal deviates, on which normal scores give a straight line.

    Args:
      x: A state, a buffer or a result of `exact`, or a dict of them by name.
      ax: Where to draw. The default is a new figure.
      names: The names of the labels, classes or slices. With both slices and labels, a pair of
        lists.
      **line: Matplotlib's keywords for a line, such as `linestyle`. `label` names a single model.

    Returns:
      The axes, whose data are rates.

    Examples:
      >>> result = jaxauc.exact([0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> ax = jaxauc.plot.det(result, label="Ours")
      >>> print(ax.lines[0].get_label())
      Ours (EER 0.500)
    """

    def measure(model: Readable) -> tuple[Any, Any, dict[str, Any]]:
        fpr, tpr = _rates(model)
        return fpr, 1 - tpr, {"EER": jaxauc.equal_error_rate(model, average=None)}

    models = curves_of(x, names, measure, line.get("label"))
    ax = square_axes(ax, "False positive rate (%)", "False negative rate (%)")
    draw(ax, models, line)
    ax.plot(_RATES[[0, -1]], _RATES[[0, -1]], label="Equal errors", **_GUIDE)
    _in_normal_deviates(ax)
    return add_legend(ax, "upper right")


@_of_models
def calibration(
    x: Models,
    *,
    from_logits: bool = False,
    num_bins: int = 10,
    strategy: Strategy = "uniform",
    ax: Axes | None = None,
    names: Names = None,
    **line: Any,
) -> Axes:
    """Draws reliability curves, with the expected calibration error of each.

    Args:
      x: A state, a buffer or a result of `exact`, or a dict of them by name.
      from_logits: The scores are logits, and not probabilities.
      num_bins: The number of bins, and so of points on each curve.
      strategy: "uniform" for bins of equal width, or "quantile" for bins of equal weight. With
        those, the axes end just past the highest point.
      ax: Where to draw. The default is a new figure.
      names: The names of the labels, classes or slices. With both slices and labels, a pair of
        lists.
      **line: Matplotlib's keywords for a line, such as `linestyle`. `label` names a single model.

    Returns:
      The axes.

    Examples:
      >>> result = jaxauc.exact([0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> ax = jaxauc.plot.calibration(result, label="Ours")
      >>> print(ax.lines[0].get_label())
      Ours (ECE 0.400)
    """

    def measure(model: Readable) -> tuple[Any, Any, dict[str, Any]]:
        result = jaxauc.calibration(
            model, from_logits=from_logits, num_bins=num_bins, strategy=strategy
        )
        return result.predicted, result.observed, {"ECE": result.ece}

    models = curves_of(x, names, measure, line.get("label"))
    top = 1.0
    if strategy == "quantile":
        # The points of rare positives would all lie in one corner of [0, 1].
        top = min(1.1 * max(np.nanmax([0, *c.x, *c.y]) for m in models for c in m), 1) or 1
    ax = square_axes(ax, "Mean predicted probability", "Share of positives", top)
    draw(ax, models, line, marker="o", markersize=3)
    _diagonal(ax, models, "Calibrated", top)
    return add_legend(ax, "best")


def _quietly(reader: Callable[..., Any], model: Readable, **options: Any) -> Any:
    """Calls a reader with no warning. One other reader of each plot gives the warnings."""
    with silenced(jaxauc.NaNWarning, jaxauc.CrowdingWarning):
        return reader(model, **options)


def _rates(model: Readable) -> list[np.ndarray]:
    """FPR and TPR, from the origin. With scores of +inf, the first threshold is already past it."""
    rates = _quietly(jaxauc.roc_curve, model)[:2]
    return [np.insert(np.asarray(rate), 0, 0, axis=-1) for rate in rates]


def _diagonal(ax: Axes, models: list[list[PlottedCurve]], label: str, top: float = 1) -> None:
    """Draws y = x, with enough points to bend on a log scale, and none that would widen it."""
    least = min(c.x.min(where=c.x > 0, initial=top / 100) for curves in models for c in curves)
    points = np.r_[0, np.geomspace(least, top, 200)]
    ax.plot(points, points, label=label, **_GUIDE)


def _in_normal_deviates(ax: Axes) -> None:
    """Scales both axes in normal deviates, over a range that holds every equal error rate."""
    forward = functools.partial(np.interp, xp=_RATES, fp=_DEVIATES)
    back = functools.partial(np.interp, xp=_DEVIATES, fp=_RATES)
    errors = [CAPTIONS[line].figures.get("EER", np.nan) for line in curves_on(ax)]
    deviates = forward([error for error in errors if 0 < error < 1] or [0.05])
    limits = back([deviates.min() - 1.8, deviates.max() + 1.5])
    for axis, scale in (ax.xaxis, ax.set_xscale), (ax.yaxis, ax.set_yscale):
        scale("function", functions=(forward, back))
        axis.set_major_locator(ticker.FixedLocator(_DET_TICKS))
        axis.set_major_formatter(ticker.FixedFormatter([f"{100 * x:g}" for x in _DET_TICKS]))
    ax.set(xlim=limits, ylim=limits)
