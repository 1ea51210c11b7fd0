"""The one wrapper around every reader. It decides where the reader runs, and what a NaN says.

A reader is a function of a source, its tally and any arrays. It gives an `Estimated`, whose arrays
have the labels first. Invalid rows, averages and the user's axes are left to this wrapper.
"""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact.buffer import Buffer
from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs.causes import LabelTotals
from jaxauc._src.inputs.explanations import explain_totals, warn_if_nan
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import opaque
from jaxauc._src.numerics.loops import in_blocks
from jaxauc._src.readers import averaging, crowding
from jaxauc._src.readers.averaging import Mean, Needs
from jaxauc._src.readers.crowding import Estimated
from jaxauc._src.state.auc import Counts
from jaxauc._src.state.sources import Readable, is_host_result, source_of, task_of
from jaxauc._src.state.spec import Sums
from jaxauc._src.tally import Source, Split

type TallyReader = Callable[..., Estimated]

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


def evaluate(
    reader: TallyReader,
    x: Readable,
    *arguments: Any,
    average: Mean = None,
    needs: Needs = "nothing",
    certain: bool = False,
    **options: Any,
) -> Estimated:
    """Calls a reader, and warns of nothing. Outside `jit` it runs in NumPy, and compiles nothing.

    Args:
      reader: A function of a source, its tally, the arguments and the options.
      x: The state, buffer or exact result to read.
      *arguments: Arrays for the reader.
      average: How to combine the labels.
      needs: Which classes a label must have, to have a value.
      certain: Give the reader a tally with no estimate.
      **options: Static keywords for the reader.

    Returns:
      The result and its margin, with the axes that the user knows.
    """
    source = source_of(x)
    if not isinstance(source, Counts | Exact):
        raise ValueError(
            f"Expected an AUC state; got one of {source.spec.setting}. Read a log loss state with "
            "`jaxauc.log_loss`."
        )
    split = Split.CERTAIN if certain else Split.ESTIMATE
    how = {"split": split, "average": average, "needs": needs, "options": tuple(options.items())}
    return dispatch.host_first(_evaluate, source, arguments, reader=reader, **how)


def _evaluate(
    source: Counts | Exact,
    arguments: tuple[Any, ...],
    *,
    reader: TallyReader,
    split: Split,
    average: Mean,
    needs: Needs,
    options: tuple[tuple[str, Any], ...],
) -> Estimated:
    def measure(source: Source) -> averaging.Measured:
        tally = source.tally(split)
        return averaging.Measured(*reader(source, tally, *arguments, **dict(options)), tally.totals)

    # A jitted function may close over a state, which the compiler would then see as a constant.
    source = opaque(source, jax.tree.leaves(source)[0])
    counted = source.pooled() if average == "micro" and source.task.size > 1 else source
    measured = _few_at_a_time(measure, counted) if isinstance(counted, Counts) else measure(counted)
    return averaging.finish(source, measured, average=average, needs=needs)


def _few_at_a_time[Result](measure: Callable[[Source], Result], counts: Counts) -> Result:
    """Reads a state a few labels at a time, so that scratch memory does not grow with them."""

    def in_blocks_of(slots: int) -> Result:
        return in_blocks(measure, counts, max(slots // counts.store[0][0].size, 1))

    if dispatch.is_on_host(counts) or counts.store[0].size <= _CPU_SLOTS:
        return in_blocks_of(_CPU_SLOTS)
    return jax.lax.platform_dependent(
        cpu=lambda: in_blocks_of(_CPU_SLOTS), default=lambda: in_blocks_of(_ACCELERATOR_SLOTS)
    )


def read(reader: TallyReader, x: Readable, *arguments: Any, cause: str = "", **options: Any) -> Any:
    """Calls a reader as `evaluate` does, warns of crowding or NaN, and gives the user's result.

    `cause` explains a NaN that neither an invalid row nor a missing class accounts for.
    """
    result, margin = evaluate(reader, x, *arguments, **options)
    crowding.warn_if_open(margin)
    return for_user(x, warn_if_nan(result, lambda: explain(x) or cause))


def label_totals_of(x: Readable) -> LabelTotals:
    return dispatch.host_first(_label_totals, source_of(x))


def _label_totals(source: Sums | Exact) -> LabelTotals:
    return source.label_totals()


def explain(x: Readable, *, needs_both_classes: bool = True) -> str:
    """Why a result of a concrete `x` is NaN, or an empty string if its counts give no reason."""
    if isinstance(x, Buffer) and (cause := buffers.why_incomplete(x)):
        return cause
    return explain_totals(label_totals_of(x), task_of(x), needs_both_classes=needs_both_classes)
