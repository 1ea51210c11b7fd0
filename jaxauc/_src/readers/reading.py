"""The one wrapper around every reader: where it runs, how labels combine, and what a NaN says.

A reader is a function of a source, its tally and any arrays. It gives an `Estimated`, whose arrays
have the labels first, and leaves invalid rows, averages and the user's axes to this wrapper.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax

from jaxauc._src.exact import buffer, unpacking
from jaxauc._src.exact.buffer import Buffer
from jaxauc._src.exact.exact import Exact
from jaxauc._src.grids.estimate import Estimate
from jaxauc._src.inputs import causes
from jaxauc._src.inputs.causes import Census
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics import dispatch
from jaxauc._src.readers import averaging, crowding, estimating
from jaxauc._src.readers.averaging import Mean, Needs
from jaxauc._src.readers.crowding import Estimated
from jaxauc._src.state.auc import Counts
from jaxauc._src.state.spec import Sums
from jaxauc._src.state.state import State, unpack

Readable: TypeAlias = State | Buffer | Exact
Reader: TypeAlias = Callable[..., Estimated]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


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


def runs_on_host(x: object) -> bool:
    return isinstance(x, Exact) and dispatch.is_on_host(x.positives)


def run(
    function: Callable[..., Result], source: Sums | Exact, *arguments: Any, **options: Any
) -> Result:
    """Calls a function of a source: in NumPy for a result that is on the host, else compiled."""
    if runs_on_host(source):
        return dispatch.host_first(function, source, *arguments, **options)
    return dispatch.compiled_once(function)(source, *arguments, **options)


def evaluate(
    reader: Reader,
    x: Readable,
    *arguments: Any,
    average: Mean = None,
    needs: Needs = "nothing",
    certain: bool = False,
    **options: Any,
) -> Estimated:
    """Calls a reader, and warns of nothing.

    Args:
      reader: The function.
      x: What the user gave.
      *arguments: Arrays for the reader.
      average: How to combine the labels.
      needs: Which classes a label must have, to have a value.
      certain: Give the reader a tally with no estimate.
      **options: Static keywords for the reader.

    Returns:
      The result and its margin, as the user should see them.
    """
    source = source_of(x)
    if not isinstance(source, Counts | Exact):
        raise ValueError(
            f"Expected an AUC state; got one of {source.spec.setting}. Read a log loss state with "
            "`jaxauc.log_loss`."
        )
    if not runs_on_host(source):
        arguments = dispatch.to_device(arguments)
    counted = run(_pooled, source) if average == "micro" and source.task.size > 1 else source
    measure = jax.tree_util.Partial(_bound(reader, tuple(options.items())), arguments)
    if isinstance(counted, Counts) and counted.has_estimate and not certain:
        measured = estimating.apply(measure, counted)
    else:
        measured = measure(counted, None)
    return run(averaging.finish, source, measured, average=average, needs=needs)


def _pooled(source: Counts | Exact) -> Counts | Exact:
    return source.pooled()


@functools.lru_cache(maxsize=1024)
def _bound(reader: Reader, options: tuple[Any, ...]) -> Callable[..., averaging.Measured]:
    """One function for each reader and its options, so that jit's cache knows it again."""

    def measure(source: Any, estimate: Estimate | None, arguments: Any) -> averaging.Measured:
        tally = source.tally() if estimate is None else estimate.tally()
        return averaging.Measured(*reader(source, tally, *arguments, **dict(options)), tally.totals)

    measure.__name__ = reader.__name__
    return lambda arguments, source, estimate: run(measure, source, estimate, arguments)


def read(reader: Reader, x: Readable, *arguments: Any, cause: str = "", **options: Any) -> Any:
    """`evaluate`, with a warning for a result that is open, or NaN for the given `cause`."""
    result, margin = evaluate(reader, x, *arguments, **options)
    crowding.warn_if_open(margin)
    return causes.warn_if_nan(result, lambda: explain(x) or cause)


def census_of(x: Readable) -> Census:
    return run(_census, source_of(x))


def _census(source: Sums | Exact) -> Census:
    return source.census()


def explain(x: Readable, *, needs_both_classes: bool = True) -> str:
    """Why a result of a concrete `x` is NaN, or nothing."""
    if isinstance(x, Buffer) and (cause := unpacking.why_incomplete(x)):
        return cause
    census = jax.device_get(census_of(x))
    return census.explain(task_of(x), needs_both_classes=needs_both_classes)
