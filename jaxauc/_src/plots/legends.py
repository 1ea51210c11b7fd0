"""Axes that keep their size, and a legend that fits them."""

import math
import weakref
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

# Past this many curves, the legend sums up each model, and past this many models, all of them.
MOST_ENTRIES, MOST_MODELS = 40, 5
_INCHES = 4.5
_ROWS = 22
_OWN_AXES = "jaxauc"

type Entry = tuple[Any, str]


class Caption(NamedTuple):
    """The names of a curve's model and of its slice and label, and its figures by name."""

    model: str
    part: str
    figures: dict[str, float]


# Captions are kept, so that a later call on the same axes can write the whole legend again.
CAPTIONS: weakref.WeakKeyDictionary[Line2D, Caption] = weakref.WeakKeyDictionary()


def curves_on(ax: Axes) -> list[Line2D]:
    return [line for line in ax.lines if line in CAPTIONS]


def square_axes(ax: Axes | None, xlabel: str, ylabel: str, top: float = 1) -> Axes:
    """Axes over [0, top]. They set no limits and no equal units, which a log scale would break."""
    if ax is None:
        # Importing pyplot picks a backend, which a caller with its own axes may not want.
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(_INCHES, _INCHES), layout="compressed")
        ax.set_gid(_OWN_AXES)
    ax.set(xlabel=xlabel, ylabel=ylabel, box_aspect=1, xmargin=0.01, ymargin=0.01)
    ax.update_datalim([(0, 0), (top, top)])
    return ax


def add_legend(ax: Axes, location: str) -> Axes:
    """Puts a small legend inside the axes. A large one goes beside them, or is cut short."""
    curves = curves_on(ax)
    entries = _summaries(curves) if len(curves) > MOST_ENTRIES else _captions(curves)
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
    captions = [CAPTIONS[line] for line in curves]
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
        by_model.setdefault(CAPTIONS[line].model, []).append(line)
    groups = by_model if len(by_model) <= MOST_MODELS else {"": curves}
    name = list(CAPTIONS[curves[-1]].figures)[-1]
    values = {
        model: np.array([CAPTIONS[line].figures.get(name, np.nan) for line in lines])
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
