"""The one wrapper around every reader: where it runs, and what it says of a NaN."""

import functools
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
from jaxauc._src.readers import crowding
from jaxauc._src.state.auc import Counts
from jaxauc._src.state.spec import Sums
from jaxauc._src.state.state import State, unpack

Readable: TypeAlias = State | Buffer | Exact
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


def sorted_once(x: Readable) -> State | Exact:
    """`x`, with a buffer sorted, so that several readers of it need not each sort."""
    return unpacking.to_exact(x) if isinstance(x, Buffer) else x


def task_of(x: Readable) -> Task:
    return buffer.unpack(x)[0].task if isinstance(x, Buffer) else source_of(x).task


def source_of(x: State | Exact) -> Sums | Exact:
    if isinstance(x, State):
        return unpack(x)
    if x.positives.ndim != 2:
        raise ValueError(
            f"Expected one exact result; got a stacked one, of shape {x.positives.shape}. Read "
            "each, as in `jax.vmap(jaxauc.compute)(result)`."
        )
    return x


@functools.cache
def _over_source(reader: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(reader)
    def wrapper(x: State | Exact, *arguments: Any, **options: Any) -> Any:
        return reader(source_of(x), *arguments, **options)

    return wrapper


@functools.cache
def _over_tally(reader: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(
        source: Any,
        estimate: Estimate | None,
        *arguments: Any,
        pooled: bool,
        options: tuple[Any, ...],
    ) -> Any:
        if estimate is None:
            tally = source.tally(pooled=pooled)
        else:
            tally = source.estimated_tally(estimate, pooled=pooled)
        return reader(source, tally, *arguments, **dict(options))

    wrapper.__name__ = reader.__name__
    return wrapper


def runs_on_host(x: Readable) -> bool:
    return isinstance(x, Exact) and dispatch.is_on_host(x.positives)


def evaluate(reader: Callable[..., Result], x: Readable, *arguments: Any, **options: Any) -> Result:
    """Calls a function of a source: in NumPy for a result that is on the host, else compiled."""
    x = sorted_once(x)
    function = _over_source(reader)
    if runs_on_host(x):
        return dispatch.host_first(function, x, *arguments, **options)
    return dispatch.compiled_once(function)(x, *dispatch.to_device(arguments), **options)


def evaluate_tally(
    reader: Callable[..., Result],
    x: Readable,
    *arguments: Any,
    certain: bool = False,
    **options: Any,
) -> Result:
    """Calls a function of a source and its tally, which is pooled for `average="micro"`."""
    x = sorted_once(x)
    source, pooled = source_of(x), options.get("average") == "micro"
    if not isinstance(source, Counts | Exact):
        raise ValueError(
            f"Expected an AUC state; got one of {source.spec.setting}. Read a log loss state with "
            "`jaxauc.log_loss`."
        )
    estimate = None if certain or isinstance(source, Exact) else source.estimate(pooled=pooled)
    static = {"pooled": pooled, "options": tuple(options.items())}
    return evaluate(_over_tally(reader), x, estimate, *arguments, **static)


def read(
    reader: Callable[..., Any], x: Readable, *arguments: Any, cause: str = "", **options: Any
) -> Any:
    """`evaluate_tally`, with a warning for a result that is open, or NaN for the given `cause`."""
    result, margin = evaluate_tally(reader, x, *arguments, **options)
    crowding.warn_if_open(margin)
    return causes.warn_if_nan(result, lambda: explain(x) or cause)


def census_of(x: Readable) -> Census:
    return evaluate(_census, x)


def _census(source: Sums | Exact) -> Census:
    return source.census()


def explain(x: Readable, *, needs_both_classes: bool = True) -> str:
    """Why a result of a concrete `x` is NaN, or nothing."""
    if isinstance(x, Buffer) and (cause := unpacking.why_incomplete(x)):
        return cause
    x = sorted_once(x)
    census = jax.device_get(census_of(x))
    return census.explain(task_of(x), needs_both_classes=needs_both_classes)
