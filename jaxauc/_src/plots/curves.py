"""From models to named curves, and from those to lines that can be told apart."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import matplotlib
import numpy as np
from matplotlib import cbook, colors
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.scans import starts_of_runs
from jaxauc._src.plots import legends
from jaxauc._src.plots.legends import Caption
from jaxauc._src.state.sources import Readable, require_readable, sorted_once, task_of

type Models = Readable | Mapping[Any, Readable]
type Names = Sequence[Any] | None
# This gives the x and the y of a model's points, and its figures by name.
type Measure = Callable[[Readable], tuple[Any, Any, dict[str, Any]]]

_STYLES: tuple[Any, ...] = "-", "--", "-.", (0, (1, 1))


class PlottedCurve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    caption: Caption


def curves_of(
    x: Models, names: Names, measure: Measure, label: Any = None
) -> list[list[PlottedCurve]]:
    """For each model, a curve for each of its slices and labels."""
    models = x if isinstance(x, Mapping) else {"" if label is None else label: x}
    if not models:
        raise ValueError("There is nothing to plot: the dict of models is empty.")
    found = []
    for name, model in models.items():
        require_readable("A plot", model)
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


def draw(ax: Axes, models: list[list[PlottedCurve]], line: dict[str, Any], **defaults: Any) -> None:
    """Draws each curve. Matplotlib's keywords in `line` overrule the styles chosen here."""
    line = cbook.normalize_kwargs(line, Line2D)
    line.pop("label", None)
    is_crowd = sum(map(len, models)) > legends.MOST_ENTRIES
    styles = _crowd_styles(ax, models) if is_crowd else _distinct_styles(ax, models)
    for curve, style in zip(itertools.chain(*models), styles, strict=False):
        points = _visible(curve.x, curve.y, steps=25 if is_crowd else 200)
        (drawn,) = ax.plot(*points, **(defaults | style | line))
        legends.CAPTIONS[drawn] = curve.caption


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
    earlier, parts = len(legends.curves_on(ax)), max(map(len, models))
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
    earlier = len({legends.CAPTIONS[line].model for line in legends.curves_on(ax)})
    palette, alpha = _palette(1), max(3 / sum(map(len, models)) ** 0.5, 0.05)
    for i, curves in enumerate(models):
        colour = palette[(earlier + i * (len(models) <= legends.MOST_MODELS)) % len(palette)]
        yield from [{"color": colour, "linewidth": 0.7, "alpha": alpha}] * len(curves)
