"""The one wrapper around every reader: where it runs, how labels combine, and what a NaN says.

A reader is a function of a source, its tally and any arrays. It gives an `Estimated`, whose arrays
have the labels first, and leaves invalid rows, averages and the user's axes to this wrapper.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import numpy as np

from jaxauc._src.exact import buffer, unpacking
from jaxauc._src.exact.buffer import Buffer
from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs import causes
from jaxauc._src.inputs.causes import Census
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import opaque
from jaxauc._src.readers import averaging, crowding
from jaxauc._src.readers.averaging import Mean, Needs
from jaxauc._src.readers.crowding import Estimated
from jaxauc._src.state.auc import Counts
from jaxauc._src.state.spec import Sums
from jaxauc._src.state.state import State, unpack
from jaxauc._src.tally import Source, Split

Readable: TypeAlias = State | Buffer | Exact
Reader: TypeAlias = Callable[..., Estimated]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# How many slots are read together: what stays in a CPU's cache, and what fills an accelerator.
_CPU_SLOTS, _ACCELERATOR_SLOTS = 2**18, 2**25


def public(reader: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Tells someone who gives a reader arrays what to call, before Python counts the arguments."""

    @functools.wraps(reader)
    def checked(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        if arguments or "x" in options:
            require_readable(reader.__name__, arguments[0] if arguments else options["x"])
        return reader(*arguments, **options)

    return checked


def require_readable(who: str, x: object) -> None:
    if not isinstance(x, Readable):
        raise TypeError(
            f"{who} takes a state, a buffer or the result of `exact`; got {type(x).__name__}. For "
            "two arrays, call `jaxauc.roc_auc_score(labels, scores)` or "
            "`jaxauc.average_precision_score(labels, scores)`, or pass "
            "`jaxauc.exact(labels, scores)` to any reader."
        )


def require_reader(reader: Any) -> None:
    try:
        inspect.signature(reader).bind(None)
    except TypeError:
        name = getattr(reader, "__name__", type(reader).__name__)
        raise TypeError(
            "A reader is a function of a state or an exact result alone, such as `jaxauc.compute` "
            f"or `jaxauc.average_precision`; got {name}. Fix any other arguments with "
            "`functools.partial`."
        ) from None


def sorted_once(x: Readable) -> State | Exact:
    """`x`, with a buffer sorted, so that several readers of it need not each sort."""
    return unpacking.to_exact(x) if isinstance(x, Buffer) else x


def task_of(x: Readable) -> Task:
    return buffer.unpack(x)[0].task if isinstance(x, Buffer) else source_of(x).task


def source_of(x: Readable) -> Sums | Exact:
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


def for_user(x: Readable, result: Any) -> Any:
    """A result in NumPy's float64 for an exact result on the host, and otherwise in JAX arrays."""
    if is_host_result(x) and dispatch.is_on_host(result):
        return jax.tree.map(lambda v: np.asarray(v, np.promote_types(v.dtype, float))[()], result)
    narrow = jax.tree.map(lambda v: v.astype(np.float32), result)
    if isinstance(x, Exact) and hasattr(result, "thresholds"):
        # With x64 on, they can be wider.
        narrow = narrow._replace(thresholds=result.thresholds)
    return dispatch.to_device(narrow)


def evaluate(
    reader: Reader,
    x: Readable,
    *arguments: Any,
    average: Mean = None,
    needs: Needs = "nothing",
    certain: bool = False,
    **options: Any,
) -> Estimated:
    """Calls a reader, and warns of nothing. Outside `jit` it runs in NumPy, and compiles nothing.

    Args:
      reader: The function.
      x: What the user gave.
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
    reader: Reader,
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


def _few_at_a_time(measure: Callable[[Source], Result], counts: Counts) -> Result:
    """Reads a state a few labels at a time, so that scratch memory does not grow with them."""

    def in_blocks_of(slots: int) -> Result:
        return dispatch.in_blocks(measure, counts, max(slots // counts.store[0][0].size, 1))

    if dispatch.is_on_host(counts) or counts.store[0].size <= _CPU_SLOTS:
        return in_blocks_of(_CPU_SLOTS)
    return jax.lax.platform_dependent(
        cpu=lambda: in_blocks_of(_CPU_SLOTS), default=lambda: in_blocks_of(_ACCELERATOR_SLOTS)
    )


def read(reader: Reader, x: Readable, *arguments: Any, cause: str = "", **options: Any) -> Any:
    """`evaluate`, with a warning for a result that is open, or NaN for the given `cause`."""
    result, margin = evaluate(reader, x, *arguments, **options)
    crowding.warn_if_open(margin)
    return for_user(x, causes.warn_if_nan(result, lambda: explain(x) or cause))


def census_of(x: Readable) -> Census:
    return dispatch.host_first(_census, source_of(x))


def _census(source: Sums | Exact) -> Census:
    return source.census()


def explain(x: Readable, *, needs_both_classes: bool = True) -> str:
    """Why a result of a concrete `x` is NaN, or nothing."""
    if isinstance(x, Buffer) and (cause := unpacking.why_incomplete(x)):
        return cause
    census = jax.device_get(census_of(x))
    return census.explain(task_of(x), needs_both_classes=needs_both_classes)
