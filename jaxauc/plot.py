"""ROC, precision-recall, DET and calibration plots. They need the `plot` extra.

Each draws a curve for every model, slice and label, with its AUC or other value in the legend. A
long legend goes beside a new plot, and is cut short on axes that you give. Past 40 curves the
legend sums them up, and a call that draws so many draws them faint.
"""

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxauc
from jaxauc._src.inputs.explanations import require_extra, silenced
from jaxauc._src.inputs.options import Strategy, Task
from jaxauc._src.numerics.indexing import pad, starts_of_runs
from jaxauc._src.readers.reading import Readable, sorted_once, takes_readable, task_of

require_extra("matplotlib", extra="plot")

import matplotlib
from matplotlib import cbook, colors, ticker
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

__all__ = ["calibration", "det", "pr", "roc"]

type Models = Readable | Mapping[Any, Readable]
type Names = Sequence[Any] | None
# This gives the x and the y of a model's points, and its figures by name.
type Measure = Callable[[Readable], tuple[Any, Any, dict[str, Any]]]
type Entry = tuple[Any, str]  # A line of the legend: its handle and its text.

_DASHES = "-", "--", "-.", (0, (1, 1))
_MOST_CURVES = 40  # A line for each of more curves would not fit in two columns of a legend.
_MOST_MODELS = 5  # Faint curves in more colours than this blur together.
_INCHES, _ROWS = 4.5, 22  # The side of a new figure, and the lines of a legend that fit beside it.
_OWN_AXES = "jaxauc"  # This id marks axes that were made here, whose figure may be widened.
_GUIDE: dict[str, Any] = {"color": "grey", "linestyle": ":", "linewidth": 1, "zorder": 1}
# This is the normal distribution, as a table from which to interpolate either way.
_DEVIATES = np.linspace(-6, 6, 2401)
_RATES = np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in _DEVIATES])
_DET_TICKS = 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95


class _Caption(NamedTuple):
    """The names of a curve's model and of its slice and label, and its figures by name."""

    model: str
    part: str
    figures: dict[str, float]


type _Curve = tuple[np.ndarray, np.ndarray, _Caption]
# Captions are kept, so that a later call on the same axes can write the whole legend again.
_CAPTIONS: weakref.WeakKeyDictionary[Line2D, _Caption] = weakref.WeakKeyDictionary()


@takes_readable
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
        return *_rates(model), {"AUC": jaxauc.compute(model, average=None)}

    curves = _curves_of(x, names, measure, line.get("label"))
    ax = _square_axes(ax, "False positive rate", "True positive rate")
    _draw(ax, curves, line)
    _diagonal(ax, curves, "Chance")
    return _add_legend(ax, "lower right")


@takes_readable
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

    curves = _curves_of(x, names, measure, line.get("label"))
    ax = _square_axes(ax, "Recall", "Precision")
    # It is drawn in steps, since a straight line between two points overstates the precision.
    _draw(ax, curves, line, drawstyle="steps-pre")
    shares = {float(f"{precision[-1]:.4g}") for recall, precision, _ in curves if recall[-1] > 0}
    for share in sorted(shares) if len(shares) <= 3 else ():
        ax.axhline(share, label="Chance", **_GUIDE)
    return _add_legend(ax, "best")


@takes_readable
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

    curves = _curves_of(x, names, measure, line.get("label"))
    ax = _square_axes(ax, "False positive rate (%)", "False negative rate (%)")
    _draw(ax, curves, line)
    ax.plot(_RATES[[0, -1]], _RATES[[0, -1]], label="Equal errors", **_GUIDE)
    _in_normal_deviates(ax)
    return _add_legend(ax, "upper right")


@takes_readable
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

    curves = _curves_of(x, names, measure, line.get("label"))
    top = 1.0
    if strategy == "quantile":
        # The points of rare positives would all lie in one corner of [0, 1].
        top = min(1.1 * max(np.nanmax([0, *xs, *ys]) for xs, ys, _ in curves), 1) or 1
    ax = _square_axes(ax, "Mean predicted probability", "Share of positives", top)
    _draw(ax, curves, line, marker="o", markersize=3)
    _diagonal(ax, curves, "Calibrated", top)
    return _add_legend(ax, "best")


def _quietly(reader: Callable[..., Any], model: Readable, **options: Any) -> Any:
    """Calls a reader with no warning. One other reader of each plot gives the warnings."""
    with silenced(jaxauc.NaNWarning, jaxauc.CrowdingWarning):
        return reader(model, **options)


def _rates(model: Readable) -> tuple[Any, Any]:
    """FPR and TPR, from the origin. With scores of +inf, the first threshold is already past it."""
    fpr, tpr, _ = jax.device_get(_quietly(jaxauc.roc_curve, model))
    return pad(fpr, 1, 0), pad(tpr, 1, 0)


def _diagonal(ax: Axes, curves: list[_Curve], label: str, top: float = 1) -> None:
    """Draws y = x, with enough points to bend on a log scale, and none that would widen it."""
    least = min(x.min(where=x > 0, initial=top / 100) for x, _, _ in curves)
    points = np.r_[0, np.geomspace(least, top, 200)]
    ax.plot(points, points, label=label, **_GUIDE)


def _in_normal_deviates(ax: Axes) -> None:
    """Scales both axes in normal deviates, over a range that holds every equal error rate."""
    forward = functools.partial(np.interp, xp=_RATES, fp=_DEVIATES)
    back = functools.partial(np.interp, xp=_DEVIATES, fp=_RATES)
    errors = [caption.figures.get("EER", np.nan) for caption in _drawn_on(ax).values()]
    deviates = forward([error for error in errors if 0 < error < 1] or [0.05])
    limits = back([deviates.min() - 1.8, deviates.max() + 1.5])
    for axis, scale in (ax.xaxis, ax.set_xscale), (ax.yaxis, ax.set_yscale):
        scale("function", functions=(forward, back))
        axis.set_major_locator(ticker.FixedLocator(_DET_TICKS))
        axis.set_major_formatter(ticker.FixedFormatter([f"{100 * x:g}" for x in _DET_TICKS]))
    ax.set(xlim=limits, ylim=limits)


def _curves_of(x: Models, names: Names, measure: Measure, label: Any = None) -> list[_Curve]:
    """A curve for each slice and label of each model. `label` names a model that has no dict."""
    models = x if isinstance(x, Mapping) else {"" if label is None else label: x}
    if not models:
        raise ValueError("There is nothing to plot: the dict of models is empty.")
    curves = []
    for name, model in models.items():
        parts = _names_of_parts(task_of(model), names)
        *points, by_name = measure(sorted_once(model))
        xs, ys = (np.reshape(values, (len(parts), -1)) for values in jax.device_get(points))
        by_name = {key: np.ravel(jax.device_get(x)).tolist() for key, x in by_name.items()}
        for i, part in enumerate(parts):
            figures = {key: values[i] for key, values in by_name.items()}
            curves.append((xs[i], ys[i], _Caption(str(name), part, figures)))
    return curves


def _names_of_parts(task: Task, names: Names) -> list[str]:
    """A name for each label of each slice, from the user's names or else from their numbers."""
    nouns = ["Slice"] * len(task.slice_axis) + ["Class" if task.kind == "classes" else "Label"]
    by_axis: Any = [[f"{nouns[axis]} {i}" for i in range(n)] for axis, n in enumerate(task.axes)]
    if names is not None:
        by_axis = [names] if isinstance(names, str) else list(names)
        if len(by_axis) == task.num_problems and not any(map(np.ndim, by_axis)):
            return [str(name) for name in by_axis]
        if [np.shape(each) for each in by_axis] != [(size,) for size in task.axes]:
            pair = ", or be a pair of the slices' names and the labels'" * (len(task.axes) == 2)
            raise ValueError(
                f"names must have one name for each of {task.num_problems} curves{pair}; got "
                f"{len(by_axis)} entries. Name models with a dict."
            )
    return [", ".join(map(str, parts)) for parts in itertools.product(*by_axis)]


def _square_axes(ax: Axes | None, xlabel: str, ylabel: str, top: float = 1) -> Axes:
    """Axes over [0, top]. They set no limits and no equal units, which a log scale would break."""
    if ax is None:
        # Importing pyplot picks a backend, which a caller with its own axes may not want.
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(_INCHES, _INCHES), layout="compressed")
        ax.set_gid(_OWN_AXES)
    ax.set(xlabel=xlabel, ylabel=ylabel, box_aspect=1, xmargin=0.01, ymargin=0.01)
    ax.update_datalim([(0, 0), (top, top)])
    return ax


def _drawn_on(ax: Axes) -> dict[Line2D, _Caption]:
    """The curves that this module has drawn on these axes, with their captions."""
    return {line: _CAPTIONS[line] for line in ax.lines if line in _CAPTIONS}


def _draw(ax: Axes, curves: list[_Curve], line: dict[str, Any], **defaults: Any) -> None:
    """Draws each curve. Matplotlib's keywords in `line` overrule the styles chosen here."""
    line = {key: x for key, x in cbook.normalize_kwargs(line, Line2D).items() if key != "label"}
    captions = [*_drawn_on(ax).values(), *(caption for _, _, caption in curves)]
    is_crowd = len(curves) > _MOST_CURVES
    styles = _crowd_styles(captions, len(curves)) if is_crowd else _distinct_styles(captions)
    for (x, y, caption), style in zip(curves, styles[-len(curves) :], strict=True):
        (drawn,) = ax.plot(*_visible(x, y, 25 if is_crowd else 200), **(defaults | style | line))
        _CAPTIONS[drawn] = caption


def _visible(x: np.ndarray, y: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Keeps the first and last point in each `1 / steps` of logit, which suits any scale."""
    kept = starts_of_runs(x, y) & ~np.isnan(x + y)
    x, y = x[kept], y[kept]
    with np.errstate(divide="ignore", invalid="ignore"):
        enters = starts_of_runs(*(np.round(steps * np.log(v / (1 - v))) for v in (x, y)))
    kept = enters | np.roll(enters, -1)
    return x[kept], y[kept]


def _palette(needed: int) -> list[str]:
    """Matplotlib's cycle of colours, or its map of twenty if that is too short."""
    cycle = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", [])
    twenty = matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])
    return [colors.to_hex(colour) for colour in (cycle if needed <= len(cycle) else twenty)]


def _distinct_styles(captions: list[_Caption]) -> list[dict[str, Any]]:
    """A style for each curve. A few models that have the same labels differ only in dashes."""
    parts = [caption.part for caption in captions]
    size = len(set(parts))
    by_part = size > 1 and any(parts == parts[:size] * (n + 1) for n in range(len(_DASHES)))
    palette = _palette(size)[:size] if by_part else _palette(len(parts))
    styles = [{"color": colour, "linestyle": dash} for dash in _DASHES for colour in palette]
    return [styles[i % len(styles)] for i in range(len(captions))]


def _crowd_styles(captions: list[_Caption], number: int) -> list[dict[str, Any]]:
    """Faint lines for `number` new curves, with a colour for each model if the models are few."""
    models = list(dict.fromkeys(caption.model for caption in captions))
    turns = (models.index(x.model) if len(models) <= _MOST_MODELS else 0 for x in captions)
    palette, alpha = _palette(1), max(3 / number**0.5, 0.05)
    return [{"color": palette[i % len(palette)], "linewidth": 0.7, "alpha": alpha} for i in turns]


def _add_legend(ax: Axes, location: str) -> Axes:
    """Puts a small legend inside the axes. A large one goes beside them, or is cut short."""
    drawn, is_own = _drawn_on(ax), ax.get_gid() == _OWN_AXES
    entries = _summaries(drawn) if len(drawn) > _MOST_CURVES else _entries(drawn)
    # The user's own entries stay, and each kind of guide line appears once.
    labelled = zip(*ax.get_legend_handles_labels(), strict=True)
    others = {label: handle for handle, label in labelled if handle not in _CAPTIONS}
    rest = [(handle, label) for label, handle in others.items()]
    ax.apply_aspect()
    # More than six curves leave no corner free, so the legend then goes beside them if it can.
    if not (is_own and len(drawn) > 6) and _fits(ax, _legend(ax, entries, rest, loc=location)):
        return ax
    if is_own:
        _beside(ax, entries, rest)
    else:
        _cut_short(ax, entries, rest, location)
    return ax


def _beside(ax: Axes, entries: list[Entry], rest: list[Entry]) -> None:
    """Puts the legend to the right of the axes, and widens the figure for it."""
    columns = math.ceil((len(entries) + len(rest)) / _ROWS)
    place = {"loc": "upper left", "bbox_to_anchor": (1.02, 1), "borderaxespad": 0, "frameon": False}
    legend = _legend(ax, entries, rest, ncols=columns, labelspacing=0.35, **place)
    legend.set_in_layout(True)
    figure: Any = ax.figure
    figure.set_size_inches(_INCHES + 1.1 * legend.get_window_extent().width / figure.dpi, _INCHES)


def _cut_short(ax: Axes, entries: list[Entry], rest: list[Entry], location: str) -> None:
    """Shows as many entries as fit in the smallest type, and says how many more there are."""
    tight = {"loc": location, "fontsize": "xx-small", "labelspacing": 0.15, "handletextpad": 0.5}
    for shown in range(len(entries), 0, -1):
        more = [(Line2D([], [], linestyle=""), f"and {len(entries) - shown} more")]
        if _fits(ax, _legend(ax, entries[:shown] + more * (shown < len(entries)), rest, **tight)):
            return


def _legend(ax: Axes, entries: list[Entry], rest: list[Entry], **options: Any) -> Legend:
    # Left to itself, Matplotlib hides labels that start with "_", and reads "$" as mathematics.
    handles, labels = zip(*entries, *rest, strict=True)
    options.setdefault("fontsize", "small")
    legend = ax.legend(handles, labels, **options)
    for text in legend.get_texts()[: len(entries)]:
        text.set_parse_math(False)
    legend.set_in_layout(False)
    return legend


def _fits(ax: Axes, legend: Legend) -> bool:
    """Whether the legend lies within the axes, and covers about a quarter of them at most."""
    shares = np.divide(legend.get_window_extent().size, ax.get_window_extent().size)
    return bool(shares.max() < 0.95 and shares.prod() < 0.27)


def _entries(drawn: dict[Line2D, _Caption]) -> list[Entry]:
    """A legend entry for each curve, with its names and its figures."""
    for line, (model, part, figures) in drawn.items():
        shown = []
        for name, value in figures.items():
            digits = _digits(x.figures.get(name, np.nan) for x in drawn.values() if x.part == part)
            shown.append(f"no {name}" if math.isnan(value) else f"{name} {value:.{digits}f}")
        title = ", ".join(filter(None, [model, part]))
        line.set_label(f"{title} ({', '.join(shown)})" if title else ", ".join(shown))
    return [(line, str(line.get_label())) for line in drawn]


def _summaries(drawn: dict[Line2D, _Caption]) -> list[Entry]:
    """A legend entry for each model, or for all of many: the mean and range of the last figure."""
    *_, name = list(drawn.values())[-1].figures
    is_few = len({caption.model for caption in drawn.values()}) <= _MOST_MODELS
    groups: dict[str, tuple[Line2D, list[float]]] = {}
    for line, (model, _, figures) in drawn.items():
        group = model if is_few else ""
        if group not in groups:
            groups[group] = Line2D([], [], color=line.get_color()), []
        if not math.isnan(value := figures.get(name, np.nan)):
            groups[group][1].append(value)
    digits, entries = _digits(np.mean(values) for _, values in groups.values() if values), []
    for model, (handle, values) in groups.items():
        text = f"{model}: " * bool(model) + f"{len(values):,} curves"
        if values:
            low, high = (f"{end:.{_digits([end])}f}" for end in (min(values), max(values)))
            text += f"\nmean {name} {np.mean(values):.{digits}f}, from {low} to {high}"
        entries.append((handle, text))
    return entries


def _digits(values: Iterable[Any]) -> int:
    """Three to six decimals: enough to show two digits of each value, and to tell them apart."""
    distinct = {round(value, 6) for value in values if not math.isnan(value)} | {0, 1}
    least = max(1 - math.floor(math.log10(min(x for x in distinct if x > 0))), 3)
    enough = (n for n in range(least, 6) if len({round(x, n) for x in distinct}) == len(distinct))
    return next(enough, 6)
