"""The one wrapper around every reader, which turns a state into the figure that a user sees.

A reader is a function of a tally and any further arrays. It gives a tree of arrays, each with the
labels first. A `Query` does the rest: it runs the reader in NumPy or under `jit`, a few labels at a
time; puts NaN where a label has no value; averages the labels; and gives the warnings. One is of
crowding: so many different scores share a cell of the grid that the result could be wrong.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact.buffer import Buffer
from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs import explanations
from jaxauc._src.inputs.explanations import CrowdingWarning, NaNWarning, is_silenced, warn
from jaxauc._src.inputs.options import Average, Task
from jaxauc._src.inputs.rules import LabelTotals, Needs
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import Array, namespace, opaque, ratio
from jaxauc._src.readers import crowding
from jaxauc._src.state.kinds import Losses, Sums
from jaxauc._src.state.state import State, unpack
from jaxauc._src.tally import Source, Split, Tally

type Readable = State | Buffer | Exact
# The name of an average, or a weight for each label.
type Mean = Average | tuple[float, ...]

# This many slots are read together: what stays in a CPU's cache, and what fills an accelerator.
_CPU_SLOTS, _ACCELERATOR_SLOTS = 2**18, 2**25


def takes_readable[**Parameters, Result](
    reader: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Gives advice if a public function gets labels and scores in place of a state.

    It has to be a decorator, or Python would only complain of the number of arguments.
    """

    @functools.wraps(reader)
    def checked(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        if len(arguments) > 1:
            _require_readable(arguments[0])
        return reader(*arguments, **options)

    return checked


def _require_readable(x: object) -> None:
    if not isinstance(x, State | Buffer | Exact):
        raise TypeError(
            f"A reader takes a state, a buffer or the result of `exact`; got {type(x).__name__}. "
            "For two arrays, call `jaxauc.roc_auc_score(labels, scores)` or "
            "`jaxauc.average_precision_score(labels, scores)`, or pass "
            "`jaxauc.exact(labels, scores)` to any reader."
        )


def sorted_once(x: Readable) -> State | Exact:
    """`x`, with a buffer sorted, so that several readers of it need not each sort."""
    _require_readable(x)
    return buffers.to_exact(x) if isinstance(x, Buffer) else x


def task_of(x: Readable) -> Task:
    """The labels, classes and slices that `x` holds. A buffer is not sorted for this."""
    return buffers.unpack(x)[0].task if isinstance(x, Buffer) else source_of(x).task


def source_of(x: Readable) -> Sums | Exact:
    """The checked sums of a state, or the sorted rows of anything else."""
    x = sorted_once(x)
    if isinstance(x, State):
        return unpack(x)
    if x.positives.ndim != 2:
        raise ValueError(
            f"Expected one exact result; got a stacked one, of shape {x.positives.shape}. Read "
            "each, as in `jax.vmap(jaxauc.compute)(result)`."
        )
    return x


def is_host_result(x: object) -> bool:
    """Whether `x` is a result of `exact` that was sorted on the host."""
    return isinstance(x, Exact) and dispatch.is_on_host(x.positives)


def mean_of_defined(
    values: Array, defined: Array, weights: Array | None = None, are_errors: bool = False
) -> Array:
    """The mean of the values that are defined, along the last axis, or NaN if none is.

    With `are_errors`, the values are errors of independent terms, and it gives the error of the
    mean.
    """
    xp = namespace(values)
    weights = defined.astype(values.dtype) if weights is None else xp.where(defined, weights, 0)
    weights = ratio(weights, weights.max(-1, keepdims=True, initial=0))
    terms = xp.where(defined, values, 0) * weights
    total = xp.linalg.norm(terms, axis=-1) if are_errors else terms.sum(-1)
    return xp.where(defined.any(-1), ratio(total, weights.sum(-1)), np.nan)


def over_labels(
    task: Task,
    totals: LabelTotals,
    needs: Needs,
    average: Mean,
    values: Array,
    are_errors: bool = False,
) -> Array:
    """Averages the labels within each slice, or with no average gives each label's value.

    A label that lacks the rows that the reader `needs` is NaN, and is left out of a mean. A label
    with an invalid row is NaN, and makes the mean NaN too.
    """
    xp, sound = namespace(values), totals.is_sound()
    defined = totals.has_value(needs)  # It is False for a label that is not sound.
    if average is None or task.kind == "binary":
        has_value = defined.reshape(-1, *(1,) * (values.ndim - 1))
        return task.unwrap(xp.where(has_value, values, np.nan))
    values, defined, sound = (x.reshape(*task.slice_axis, -1) for x in (values, defined, sound))
    weights = totals.positives.reshape(values.shape) if average == "weighted" else None
    if isinstance(average, tuple):
        weights = xp.broadcast_to(xp.asarray(average, values.dtype), values.shape)
    if weights is not None:
        defined = defined & (weights > 0)
    return mean_of_defined(values, defined & sound.all(-1, keepdims=True), weights, are_errors)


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
    """A reader, and what to do around it.

    Attributes:
      reader: A function of a tally, any arrays and any static keywords.
      average: How to combine the labels.
      needs: Which classes a label must have, to have a value.
      certain: Give the reader a tally with no estimate.
      per_cell: The result has an entry for each cell, so the tally must be padded.
      is_slow: The reader takes seconds to compile. The default grid has a branch for each of two
        sizes of tally, so under `jit` such a reader gets a padded one, and is compiled only once.
      figures: A function from the result to the numbers in it that a `CrowdingWarning` is about,
        such as the rates of a confusion matrix. With None, the result is never in doubt.
      stand_in: A function of the tally to judge in place of the result, as an area for a curve.
      cause: Why a label can be NaN although it has valid rows of both classes.
    """

    reader: Callable[..., Any]
    average: Mean = None
    needs: Needs = "nothing"
    certain: bool = False
    per_cell: bool = False
    is_slow: bool = False
    figures: Callable[[Any], Any] | None = jax.tree.leaves
    stand_in: Callable[[Tally], Array] | None = None
    cause: str = ""

    def read(self, x: Readable, *arrays: Any, **keywords: Any) -> Any:
        """Calls `evaluate`, says why the result has any NaN, and gives it in the user's types."""
        result = self.evaluate(x, *arrays, **keywords)
        # A reader that needs nothing, such as a curve, still has NaN rates if a class is missing.
        needs = "both classes" if self.needs == "nothing" else self.needs
        warn_of_nan(x, result, self.cause, needs, self.average)
        return for_user(x, result)

    def evaluate(self, x: Readable, *arrays: Any, by_label: tuple = (), **keywords: Any) -> Any:
        """Calls the reader, and warns of crowding. Outside `jit` it compiles nothing.

        Args:
          x: The state, buffer or exact result to read.
          *arrays: Arrays for the reader, which all labels share.
          by_label: Further arrays for the reader, each with the labels first.
          **keywords: The reader's static keywords.

        Returns:
          The result, with the slice and label axes that the user knows.
        """
        if isinstance(source := source_of(x), Losses):
            raise ValueError(
                f"Expected an AUC state; got one of {source.spec.setting}. Read a log loss state "
                "with `jaxauc.log_loss`."
            )
        static = tuple(keywords.items())
        return dispatch.host_first(_evaluate, source, arrays, by_label, query=self, static=static)


def _evaluate(source: Any, arrays: tuple, by_label: tuple, *, query: Query, static: tuple) -> Any:
    """The work of `Query.evaluate`, in NumPy or under `jit`."""
    # A jitted function may close over a state, which the compiler would then see as a constant.
    source = opaque(source, jax.tree.leaves(source)[0])
    counted = source.pooled() if query.average == "micro" and source.task.size > 1 else source
    split = Split.CERTAIN if query.certain else Split.ESTIMATE
    is_on_host = dispatch.is_on_host(source)
    padded = query.per_cell or (query.is_slow and not is_on_host)
    can_warn = is_on_host and query.figures and not is_silenced(CrowdingWarning)
    figures = query.figures or jax.tree.leaves

    def call(tally: Tally, by_label: Iterable[Array]) -> Any:
        return query.reader(tally, *arrays, *by_label, **dict(static))

    def of_tally(by_label: tuple, tally: Tally) -> Any:
        """The result of a few labels, what the crowding rule needs of it, and their totals."""
        if not (can_warn and tally.is_estimate):
            return call(tally, by_label), None, tally.totals
        tally, notes = crowding.taking_notes(tally)
        result = call(tally, by_label)
        to_judge = query.stand_in(tally) if query.stand_in else figures(result)
        return result, (to_judge, notes), tally.totals

    def read_block(block: tuple[Source, tuple]) -> Any:
        return block[0].read(split, functools.partial(of_tally, block[1]), padded)

    def read_order(order: Exact, labels: np.ndarray) -> Any:
        """The figures that these labels would have, with their rows in the best or worst order."""
        own = [x[labels] for x in by_label]
        return order.read(split, query.stand_in or (lambda tally: figures(call(tally, own))))

    result, judged, (p, n) = _few_at_a_time(read_block, (counted, by_label))
    # A pooled tally has one label a slice, and the invalid rows of all.
    totals = LabelTotals(p[:, 0], n[:, 0], source.invalid.reshape(len(p), -1))
    average = functools.partial(over_labels, source.task, totals, query.needs, query.average)
    if judged:
        has_value = totals.has_value(query.needs)
        doubt = crowding.find_doubt(counted, judged, has_value, read_order, average)
        # A micro average has pooled the labels, so its doubt is by slice.
        crowding.warn_of(doubt, source.task if counted is source else source.task._replace(size=1))
    return jax.tree.map(average, result)


def _few_at_a_time(measure: Callable[[Any], Any], whole: tuple[Any, Any]) -> Any:
    """Reads a state a few labels at a time, so that scratch memory does not grow with them."""
    if isinstance(counts := whole[0], Exact):
        return measure(whole)
    sizes = (max(x // (2 * counts.spec.layout.width), 1) for x in (_CPU_SLOTS, _ACCELERATOR_SLOTS))
    on_cpu, elsewhere = (functools.partial(dispatch.in_blocks, measure, whole, x) for x in sizes)
    if dispatch.is_on_host(counts) or counts.store[0].size <= _CPU_SLOTS:
        return on_cpu()
    return jax.lax.platform_dependent(cpu=on_cpu, default=elsewhere)


def label_totals_of(x: Readable) -> LabelTotals:
    source = source_of(x)
    return dispatch.host_first(type(source).label_totals, source)


def warn_of_nan(
    x: Readable,
    result: Any,
    cause: str,
    needs: Needs,
    average: Mean = None,
    what: str = "The result is",
) -> bool:
    """Says why a result has NaNs, if it does. `cause` is for labels whose totals give no reason."""
    if is_silenced(NaNWarning) or not explanations.holds_nan(result):
        return False
    task = task_of(x)
    if average is None:
        leaves = (np.isnan(v).reshape(task.num_problems, -1) for v in jax.tree.leaves(result))
        labels = np.hstack(list(leaves)).any(1)
        causes = [explain(x, needs=needs, labels=labels)]
        if cause and (rest := labels & label_totals_of(x).has_value(needs)).any():
            causes.append(cause + explanations.name_labels(task, rest))
    else:
        causes = [explain(x, needs=needs, averaged=True) or cause]
    warn(f"{what} NaN: {'; '.join(filter(None, causes))}.", NaNWarning)
    return True


def explain(x: Readable, **options: Any) -> str:
    """Why a result of a concrete `x` is NaN, or an empty string if its counts give no reason."""
    if isinstance(x, Buffer) and (cause := buffers.why_incomplete(x)):
        return cause
    return explanations.explain_totals(label_totals_of(x), task_of(x), **options)
