"""What all readers share: where they run, how labels are averaged, and why a result is NaN."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np

from jaxauc._src import causes, loss_slots, whole_data
from jaxauc._src.arrays import Array, is_traced, namespace, ratio
from jaxauc._src.compiling import compiled, compiled_once
from jaxauc._src.exact import Exact
from jaxauc._src.state import State, is_log_loss, unpack
from jaxauc._src.streaming import Counts
from jaxauc._src.tally import Source, Tally

Readable: TypeAlias = State | Exact
Result = TypeVar("Result")

AVERAGES = ("macro", "weighted", "micro", None)


class NaNWarning(UserWarning):
    """A reader that was called outside jit gave NaN. The message says why."""


class Totals(NamedTuple):
    """The weight of the valid rows of each class, and the number of invalid rows."""

    positives: jax.Array
    negatives: jax.Array
    invalid: jax.Array


def choose(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def _source(x: Readable) -> Source:
    if isinstance(x, State):
        return Counts.of(x)
    if x.positives.ndim != 2:
        raise ValueError(
            f"Expected one exact result; got a stacked one, of shape {x.positives.shape}. Read it "
            "inside the `vmap` or `pmap` that made it."
        )
    return x


@functools.cache
def _on_readable(reader: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(reader)
    def wrapper(x: Readable, *arguments: Any, **options: Any) -> Any:
        return reader(_source(x), *arguments, **options)

    return wrapper


def is_on_host(x: Readable) -> bool:
    return isinstance(x, Exact) and isinstance(x.positives, np.ndarray)


def evaluate(reader: Callable[..., Result], x: Readable, *arguments: Any, **options: Any) -> Result:
    """Calls a function of a `Source`: in NumPy for a result that is on the host, else compiled."""
    if not isinstance(x, State | Exact):
        raise TypeError(
            f"Expected a State or the result of `exact`; got {type(x).__name__}. To score arrays, "
            "pass `jaxauc.exact(labels, scores)`."
        )
    function = _on_readable(reader)
    if is_on_host(x):
        return whole_data.run(function, x, *arguments, **options)
    return compiled_once(function)(x, *(jax.device_put(arguments) if arguments else ()), **options)


def read(
    reader: Callable[..., Result], x: Readable, *arguments: Any, cause: str = "", **options: Any
) -> Result:
    """`evaluate`, with a warning if the result is NaN. `cause` is the reader's own reason."""
    result = evaluate(reader, x, *arguments, **options)
    return warn_if_nan(result, lambda: explain(x) or cause)


def warn_if_nan(result: Result, cause: Callable[[], str]) -> Result:
    leaves = jax.tree.leaves(result)
    if not is_traced(leaves) and any(np.isnan(leaf).any() for leaf in jax.device_get(leaves)):
        # The warning points at the first caller outside this package.
        frame, level = inspect.currentframe(), 1
        while frame is not None and frame.f_globals.get("__name__", "").startswith("jaxauc."):
            frame, level = frame.f_back, level + 1
        with jax.core.eval_context():
            warnings.warn(f"The result is NaN: {cause()}.", NaNWarning, stacklevel=level)
    return result


def to_device(result: Any) -> Any:
    """Turns the NumPy values of a small result into JAX arrays."""
    return jax.tree.map(lambda x: x if isinstance(x, jax.Array) else jax.device_put(x), result)


def is_sound(source: Source, tally: Tally) -> Array:
    """Whether no row was invalid and no sum has overflowed."""
    positives, negatives = tally.totals
    return (source.invalid == 0).all() & (positives + negatives < np.inf).all()


def per_label(source: Source, values: Array, defined: Array | np.bool) -> Array:
    """Values with NaN where they are not defined, and without the label axis of a binary task."""
    values = namespace(values).where(defined, values, np.nan)
    return values[0] if source.task.kind == "binary" else values


def mean(values: Array, defined: Array, weights: Array | None = None) -> Array:
    """The mean of the values that are defined, or NaN if none is."""
    xp = namespace(values)
    weights = defined.astype(values.dtype) if weights is None else xp.where(defined, weights, 0)
    weights = ratio(weights, weights.max(initial=0))
    result = ratio((xp.where(defined, values, 0) * weights).sum(), weights.sum())
    return xp.where(defined.any(), result, np.nan)


def summarise(
    source: Source, tally: Tally, values: Array, *, average: str | None, needs_negatives: bool
) -> Array:
    """Averages an area over the labels that have one."""
    positives, negatives = (total[:, 0] for total in tally.totals)
    defined = is_sound(source, tally) & (positives > 0) & ((negatives > 0) | (not needs_negatives))
    if average is None:
        return per_label(source, values, defined)
    return mean(values, defined, positives if average == "weighted" else None)


def totals(x: Readable) -> Totals:
    """What has been counted: the check for rows that were lost, repeated or left unmasked.

    Each field is a scalar, or has one entry for each label. It also takes a log loss state.

    Example:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1, 1, -1], [0.1, 0.3, 0.6, 0.8])
      >>> [int(total) for total in jaxauc.totals(state)]
      [2, 1, 1]
    """
    if is_log_loss(x):
        *_, (negatives, positives), invalid = _read_log_loss(x)
        return Totals(positives, negatives, invalid.sum())
    return to_device(evaluate(_totals, x))


def _totals(source: Source) -> Totals:
    fields: Any = (*source.totals(), source.invalid.sum(-1))
    return Totals(*(field[0] if source.task.kind == "binary" else field for field in fields))


def check(x: Readable) -> None:
    """Raises a ValueError that says why, if any label's ROC AUC is NaN. It runs on the host.

    It also takes a log loss state.
    """
    if is_traced(x):
        raise ValueError("check runs on the host. Under jit, look at `totals(x).invalid` instead.")
    if cause := explain(x):
        raise ValueError(f"The result is NaN: {cause}.")


def _census(source: Source) -> tuple[Array, Array, Array, bool]:
    return *source.totals(), source.invalid, source.task.kind == "classes"


def explain(x: Readable) -> str:
    """Why a result of `x` is NaN, or nothing."""
    if is_log_loss(x):
        loss, _, weights, invalid = jax.device_get(_read_log_loss(x))
        return causes.of_mean(invalid, weights.max(), np.max([loss, *weights]))
    positives, negatives, invalid, one_label_a_row = jax.device_get(evaluate(_census, x))
    return causes.of_area(
        invalid.max(0) if one_label_a_row else invalid.sum(0), positives, negatives
    )


@compiled
def _read_log_loss(state: State) -> tuple[jax.Array, ...]:
    return loss_slots.read(unpack(state)[1])
