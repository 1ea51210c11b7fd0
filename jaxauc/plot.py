"""ROC, precision-recall, DET and calibration plots. They need the `plot` extra.

Each draws a curve for every model, slice and label, with its figure in the legend. A long legend
goes beside a new plot, and is cut short on axes that you give. Past 40 curves, they are drawn faint
and the legend sums them up.
"""

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxauc
from jaxauc._src.inputs.explanations import require_extra, silenced
from jaxauc._src.inputs.options import Strategy, Task
from jaxauc._src.numerics.indexing import starts_of_runs
from jaxauc._src.readers.reading import Readable, sorted_once, takes_readable, task_of

require_extra("matplotlib", extra="plot")

import matplotlib
from matplotlib import cbook, colors, ticker
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

__all__ = ["calibration", "det", "pr", "roc"]

# Past this many curves, the legend sums up each model, and past this many models, all of them.
_MOST_ENTRIES, _MOST_MODELS = 40, 5
_INCHES, _ROWS = 4.5, 22  # The side of a new figure, and the lines of a legend that fit beside it.
_OWN_AXES = "jaxauc"

type Entry = tuple[Any, str]


class Caption(NamedTuple):
    """The names of a curve's model and of its slice and label, and its figures by name."""

    model: str
    part: str
    figures: dict[str, float]


# Captions are kept, so that a later call on the same axes can write the whole legend again.
_CAPTIONS: weakref.WeakKeyDictionary[Line2D, Caption] = weakref.WeakKeyDictionary()


def _curves_on(ax: Axes) -> list[Line2D]:
    return [line for line in ax.lines if line in _CAPTIONS]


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


def _add_legend(ax: Axes, location: str) -> Axes:
    """Puts a small legend inside the axes. A large one goes beside them, or is cut short."""
    curves = _curves_on(ax)
    entries = _summaries(curves) if len(curves) > _MOST_ENTRIES else _captions(curves)
    # The user's own entries stay, and each kind of guide line appears once.
    handles, labels = ax.get_legend_handles_labels()
    others = {y: x for x, y in zip(handles, labels, strict=True) if x not in curves}
    rest = [(handle, label) for label, handle in others.items()]
    ax.apply_aspect()

    is_own = ax.get_gid() == _OWN_AXES
    if _fits(ax, _legend(ax, entries, rest, loc=location)) and not (is_own and len(curves) > 6):
        return ax
    if is_own:
        _beside(ax, entries, rest)
    else:
        _cut_short(ax, entries, rest, location)
    return ax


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
    box, room = legend.get_window_extent(), ax.get_window_extent()
    width, height = box.width / room.width, box.height / room.height
    return max(width, height) < 0.95 and width * height < 0.27


def _beside(ax: Axes, entries: list[Entry], rest: list[Entry]) -> None:
    """Puts the legend to the right of the axes, and widens the figure for it."""
    columns = math.ceil((len(entries) + len(rest)) / _ROWS)
    place = {"loc": "upper left", "bbox_to_anchor": (1.02, 1), "borderaxespad": 0, "frameon": False}
    legend = _legend(ax, entries, rest, ncols=columns, labelspacing=0.35, **place)
    legend.set_in_layout(True)
    figure: Any = ax.figure
    figure.set_size_inches(_INCHES + 1.1 * legend.get_window_extent().width / figure.dpi, _INCHES)


def _captions(curves: list[Line2D]) -> list[Entry]:
    """A legend entry for each curve, with its names and its figures."""
    captions = [_CAPTIONS[line] for line in curves]
    for line, (model, part, figures) in zip(curves, captions, strict=True):
        shown = []
        for name, value in figures.items():
            rivals = [x.figures[name] for x in captions if x.part == part and name in x.figures]
            digits = _digits(rivals)
            shown.append(f"no {name}" if math.isnan(value) else f"{name} {value:.{digits}f}")
        line.set_label(_titled(", ".join(filter(None, [model, part])), ", ".join(shown)))
    return [(line, str(line.get_label())) for line in curves]


def _summaries(curves: list[Line2D]) -> list[Entry]:
    """For each model, the mean and the range of its last figure."""
    by_model: dict[str, list[Line2D]] = {}
    for line in curves:
        by_model.setdefault(_CAPTIONS[line].model, []).append(line)
    groups = by_model if len(by_model) <= _MOST_MODELS else {"": curves}
    name = list(_CAPTIONS[curves[-1]].figures)[-1]
    values = {
        model: np.array([_CAPTIONS[line].figures.get(name, np.nan) for line in lines])
        for model, lines in groups.items()
    }
    known = {model: x[~np.isnan(x)] for model, x in values.items()}
    digits = _digits([x.mean() for x in known.values() if x.size])
    entries = []
    for (model, lines), x in zip(groups.items(), known.values(), strict=True):
        text = f"{x.size:,} curves"
        if x.size:
            ends = (f"{end:.{_digits([end])}f}" for end in (x.min(), x.max()))
            text += f"\nmean {name} {x.mean():.{digits}f}, from {' to '.join(ends)}"
        entries.append(
            (Line2D([], [], color=lines[0].get_color()), f"{model}: {text}" if model else text)
        )
    return entries


def _titled(title: str, figures: str) -> str:
    return f"{title} ({figures})" if title else figures


def _digits(values: list[float]) -> int:
    """Three to six decimals: enough to show two digits of each value, and to tell them apart."""
    distinct = {round(value, 6) for value in values if not math.isnan(value)} | {0, 1}
    least = max(1 - math.floor(math.log10(min(x for x in distinct if x > 0))), 3)
    return next(
        n for n in range(min(least, 6), 7) if len({round(x, n) for x in distinct}) == len(distinct)
    )


type Models = Readable | Mapping[Any, Readable]
type Names = Sequence[Any] | None
# This gives the x and the y of a model's points, and its figures by name.
type Measure = Callable[[Readable], tuple[Any, Any, dict[str, Any]]]

_STYLES: tuple[Any, ...] = "-", "--", "-.", (0, (1, 1))


class PlottedCurve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    caption: Caption


def _curves_of(
    x: Models, names: Names, measure: Measure, label: Any = None
) -> list[list[PlottedCurve]]:
    """For each model, a curve for each of its slices and labels."""
    models = x if isinstance(x, Mapping) else {"" if label is None else label: x}
    if not models:
        raise ValueError("There is nothing to plot: the dict of models is empty.")
    found = []
    for name, model in models.items():
        model = sorted_once(model)
        parts = _names_of_parts(task_of(model), names)
        xs, ys, figures = measure(model)
        xs, ys = (np.reshape(v, (len(parts), -1)) for v in jax.device_get((xs, ys)))
        figures = {key: np.ravel(jax.device_get(v)).tolist() for key, v in figures.items()}
        captions = (
            Caption(str(name), part, {key: values[i] for key, values in figures.items()})
            for i, part in enumerate(parts)
        )
        found.append(list(map(PlottedCurve, xs, ys, captions)))
    return found


def _names_of_parts(task: Task, names: Names) -> list[str]:
    nouns = {"labels": "Label", "classes": "Class"}
    axes = [("Slice", size) for size in task.slice_axis]
    axes += [(nouns[task.kind], task.size)] if task.kind in nouns else []
    by_axis = [[f"{noun} {i}" for i in range(size)] for noun, size in axes]
    if names is not None:
        given = [names] if isinstance(names, str) else list(names)
        if len(given) == task.num_problems and not any(map(np.ndim, given)):
            return [str(name) for name in given]
        if [np.shape(each) for each in given] != [(size,) for _, size in axes]:
            pair = ", or be a pair of the slices' names and the labels'" * (len(axes) == 2)
            raise ValueError(
                f"names must have one name for each of {task.num_problems} curves{pair}; got "
                f"{len(given)} entries. Name models with a dict."
            )
        by_axis = [[str(name) for name in each] for each in given]
    return [", ".join(parts) for parts in itertools.product(*by_axis)]


def _draw(
    ax: Axes, models: list[list[PlottedCurve]], line: dict[str, Any], **defaults: Any
) -> None:
    """Draws each curve. Matplotlib's keywords in `line` overrule the styles chosen here."""
    line = cbook.normalize_kwargs(line, Line2D)
    line.pop("label", None)
    is_crowd = sum(map(len, models)) > _MOST_ENTRIES
    styles = _crowd_styles(ax, models) if is_crowd else _distinct_styles(ax, models)
    for curve, style in zip(itertools.chain(*models), styles, strict=False):
        points = _visible(curve.x, curve.y, steps=25 if is_crowd else 200)
        (drawn,) = ax.plot(*points, **(defaults | style | line))
        _CAPTIONS[drawn] = curve.caption


def _visible(x: np.ndarray, y: np.ndarray, *, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Drops points that are close on a logit scale, and so on a linear or a logarithmic one."""
    kept = starts_of_runs(x, y) & ~np.isnan(x + y)
    x, y = x[kept], y[kept]
    with np.errstate(divide="ignore", invalid="ignore"):
        enters = starts_of_runs(*(np.round(steps * np.log(v / (1 - v))) for v in (x, y)))
    kept = enters | np.roll(enters, -1)
    return x[kept], y[kept]


def _palette(needed: int) -> list[str]:
    """The user's cycle of colours, or twenty if that is too short."""
    cycle = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", [])
    twenty = matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])
    return [colors.to_hex(colour) for colour in (cycle if needed <= len(cycle) else twenty)]


def _distinct_styles(ax: Axes, models: list[list[PlottedCurve]]) -> Iterator[dict[str, Any]]:
    """A style for each curve. If there are enough, labels differ in colour and models in dashes."""
    earlier, parts = len(_curves_on(ax)), max(map(len, models))
    palette = _palette(parts)
    if parts > 1 and parts <= len(palette) and earlier % parts == 0:
        first = earlier // parts
        if first + len(models) <= len(_STYLES):
            for style, curves in zip(_STYLES[first:], models, strict=False):
                yield from ({"color": x, "linestyle": style} for x in palette[: len(curves)])
            return
    palette = _palette(earlier + sum(map(len, models)))
    pairs = itertools.cycle(itertools.product(_STYLES, palette))
    for style, colour in itertools.islice(pairs, earlier, None):
        yield {"color": colour, "linestyle": style}


def _crowd_styles(ax: Axes, models: list[list[PlottedCurve]]) -> Iterator[dict[str, Any]]:
    """Faint lines for very many curves, with a colour for each model if the models are few."""
    earlier = len({_CAPTIONS[line].model for line in _curves_on(ax)})
    palette, alpha = _palette(1), max(3 / sum(map(len, models)) ** 0.5, 0.05)
    for i, curves in enumerate(models):
        colour = palette[(earlier + i * (len(models) <= _MOST_MODELS)) % len(palette)]
        yield from [{"color": colour, "linewidth": 0.7, "alpha": alpha}] * len(curves)


_GUIDE: dict[str, Any] = {"color": "grey", "linestyle": ":", "linewidth": 1, "zorder": 1}
# This is the normal distribution, as a table from which to interpolate either way.
_DEVIATES = np.linspace(-6, 6, 2401)
_RATES = np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in _DEVIATES])
_DET_TICKS = 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95


@takes_readable
def roc(x: Models, *, ax: Axes | None = None, names: Names = None, **line: Any) -> Axes:
    """Draws ROC curves, with the AUC of each. `ax.set_xscale("log")` shows low rates.

    Args:
      x: A state, a buffer or a result of `exact`, or a dict of them by name.
      ax: Where to _draw. The default is a new figure.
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

    models = _curves_of(x, names, measure, line.get("label"))
    ax = _square_axes(ax, "False positive rate", "True positive rate")
    _draw(ax, models, line)
    _diagonal(ax, models, "Chance")
    return _add_legend(ax, "lower right")


@takes_readable
def pr(x: Models, *, ax: Axes | None = None, names: Names = None, **line: Any) -> Axes:
    """Draws precision-recall curves, with the PR area and the average precision of each.

    Chance is the share of rows that are positive. It is drawn for up to three different shares.

    Args:
      x: A state, a buffer or a result of `exact`, or a dict of them by name.
      ax: Where to _draw. The default is a new figure.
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

    models = _curves_of(x, names, measure, line.get("label"))
    ax = _square_axes(ax, "Recall", "Precision")
    # It is drawn in steps, since a straight line between two points overstates the precision.
    _draw(ax, models, line, drawstyle="steps-pre")
    shares = {float(f"{c.y[-1]:.4g}") for curves in models for c in curves if c.x[-1] > 0}
    for share in sorted(shares) if len(shares) <= 3 else ():
        ax.axhline(share, label="Chance", **_GUIDE)
    return _add_legend(ax, "best")


@takes_readable
def det(x: Models, *, ax: Axes | None = None, names: Names = None, **line: Any) -> Axes:
    """Draws detection error trade-off curves, with the equal error rate of each.

    Both axes are in normal deviates, on which normal scores give a straight line.

    Args:
      x: A state, a buffer or a result of `exact`, or a dict of them by name.
      ax: Where to _draw. The default is a new figure.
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

    models = _curves_of(x, names, measure, line.get("label"))
    ax = _square_axes(ax, "False positive rate (%)", "False negative rate (%)")
    _draw(ax, models, line)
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
      ax: Where to _draw. The default is a new figure.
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

    models = _curves_of(x, names, measure, line.get("label"))
    top = 1.0
    if strategy == "quantile":
        # The points of rare positives would all lie in one corner of [0, 1].
        top = min(1.1 * max(np.nanmax([0, *c.x, *c.y]) for m in models for c in m), 1) or 1
    ax = _square_axes(ax, "Mean predicted probability", "Share of positives", top)
    _draw(ax, models, line, marker="o", markersize=3)
    _diagonal(ax, models, "Calibrated", top)
    return _add_legend(ax, "best")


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
    errors = [_CAPTIONS[line].figures.get("EER", np.nan) for line in _curves_on(ax)]
    deviates = forward([error for error in errors if 0 < error < 1] or [0.05])
    limits = back([deviates.min() - 1.8, deviates.max() + 1.5])
    for axis, scale in (ax.xaxis, ax.set_xscale), (ax.yaxis, ax.set_yscale):
        scale("function", functions=(forward, back))
        axis.set_major_locator(ticker.FixedLocator(_DET_TICKS))
        axis.set_major_formatter(ticker.FixedFormatter([f"{100 * x:g}" for x in _DET_TICKS]))
    ax.set(xlim=limits, ylim=limits)
