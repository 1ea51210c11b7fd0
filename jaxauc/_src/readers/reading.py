"""The one wrapper around every reader. It decides where the reader runs, and what a NaN says.

A reader is a function of a source, its tally and any arrays. It gives a tree of arrays,
each with the labels first. Invalid rows, averages and the user's axes are left to this wrapper.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact.buffer import Buffer
from jaxauc._src.exact.exact import Exact
from jaxauc._src.grids.division import DividedGrid
from jaxauc._src.inputs.causes import LabelTotals, Needs
from jaxauc._src.inputs.explanations import (
    CrowdingWarning,
    NaNWarning,
    explain_totals,
    holds_nan,
    is_silenced,
    name_labels,
    warn,
)
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import Array, opaque
from jaxauc._src.numerics.loops import in_blocks
from jaxauc._src.readers import averaging, crowding
from jaxauc._src.readers.averaging import Mean
from jaxauc._src.state.auc import Counts
from jaxauc._src.state.sources import Readable, is_host_result, source_of, task_of
from jaxauc._src.state.spec import Sums
from jaxauc._src.tally import Source, Split, Tally

type TallyReader = Callable[..., Any]

# This many slots are read together: what stays in a CPU's cache, and what fills an accelerator.
_CPU_SLOTS, _ACCELERATOR_SLOTS = 2**18, 2**25


def require_reader(reader: Any, num_states: int = 1) -> None:
    """Raises unless `reader` can be called with this many states and nothing else."""
    try:
        inspect.signature(reader).bind(*[None] * num_states)
    except TypeError:
        name = getattr(reader, "__name__", type(reader).__name__)
        if num_states > 1:
            raise TypeError(
                f"reader must take one argument for each of the {num_states} states, as "
                f"`lambda a, b: jaxauc.compute(a) - jaxauc.compute(b)` does for two; got {name}."
            ) from None
        raise TypeError(
            "A reader is a function of a state or an exact result alone, such as `jaxauc.compute` "
            f"or `jaxauc.average_precision`; got {name}. Fix any other arguments with "
            "`functools.partial`."
        ) from None


def for_user(x: Readable, result: Any) -> Any:
    """The result in NumPy float64 if `x` was sorted on the host, and otherwise in JAX arrays."""
    if is_host_result(x) and dispatch.is_on_host(result):
        return jax.tree.map(lambda v: np.asarray(v, np.promote_types(v.dtype, float))[()], result)
    narrow = jax.tree.map(lambda v: v.astype(np.float32), result)
    if isinstance(x, Exact) and hasattr(result, "thresholds"):
        # With x64 on, thresholds can be float64, and must keep the scores apart.
        narrow = narrow._replace(thresholds=result.thresholds)
    return dispatch.to_device(narrow)


@dataclasses.dataclass(frozen=True)
class Query:
    """A reader, and what the wrapper should do around it.

    Attributes:
      reader: A function of a source, its tally, any arrays and the options.
      options: The reader's static keywords, as pairs of a name and a value.
      average: How to combine the labels.
      needs: Which classes a label must have, to have a value.
      certain: Give the reader a tally with no estimate.
      per_cell: The result has an entry for each cell, so the tally must keep its empty cells.
      figures: A function from the result to the numbers in it that a `CrowdingWarning` is about,
        such as the rates of a confusion matrix. With None, the result is never in doubt.
      stand_in: A function of the tally to judge in place of the result, as an area for a curve.
      cause: Why a label can be NaN although it has valid rows of both classes.
    """

    reader: TallyReader
    options: tuple[tuple[str, Any], ...] = ()
    average: Mean = None
    needs: Needs = "nothing"
    certain: bool = False
    per_cell: bool = False
    figures: Callable[[Any], Any] | None = jax.tree.leaves
    stand_in: Callable[[Tally], Array] | None = None
    cause: str = ""


def read(query: Query, x: Readable, *arguments: Any, by_label: tuple[Array, ...] = ()) -> Any:
    """Calls a reader as `evaluate` does, warns of crowding or NaN, and gives the user's result."""
    result, doubt = evaluate(query, x, *arguments, by_label=by_label)
    task = task_of(x)
    crowding.warn_of(doubt, task._replace(size=1) if query.average == "micro" else task)
    if not is_silenced(NaNWarning) and holds_nan(result):
        flags = None
        if query.average is None:
            flags = np.any(
                [
                    np.isnan(v).reshape(task.num_problems, -1).any(1)
                    for v in jax.tree.leaves(result)
                ],
                0,
            )
        warn_of_nan(
            x, flags, query.cause, needs="both classes" if query.needs == "nothing" else query.needs
        )
    return for_user(x, result)


def warn_of_nan(
    x: Readable, labels: Array | None, cause: str, *, needs: Needs, what: str = "The result is"
) -> None:
    """Says why the flagged labels are NaN. `cause` is for those whose totals give no reason."""
    causes = [explain(x, needs=needs, labels=labels, averaged=labels is None)]
    if labels is None:
        causes = [causes[0] or cause]
    elif cause and (rest := labels & label_totals_of(x).has_value(needs)).any():
        causes.append(cause + name_labels(task_of(x), rest))
    warn(f"{what} NaN: {'; '.join(filter(None, causes))}.", NaNWarning)


def evaluate(
    query: Query, x: Readable, *arguments: Any, by_label: tuple[Array, ...] = ()
) -> tuple[Any, crowding.Doubt | None]:
    """Calls a reader, and warns of nothing. Outside `jit` it runs in NumPy, and compiles nothing.

    Args:
      query: The reader, and what to do around it.
      x: The state, buffer or exact result to read.
      *arguments: Arrays for the reader, which all labels share.
      by_label: Further arrays for the reader, each with the labels first.

    Returns:
      The result, with the axes that the user knows, and any doubt about it.
    """
    source = source_of(x)
    if not isinstance(source, Counts | Exact):
        raise ValueError(
            f"Expected an AUC state; got one of {source.spec.setting}. Read a log loss state with "
            "`jaxauc.log_loss`."
        )
    return dispatch.host_first(_evaluate, source, arguments, by_label, query=query)


def _evaluate(
    source: Any, arguments: tuple[Any, ...], by_label: tuple[Array, ...], *, query: Query
) -> tuple[Any, crowding.Doubt | None]:
    # A jitted function may close over a state, which the compiler would then see as a constant.
    source = opaque(source, jax.tree.leaves(source)[0])
    counted = source.pooled() if query.average == "micro" and source.task.size > 1 else source
    split = Split.CERTAIN if query.certain else Split.ESTIMATE
    is_estimate = (
        isinstance(source, Counts)
        and isinstance(source.spec.grid, DividedGrid)
        and not query.certain
    )
    can_warn = dispatch.is_on_host(source) and not is_silenced(CrowdingWarning)
    figures = query.figures if is_estimate and can_warn else None

    def call(source: Source, tally: Tally, by_label: tuple[Array, ...]) -> Any:
        return query.reader(source, tally, *arguments, *by_label, **dict(query.options))

    def measure(block: tuple[Any, tuple[Array, ...]]) -> Any:
        source, by_label = block

        def of_tally(tally: Tally) -> Any:
            result, to_check = call(source, tally, by_label), None
            if figures:
                judged = query.stand_in(tally) if query.stand_in else figures(result)
                to_check = judged, crowding.tied_scores(source, tally)
            return result, tally.totals, to_check

        return of_tally(source.tally(split)) if query.per_cell else source.read(split, of_tally)

    result, totals, to_check = _few_at_a_time(measure, (counted, by_label))
    # A pooled tally has one label a slice, and the invalid rows of all.
    invalid = source.invalid.reshape(len(totals[0]), -1)
    label_totals = LabelTotals(totals[0][:, 0], totals[1][:, 0], invalid)
    combine = functools.partial(
        averaging.over_labels, source.task, label_totals, query.needs, query.average
    )
    result = jax.tree.map(combine, result)
    if not figures:
        return result, None

    def read_order(order: Exact, labels: np.ndarray) -> Any:
        tally = order.tally(split)
        if query.stand_in:
            return query.stand_in(tally)
        return figures(call(order, tally, tuple(x[labels] for x in by_label)))

    def average(margins: Array, are_errors: bool = False) -> Array:
        combined = np.ravel(combine(margins, are_errors))
        return np.where(
            label_totals.has_value(query.needs), combined.repeat(len(margins) // len(combined)), 0
        )

    return result, crowding.find_doubt(counted, to_check[0], to_check[1], read_order, average)


def _few_at_a_time(measure: Callable[[Any], Any], whole: tuple[Any, Any]) -> Any:
    """Reads a state a few labels at a time, so that scratch memory does not grow with them."""
    if isinstance(counts := whole[0], Exact):
        return measure(whole)

    def in_blocks_of(slots: int) -> Any:
        return in_blocks(measure, whole, max(slots // counts.store[0][0].size, 1))

    if dispatch.is_on_host(counts) or counts.store[0].size <= _CPU_SLOTS:
        return in_blocks_of(_CPU_SLOTS)
    return jax.lax.platform_dependent(
        cpu=lambda: in_blocks_of(_CPU_SLOTS), default=lambda: in_blocks_of(_ACCELERATOR_SLOTS)
    )


def label_totals_of(x: Readable) -> LabelTotals:
    return dispatch.host_first(_label_totals, source_of(x))


def _label_totals(source: Sums | Exact) -> LabelTotals:
    return source.label_totals()


def explain(x: Readable, **options: Any) -> str:
    """Why a result of a concrete `x` is NaN, or an empty string if its counts give no reason."""
    if isinstance(x, Buffer) and (cause := buffers.why_incomplete(x)):
        return cause
    return explain_totals(label_totals_of(x), task_of(x), **options)
