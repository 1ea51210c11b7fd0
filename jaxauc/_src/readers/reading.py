"""The one wrapper around every reader: where it runs, and what it says of a NaN."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax

from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs import causes
from jaxauc._src.inputs.causes import Census
from jaxauc._src.numerics import dispatch
from jaxauc._src.state.auc import Counts
from jaxauc._src.state.loss import Losses
from jaxauc._src.state.spec import Sums
from jaxauc._src.state.state import State, unpack

Readable: TypeAlias = State | Exact
Result = TypeVar("Result")


def source_of(x: Readable) -> Sums | Exact:
    if isinstance(x, State):
        return unpack(x)
    if x.positives.ndim != 2:
        raise ValueError(
            f"Expected one exact result; got a stacked one, of shape {x.positives.shape}. Read "
            "each, as in `jax.vmap(jaxauc.compute)(result)`."
        )
    return x


@functools.cache
def _over_readable(reader: Callable[..., Any], needs_tally: bool) -> Callable[..., Any]:
    @functools.wraps(reader)
    def wrapper(x: Readable, *arguments: Any, **options: Any) -> Any:
        source = source_of(x)
        if needs_tally and not isinstance(source, Counts | Exact):
            raise ValueError(
                f"Expected an AUC state; got one of {source.spec.setting}. Read a log loss state "
                "with `jaxauc.log_loss`."
            )
        return reader(source, *arguments, **options)

    return wrapper


def runs_on_host(x: Readable) -> bool:
    return isinstance(x, Exact) and dispatch.is_on_host(x)


def evaluate(
    reader: Callable[..., Result],
    x: Readable,
    *arguments: Any,
    needs_tally: bool = True,
    **options: Any,
) -> Result:
    """Calls a function of a `Source`: in NumPy for a result that is on the host, else compiled."""
    if not isinstance(x, Readable):
        raise TypeError(
            f"Expected a State or the result of `exact`; got {type(x).__name__}. To score arrays, "
            "pass `jaxauc.exact(labels, scores)`."
        )
    function = _over_readable(reader, needs_tally)
    if runs_on_host(x):
        return dispatch.host_first(function, x, *arguments, **options)
    return dispatch.compiled_once(function)(x, *dispatch.to_device(arguments), **options)


def read(
    reader: Callable[..., Result], x: Readable, *arguments: Any, cause: str = "", **options: Any
) -> Result:
    """`evaluate`, with a warning if the result is NaN. `cause` is the reader's own reason."""
    result = evaluate(reader, x, *arguments, **options)
    return causes.warn_if_nan(result, lambda: explain(x) or cause)


def census_of(x: Readable) -> Census:
    return evaluate(_census, x, needs_tally=False)


def _census(source: Sums | Exact) -> Census:
    return source.census()


def explain(x: Readable) -> str:
    """Why a result of a concrete `x` is NaN, or nothing."""
    census, source = jax.device_get(census_of(x)), source_of(x)
    return census.explain(source.task, needs_both_classes=not isinstance(source, Losses))
