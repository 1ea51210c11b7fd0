"""The usual figures of every slice and label, as one table of plain Python values."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs import options
from jaxauc._src.inputs.explanations import NaNWarning, listed, silenced, warn
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import Array
from jaxauc._src.readers import areas, crowding, reading
from jaxauc._src.readers.intervals import UNKNOWN_WEIGHTS, roc_interval
from jaxauc._src.readers.reading import Query, Readable, takes_readable, task_of
from jaxauc._src.readers.select import pool, select
from jaxauc._src.state.kinds import Sums
from jaxauc._src.tally import Tally

_COUNTS = "positives", "negatives", "invalid"
_INTERVAL = "roc_auc_lower", "roc_auc_upper"
_FIGURES = "roc_auc", *_INTERVAL, "average_precision"

type Readers = Mapping[str, Callable[[Any], Any]]


@takes_readable
def summary(
    x: Readable,
    *,
    label_names: Iterable[Any] | None = None,
    slice_names: Iterable[Any] | None = None,
    readers: Readers | None = None,
    level: float | None = 0.95,
) -> dict[str, list[Any]]:
    """A table with a row for each slice and label, for pandas, JSON or a logger.

    With labels, each slice's rows are followed by their mean, as the label "macro", which
    skips labels with no value and is None after an invalid row. With slices, the pool of them all
    comes last, as the slice "all". It runs on the host, and not under `jit`.

    Args:
      x: An AUC state, a buffer or the result of `exact`.
      label_names: A name for each label or class. The default is its number.
      slice_names: A name for each slice. The default is its number.
      readers: Further columns, by name. Each function is given one label of one slice, as from
        `select`, and returns one number.
      level: The coverage of `confidence_interval`, in (0, 1), or None to leave out its two columns.
        It takes the rows to be independent, and so is far too narrow for the pixels of an image or
        the rows of a user. For those, use `jackknife`.

    Returns:
      Lists of equal length, under `slice`, `label`, `positives`, `negatives`, `invalid`, `roc_auc`,
      `roc_auc_lower`, `roc_auc_upper`, `average_precision` and the names of `readers`. Counts keep
      every digit, and are integers if they are whole. A value that does not exist or is not finite
      is None, as are the counts and the interval of a mean.

    Examples:
      >>> state = jaxauc.init(num_slices=2)
      >>> state = jaxauc.update(state, [0, 1, 0, 1], [0.1, 0.3, 0.8, 0.6], slices=[0, 0, 1, 1])
      >>> table = jaxauc.summary(state, slice_names=["web", "app"])
      >>> table["slice"], table["positives"], table["roc_auc"]
      (['web', 'app', 'all'], [1, 1, 2], [1.0, 0.0, 0.5])
    """
    if dispatch.is_traced((x, level)):
        raise ValueError("summary gives Python values, so call it outside jit.")
    task, readers = task_of(x), _checked_readers({} if readers is None else readers)
    coverage = None if level is None else options.fraction("level", level, exclude=(0, 1))
    labels = _names("label", label_names, None if task.kind == "binary" else task.size)
    slices = _names("slice", slice_names, task.num_slices)

    x = dispatch.to_host(x)
    parts = [x] if task.num_slices is None else [x, pool(x)]
    slices += ["all"] * (len(parts) - 1)
    found = [_columns(part, readers, coverage) for part in parts]
    joined = jax.tree.map(lambda *x: np.concatenate(x).reshape(-1, task.size), *found)
    columns, (is_sound, lacks_interval, margins) = joined
    doubted = [_titled(slices[i], labels[j]) for i, j in np.argwhere(margins)]
    where = f" for {listed(doubted)}" * any(doubted)
    crowding.warn_of(crowding.Doubt(margins.max(), margins > 0), task, where)
    causes = [] if is_sound.all() else [reading.explain(x, needs="rows")]
    causes += [f"{UNKNOWN_WEIGHTS}, so there is no interval"] * bool(lacks_interval.any())
    if causes:
        warn(f"Some figures are None: {'; '.join(causes)}.", NaNWarning)
    if task.kind != "binary":
        labels.append("macro")
        for name, values in columns.items():
            defined = np.isfinite(values) & is_sound.all(1, keepdims=True)
            mean = reading.mean_of_defined(values, defined & (name not in _COUNTS + _INTERVAL))
            columns[name] = np.column_stack([values, mean])

    table = {"slice": [name for name in slices for _ in labels], "label": labels * len(slices)}
    for name in (x for x in (*_COUNTS, *_FIGURES, *readers) if x in columns):
        table[name] = [_plain(value, name in _COUNTS) for value in columns[name].ravel().tolist()]
    return table


def _titled(slice_: Any, label: Any) -> str:
    """The names of a row of the table, as in "(slice 'web', label 3)", if it has any."""
    names = [f"{noun} {x!r}" for noun, x in (("slice", slice_), ("label", label)) if x is not None]
    return f"({', '.join(names)})" * bool(names)


def _checked_readers(readers: Readers) -> Readers:
    if not isinstance(readers, Mapping):
        raise TypeError(
            f"readers must be a dict of functions by name; got {type(readers).__name__}."
        )
    for name, reader in readers.items():
        if not isinstance(name, str) or name in ("slice", "label", *_COUNTS, *_FIGURES):
            raise ValueError(f"readers needs a new column's name for each function; got {name!r}.")
        reading.require_reader(reader)
    return readers


def _names(noun: str, names: Iterable[Any] | None, size: int | None) -> list[Any]:
    """Names that JSON can hold. With no such axis there is one, which is None by default."""
    if names is None:
        return [None] if size is None else list(range(size))
    given = [names] if isinstance(names, str) else list(names)
    if len(given) != (size or 1):
        raise ValueError(
            f"{noun}_names must have one name for each of {size or 1} {noun}s; got {len(given)}."
        )
    # NumPy's numbers become Python's, and anything else, such as a date, becomes text.
    return [np.asarray(x).item() if np.asarray(x).dtype.kind in "biuf" else str(x) for x in given]


def _columns(x: Readable, readers: Readers, level: Array | None) -> tuple[dict[str, Any], Any]:
    """Each column's value for each label of each slice, and what there is to warn of.

    That is whether each label is free of invalid rows, whether its weights leave it with no
    interval, and how far off crowding could put its figures, or 0 if they are not in doubt.
    """
    result = reading.sorted_once(x)
    with crowding.gathered() as doubts:
        figures = Query(_figures, needs="positives", stand_in=_areas).evaluate(result, level)
    columns = {name: np.ravel(values).astype(float) for name, values in figures.items()}
    columns |= zip(_COUNTS, _counts(reading.source_of(result)), strict=True)
    margins = doubts[0].margin * doubts[0].labels if doubts else np.zeros(task_of(x).num_problems)
    columns |= {name: np.zeros(len(margins)) for name in readers}
    for i, one in enumerate(_each(x) if readers else ()):
        with silenced(NaNWarning), crowding.gathered() as doubts:
            for name, reader in readers.items():
                columns[name][i] = _number(name, reader(one))
        margins[i] = max([margins[i], *(each.margin for each in doubts)])
    lacks_interval = columns.pop("lacks_interval", 0 * margins) == 1
    return columns, (reading.label_totals_of(result).is_sound(), lacks_interval, margins)


def _areas(tally: Tally) -> Any:
    auc = np.where(tally.totals[1][:, 0] > 0, areas.roc_area(tally), np.nan)
    return {"roc_auc": auc, "average_precision": areas.mean_precision(tally)}


def _figures(tally: Tally, level: Array | None) -> dict[str, Array]:
    if level is None:
        return _areas(tally)
    interval, is_unknown = roc_interval(tally, level)
    return _areas(tally) | dict(zip(_INTERVAL, interval, strict=True), lacks_interval=is_unknown)


def _counts(source: Sums | Exact) -> list[Any]:
    """The positives, negatives and invalid rows in float64, where `totals` would round them."""
    if isinstance(source, Exact):
        masses = [x.sum(1, np.float64) for x in (source.positives, source.negatives)]
    else:  # A state's bins are the sum of two limbs, and have the negatives first.
        front, back = (source.spec.layout.tables(x)[0].sum(2, np.float64) for x in source.store)
        masses = [front[:, side] + back[:, side] for side in (1, 0)]
    return [*masses, source.invalid.sum(1, np.float64)]


def _each(x: Readable) -> Iterator[Readable]:
    """Each label of each slice, on its own."""
    task = task_of(x)
    labels = [None] if task.kind == "binary" else range(task.size)
    slices = [None] if task.num_slices is None else range(task.num_slices)
    for number, label in itertools.product(slices, labels):
        yield x if label is None and number is None else select(x, label=label, slice=number)


def _number(name: str, value: Any) -> float:
    leaves = jax.tree.leaves(value)
    if len(leaves) != 1 or np.size(leaves[0]) != 1:
        raise ValueError(
            f"readers[{name!r}] must give one number; got {jax.tree.map(np.shape, value)}. Pick a "
            "field, as in `lambda x: jaxauc.calibration(x).ece`."
        )
    return float(np.asarray(dispatch.to_host(leaves[0])).item())


def _plain(value: float, is_count: bool) -> float | None:
    if not math.isfinite(value):
        return None
    return int(value) if is_count and value.is_integer() else value
