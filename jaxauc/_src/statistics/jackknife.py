"""An interval for any figure of a stream, from leaving out one slice at a time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.inputs import options
from jaxauc._src.inputs.explanations import CrowdingWarning, NaNWarning, silenced
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import Array, ArrayLike, namespace, opaque, widest_float
from jaxauc._src.readers.intervals import student_critical
from jaxauc._src.readers.reading import require_reader, task_of
from jaxauc._src.readers.select import pools_of
from jaxauc._src.state.state import State, unpack
from jaxauc._src.statistics.bootstrap import checked_interval
from jaxauc._src.tally import Interval

_TOO_FEW = (
    "fewer than two slices have rows, or the reader has no value when one of them is left out "
    "(each class needs rows in several slices)"
)


def jackknife(reader: Callable[..., Any], *states: State, level: ArrayLike = 0.95) -> Interval:
    """An interval for any figure of one or more states whose slices are random folds.

    Give each row a fold such as `user_id % 20`, so that the rows of one user stay together and need
    not be independent. Ten to fifty folds do well. Slices with a meaning, such as countries, are
    not random, and give an interval that is too wide. To compare models, give every state the same
    rows in the same folds.

    With g folds that have rows, let `θ` be the figure of them all and `θᵢ` the figure without fold
    i. The ends are `θ ± t √((g - 1) / g Σ (θᵢ - mean θᵢ)²)`, for Student's t with g - 1 degrees
    of freedom. They are not clipped. The figure should change smoothly with the rows, as areas and
    losses do. For a threshold, or a rate at a limit, `bootstrap` is the better choice.

    Args:
      reader: A function that takes one pooled state for each of `states`, and gives numbers.
      *states: AUC or log loss states with the same `num_slices`.
      level: The coverage, in (0, 1).

    Returns:
      The two ends, each with the structure and shape of what `reader` gives.

    Examples:
      >>> rng = np.random.default_rng(0)
      >>> labels, users = rng.random(5000) < 0.3, np.arange(5000) // 5
      >>> old = labels + rng.normal(size=5000)
      >>> a, b = (
      ...     jaxauc.update(jaxauc.init(num_slices=20), labels, scores, slices=users % 20)
      ...     for scores in (old + 0.1 * labels, old)
      ... )
      >>> gain = jaxauc.jackknife(lambda a, b: jaxauc.compute(a) - jaxauc.compute(b), a, b)
      >>> print("{:.3f} to {:.3f}".format(*gain))
      0.020 to 0.022
    """
    num_folds = _count_folds(states)
    require_reader(reader, len(states))
    level = options.fraction("level", level, exclude=(0, 1))
    if dispatch.is_traced(states):
        in_a_loop = dispatch.compiled(functools.partial(_in_a_loop, reader, num_folds))
        value, left_out = in_a_loop(states)
    else:
        states = dispatch.to_host(states)
        value, left_out = _one_by_one(reader, num_folds, states)
    interval = dispatch.host_first(_interval, value, left_out, states, level)
    return checked_interval(interval, value, _TOO_FEW)


def _count_folds(states: Sequence[State]) -> int:
    found = [task_of(x).num_slices if isinstance(x, State) else type(x).__name__ for x in states]
    if len(set(found)) != 1 or not isinstance(found[0], int) or found[0] < 2:
        error = ValueError if all(isinstance(x, State) for x in states) else TypeError
        raise error(
            "jackknife takes a reader, and then states with the same `num_slices` of 2 or more; "
            f"got {found}. Update each with `slices=user_id % num_slices`. For rows that are in "
            "memory, use `bootstrap`."
        )
    return found[0]


def _one_by_one(reader: Callable[..., Any], num_folds: int, states: Sequence[State]) -> Any:
    """The figure of all the folds, and the figures without each fold, stacked."""
    pools = [pools_of(state) for state in states]
    # Only this call warns, so that the user hears of a cause once.
    value = reader(*(without(None) for without in pools))
    with silenced(NaNWarning, CrowdingWarning):
        each = [reader(*(without(np.array(i)) for without in pools)) for i in range(num_folds)]
    each = each if dispatch.is_traced(each) else dispatch.to_host(each)
    return value, jax.tree.map(lambda *values: namespace(*values).stack(values), *each)


def _in_a_loop(reader: Callable[..., Any], num_folds: int, states: Sequence[State]) -> Any:
    """The same under jit. A last turn, past the folds, leaves none out, so all compile as one."""
    pools, turns = [pools_of(state) for state in states], jnp.arange(num_folds + 1)
    values = lax.map(lambda i: reader(*(without(i) for without in pools)), turns)
    return jax.tree.map(lambda x: x[-1], values), jax.tree.map(lambda x: x[:-1], values)


def _interval(value: Any, left_out: Any, states: Sequence[State], level: Array) -> Interval:
    xp, dtype = namespace(level), widest_float(level)
    # A fold counts only if it has rows in the bins of some state.
    by_fold = [x.task.by_slice(x.table(0).any((1, 2))) for x in map(unpack, opaque(states, level))]
    has_rows = xp.concatenate(by_fold, 1).any(1)
    count = has_rows.sum(dtype=dtype)
    critical = xp.where(count > 1, student_critical(level, xp.asarray(count - 1).clip(1)), np.nan)

    def end(sign: int, value: Array, left_out: Array) -> Array:
        kept, value = has_rows.reshape(-1, *[1] * np.ndim(value)), xp.asarray(value, dtype)
        shifts = xp.where(kept, left_out.astype(dtype) - value[None], 0)
        deviations = xp.where(kept, shifts - shifts.sum(0, keepdims=True) / count, 0)
        return value + sign * critical * xp.sqrt((deviations**2).sum(0) * (count - 1) / count)

    return Interval(*(jax.tree.map(functools.partial(end, x), value, left_out) for x in (-1, 1)))
