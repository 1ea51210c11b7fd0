"""The warnings, and what to tell the user when a result is NaN or an extra is missing."""

import contextlib
import contextvars
import importlib.util
import os
import pathlib
import warnings
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from jaxauc._src.inputs.conversion import STREAM_ID_ADVICE
from jaxauc._src.inputs.options import Task
from jaxauc._src.inputs.rules import Cause, LabelTotals, Needs
from jaxauc._src.numerics.backends import Array
from jaxauc._src.numerics.dispatch import is_traced, to_host

_PACKAGE = f"{pathlib.Path(__file__).parents[2]}{os.sep}"
# A message names this many labels, so that it fits in a few lines.
_MOST_NAMED = 10
_SILENCED = contextvars.ContextVar[tuple[type[Warning], ...]]("silenced", default=())


class NaNWarning(UserWarning):
    """A reader that was called outside jit gave NaN. The message says why."""


class CrowdingWarning(UserWarning):
    """Scores crowd so closely on the grid that a result could be off by more than 0.01."""


# Each is what went wrong, with a place for the labels that it concerns, and then advice.
_WORDING = {
    Cause.MASK: "rows have a mask that is neither 0 nor 1{} (pass fractions as `weights=`)",
    Cause.WEIGHT: "rows have a negative, infinite or NaN weight{} (for padding, pass `mask=`)",
    Cause.FRACTIONAL_LABEL: "rows have a label that is NaN or not a whole number{} (are the "
    "arguments swapped? labels come first, then scores; labels between 0 and 1, as from mixup, "
    "need `init(soft_labels=True)`)",
    Cause.NEGATIVE_LABEL: "rows have a negative label{} (for labels of -1 and 1, pass "
    "`labels == 1`; for padding such as -1 or -100, pass `mask=labels >= 0`)",
    Cause.LARGE_LABEL: "rows have a label above 1, or past the last class{} (for labels of 1 and "
    "2, pass `labels == 2`; for several classes, set `num_classes=`; or are labels and scores "
    "swapped?)",
    Cause.NAN_SCORE: "rows have a NaN score{} (has the model diverged? for padding, pass `mask=`)",
    Cause.SCORE_RANGE: "rows have a score outside [0, 1]{} (for logits, give a log loss "
    "`from_logits=True`, and an AUC no `num_thresholds=`; for log-probabilities, pass their "
    "exponential)",
    Cause.DECAY_FACTOR: "calls of `decay` had a factor outside [0, 1]{} (they scaled nothing)",
    Cause.LOST: "rows were lost from a buffer{} (`check` of the buffer says why)",
    Cause.WIDE_ID: f"rows have a group id that an int32 cannot hold{{}} ({STREAM_ID_ADVICE})",
    Cause.SLICE: "rows have a slice id out of range (ids are whole numbers from 0 to "
    "`num_slices - 1`; such a row may belong to any slice; to leave it out, pass `mask=`)",
}
_NAN_SOFT_LABEL = (
    "rows have a label that is NaN, or a class number that is not whole{} (for padding, pass "
    "`mask=`)"
)
_TOO_HEAVY = (
    "the rows add up to more than a float32 holds{} (are the weights huge, or is the running state "
    "passed through `psum` at every step?)"
)
_TOO_LIGHT = (
    "a class weighs so little that its sums underflow{} (multiply all the weights by one large "
    "number)"
)
_EMPTY = "there are no rows (none was added, or all were masked, weighed nothing or decayed away)"


def explain_totals(
    totals: LabelTotals,
    task: Task,
    *,
    needs: Needs = "both classes",
    labels: Array | None = None,
    averaged: bool = False,
) -> str:
    """Why some label has no result, or an empty string if all have one. It runs on the host.

    If `labels` flags those whose result is NaN, a missing class is reported only for those.
    With `averaged`, it says that such a label is left out of the mean.
    """
    with np.errstate(over="ignore"):
        sound, too_heavy = totals.is_sound(), totals.too_heavy()
    found = []
    wording = _WORDING | ({Cause.FRACTIONAL_LABEL: _NAN_SOFT_LABEL} if task.soft else {})
    for cause, counts in zip(Cause, totals.invalid.T, strict=True):
        if count := _num_rows(task, cause, counts):
            found.append(f"{count:,.0f} {wording[cause].format(name_labels(task, counts > 0))}")
    for flags, text in (too_heavy, _TOO_HEAVY), (totals.too_light(), _TOO_LIGHT):
        if flags.any():
            found.append(text.format(name_labels(task, flags)))
    is_empty = sound & (totals.positives == 0) & (totals.negatives == 0)
    if is_empty.all():
        return _EMPTY
    missing = {"rows": is_empty} if needs == "rows" else {"positives": totals.positives == 0}
    if needs == "both classes":
        missing["negatives"] = totals.negatives == 0
    for name, flags in missing.items():
        if (absent := sound & flags & (True if labels is None else labels)).any():
            outcome = _outcome(task, absent, averaged)
            found.append(f"there are no {name}{name_labels(task, absent)}{outcome}")
    return "; ".join(found)


def _outcome(task: Task, absent: Array, averaged: bool) -> str:
    """What becomes of the labels that lack a class, unless all do or it depends on the slice."""
    if absent.all() or (averaged and task.num_slices is not None):
        return ""
    if not averaged:
        return ", so its value is NaN" if absent.sum() == 1 else ", so their values are NaN"
    numbers = listed(np.flatnonzero(absent).tolist())
    one, many = ("class", "classes") if task.kind == "classes" else ("label", "labels")
    subject = f"{one} {numbers} is" if absent.sum() == 1 else f"{many} {numbers} are"
    return f", so {subject} left out of the mean"


def _num_rows(task: Task, cause: Cause, counts: Array) -> float:
    """How many rows or calls had a fault. It rounds up, since `decay` leaves fractions.

    Three causes are reported by every label, and a row of classes by each class, but count once.
    """
    counts = task.by_slice(counts)
    if cause in (Cause.DECAY_FACTOR, Cause.LOST, Cause.SLICE):
        return np.ceil(counts.max())
    return np.ceil(counts.max(1).sum() if task.kind == "classes" else counts.sum())


def name_labels(task: Task, flags: Array) -> str:
    """Words that name the first few flagged labels and slices, such as " for label 3"."""
    if flags.size == 1:
        return ""
    numbers = np.flatnonzero(flags).tolist()
    if task.num_slices is not None and task.size > 1:
        return f" for (slice, label) {listed([divmod(i, task.size) for i in numbers])}"
    return f" for {'label' if task.num_slices is None else 'slice'} {listed(numbers)}"


def listed(names: Sequence[object]) -> str:
    """The first few names and, if there are more, their number."""
    rest = f", ... ({len(names):,} in all)" * (len(names) > _MOST_NAMED)
    return ", ".join(map(str, names[:_MOST_NAMED])) + rest


def explain_stack(noun: str, axes: tuple[int, ...]) -> str:
    """What to do with a state or a buffer that has further axes in front of its own."""
    return (
        f"Expected one {noun}; got a stacked {noun}, with leading axes {axes}, as `pmap` and "
        "`vmap` return. If the entries are separate runs, read each, as in "
        f"`jax.vmap(jaxauc.compute)({noun})`. If they are shards of one run, call "
        f"`merge({noun}, axis=0)`. If they are copies, updated with `axis_name=`, take one: "
        f"`jax.tree.map(lambda x: x[0], {noun})`."
    )


def warn(message: str, category: type[Warning]) -> None:
    """Issues a warning that points at the first caller outside this package."""
    if not is_silenced(category):
        warnings.warn(message, category, skip_file_prefixes=(_PACKAGE,))


def holds_nan(result: object) -> bool:
    """Whether a result is concrete and has a NaN anywhere."""
    leaves = jax.tree.leaves(result)
    return not is_traced(leaves) and any(np.isnan(leaf).any() for leaf in to_host(leaves))


def warn_if_nan[Result](result: Result, cause: Callable[[], str]) -> Result:
    """Gives back the result, with a warning if it has a NaN. Only then is `cause` called."""
    if holds_nan(result):
        warn(f"The result is NaN: {cause()}.", NaNWarning)
    return result


def is_silenced(category: type[Warning]) -> bool:
    return category in _SILENCED.get()


@contextlib.contextmanager
def silenced(*categories: type[Warning]) -> Iterator[None]:
    """Hides warnings from calls that would only repeat what another call has said.

    It affects only this thread. `warnings.catch_warnings` changes the filters of the whole process,
    and threads that overlap in it leave a filter behind for good.
    """
    token = _SILENCED.set((*_SILENCED.get(), *categories))
    try:
        yield
    finally:
        _SILENCED.reset(token)


def require_extra(package: str, extra: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(
            f"jaxauc.{extra} needs {package}. Install the extra jaxauc[{extra}]: in a clone, "
            f'`pip install ".[{extra}]"`.',
            name=package,
        )
