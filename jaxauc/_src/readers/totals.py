"""What was counted: the totals, the mean loss, why a result is NaN, and what `repr` prints."""

import re
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs.explanations import CrowdingWarning, silenced
from jaxauc._src.inputs.options import Average
from jaxauc._src.inputs.rules import Cause, Needs
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import Array, log, log1p, namespace, ratio
from jaxauc._src.readers import areas, reading
from jaxauc._src.readers.reading import Readable, source_of, takes_readable, task_of
from jaxauc._src.readers.select import pool
from jaxauc._src.state.kinds import Losses, Sums
from jaxauc._src.state.state import State, unpack

# Past this many labels times slices there is no AUC in the text, as a notebook or a debugger would
# pause for it: each label takes a few milliseconds.
_MOST_READ = 16


class Totals(NamedTuple):
    """What has been counted.

    Attributes:
      positives: The weight of the valid positives.
      negatives: The weight of the valid negatives.
      invalid: The number of invalid rows.
    """

    positives: jax.Array
    negatives: jax.Array
    invalid: jax.Array


def mean_loss(losses: Sums, *, average: Average = "macro", normalized: bool = False) -> Array:
    """The figure of a log loss state. If `normalized`, it is over the entropy of the labels."""
    # The second bin counts rows of infinite loss, and `other_sum` has the losses of the others.
    task, counted, infinite = losses.task, losses.label_totals(), losses.table(0)[..., 1].any(1)
    if average == "micro":
        counted, infinite = jax.tree.map(lambda x: task.by_slice(x).sum(1), (counted, infinite))
    xp, weight = namespace(infinite), counted.positives + counted.negatives
    loss = ratio(xp.asarray(counted.other_sum), weight)
    if normalized:
        # The entropy is worked out from the rarer class, since 1 less a small share would round.
        rare = ratio(xp.minimum(counted.positives, counted.negatives), weight)
        entropy = -rare * log(xp.where(rare > 0, rare, 1)) - (1 - rare) * log1p(-rare)
        loss = ratio(loss, xp.where(rare > 0, entropy, 1))
    needs: Needs = "both classes" if normalized else "rows"
    return reading.over_labels(task, counted, needs, average, xp.where(infinite, np.inf, loss))


@takes_readable
def totals(x: Readable) -> Totals:
    """How many positives, negatives and invalid rows have been counted.

    Check them at the end of a pass, to find rows that were lost, repeated or left unmasked. Totals
    of a state are rounded to float32, and `summary` has every digit.

    Args:
      x: An AUC or log loss state, a buffer or the result of `exact`.

    Returns:
      The three totals: scalars, or one entry for each slice and label. With weights, the first two
      are sums of weights.

    Examples:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1, 1, -1], [0.1, 0.3, 0.6, 0.8])
      >>> [int(total) for total in jaxauc.totals(state)]
      [2, 1, 1]
    """
    return reading.for_user(x, dispatch.host_first(_totals, source_of(x)))


def _totals(source: Sums | Exact) -> Totals:
    counted = source.label_totals()
    fields: Any = counted.positives, counted.negatives, counted.invalid.sum(-1)
    return Totals(*map(source.task.unwrap, fields))


@takes_readable
def check(x: Readable) -> None:
    """Raises an error that says why a label's ROC AUC, or log loss, is NaN.

    A reader under jit cannot warn, so call this outside jit when you have logged a NaN.

    Args:
      x: An AUC or log loss state, a buffer or the result of `exact`.

    Raises:
      ValueError: Some label has no result. The message gives the label and the cause.

    Examples:
      >>> jaxauc.check(jaxauc.update(jaxauc.init(), [0, 0], [0.1, 0.3]))
      Traceback (most recent call last):
      ValueError: The result is NaN: there are no positives.
    """
    if dispatch.is_traced(x):
        raise ValueError("check runs on the host. Under jit, look at `totals(x).invalid` instead.")
    is_loss = isinstance(x, State) and isinstance(unpack(x), Losses)
    if cause := reading.explain(x, needs="rows" if is_loss else "both classes", averaged=True):
        several = task_of(x).num_problems > 1
        problem = "Not every label has a result" if several else "The result is NaN"
        raise ValueError(f"{problem}: {cause}.")


def describe(x: Readable) -> str:
    """The settings of `x` and, if they can be read, its totals and its headline figure."""
    if isinstance(x, Exact):
        settings = x.task.settings
    else:  # A stream's one field is a dict by name. The version that starts a name is not shown.
        settings = [part for name in x[0] for part in _shown(str(name)).split(",")[1:]]
    return f"{type(x).__name__}({', '.join([*settings, *_contents(x)])})"


def _shown(name: str) -> str:
    """The name, with a default grid of format v1 written as its `resolution` is, as in high-v1."""
    return re.sub(r"^v1,grid=(high|medium|low)", r"\g<0>-v1", name)


def _contents(x: Readable) -> list[str]:
    leaves = jax.tree.leaves(x)
    if dispatch.is_traced(leaves):
        return ["traced"]
    if not leaves or not all(isinstance(leaf, jax.Array | np.ndarray) for leaf in leaves):
        # JAX puts shardings, axes and placeholders in a pytree, and prints it in its errors.
        return [" ".join(f"leaves={leaves}".split())]
    if any(map(dispatch.spans_hosts, leaves)):
        return ["on several hosts"]
    # Unless it is stacked, the last leaf has three axes in a state, and two in anything else.
    if stack := leaves[-1].shape[: -3 if isinstance(x, State) else -2]:
        return [f"stacked={stack}"]
    try:
        return _totals_and_figure(jax.device_get(x))
    except (ValueError, RuntimeError) as error:  # The arrays were cast, sliced or donated.
        return [f"unreadable: {str(error).splitlines()[0].split('. ')[0]}"]


def _totals_and_figure(x: Readable) -> list[str]:
    x = reading.sorted_once(x)
    task, counted = task_of(x), reading.label_totals_of(x)
    invalid = task.by_slice(counted.invalid)
    # Every slice reports the faults that belong to no slice, and they must count only once.
    shared = [Cause.DECAY_FACTOR, Cause.SLICE]
    sums = {
        "positives": counted.positives.sum(dtype=float),
        "negatives": counted.negatives.sum(dtype=float),
        "invalid": invalid.sum() - invalid[1:, :, shared].sum(),
    }
    shown = [f"{name}={_number(value)}" for name, value in sums.items()]
    with silenced(CrowdingWarning):
        if isinstance(source_of(x), Losses):
            shown.append(f"log_loss={dispatch.host_first(mean_loss, source_of(pool(x))):.4f}")
        elif task.num_problems <= _MOST_READ:
            auc = reading.Query(areas.roc_area, "macro", "both classes").evaluate(pool(x))
            shown.append(f"auc={auc:.4f}")
    return shown


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e6 <= value < 1e15 else f"{value:.6g}"
