"""The one wrapper around every reader: where it runs, and what it says of a NaN."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax

from jaxauc._src.exact.exact import Exact
from jaxauc._src.grids.estimate import Estimate
from jaxauc._src.inputs import causes
from jaxauc._src.inputs.causes import Census
from jaxauc._src.numerics import dispatch
from jaxauc._src.readers import crowding
from jaxauc._src.state.auc import Counts
from jaxauc._src.state.loss import Losses
from jaxauc._src.state.spec import Sums
from jaxauc._src.state.state import State, unpack

Readable: TypeAlias = State | Exact
Result = TypeVar("Result")


def source_of(x: Readable) -> Sums | Exact:
    if isinstance(x, State):
        return unpack(x)
    if not isinstance(x, Exact):
        raise TypeError(
            f"Expected a State or the result of `exact`; got {type(x).__name__}. To score arrays, "
            "pass `jaxauc.exact(labels, scores)`."
        )
    if x.positives.ndim != 2:
        raise ValueError(
            f"Expected one exact result; got a stacked one, of shape {x.positives.shape}. Read "
            "each, as in `jax.vmap(jaxauc.compute)(result)`."
        )
    return x


@functools.cache
def _over_source(reader: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(reader)
    def wrapper(x: Readable, *arguments: Any, **options: Any) -> Any:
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
    return isinstance(x, Exact) and dispatch.is_on_host(x)


def evaluate(reader: Callable[..., Result], x: Readable, *arguments: Any, **options: Any) -> Result:
    """Calls a function of a source: in NumPy for a result that is on the host, else compiled."""
    source_of(x)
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
    return warn_if_nan(result, x, cause)


def warn_if_nan(result: Result, x: Readable, cause: str = "") -> Result:
    return causes.warn_if_nan(result, lambda: explain(x) or cause)


def census_of(x: Readable) -> Census:
    return evaluate(_census, x)


def _census(source: Sums | Exact) -> Census:
    return source.census()


def explain(x: Readable) -> str:
    """Why a result of a concrete `x` is NaN, or nothing."""
    census, source = jax.device_get(census_of(x)), source_of(x)
    return census.explain(source.task, needs_both_classes=not isinstance(source, Losses))
