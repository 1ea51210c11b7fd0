"""A state, a buffer or an exact result as one line of text."""

import re

import jax
import numpy as np

from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs.causes import Cause
from jaxauc._src.inputs.explanations import CrowdingWarning, silenced
from jaxauc._src.numerics import dispatch
from jaxauc._src.readers import areas, losses, reading
from jaxauc._src.state.loss import Losses
from jaxauc._src.state.select import pool
from jaxauc._src.state.sources import Readable, sorted_once, source_of, task_of
from jaxauc._src.state.state import State

# Past this many labels times slices there is no AUC in the text, as a notebook or a debugger would
# pause for it: each label takes a few milliseconds.
_MOST_READ = 16


def describe(x: Readable) -> str:
    """The settings of `x` and, if they can be read, its totals and its headline figure."""
    if isinstance(x, Exact):
        settings = x.task.settings
    else:
        settings = [part for name in x[0] for part in _shown(str(name)).split(",")[1:]]
    return f"{type(x).__name__}({', '.join([*settings, *_contents(x)])})"


def _shown(name: str) -> str:
    """The name, with a default grid of format v1 written as its `resolution` is."""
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
    # The last leaf is a limb of a state, the weights of a buffer, or the invalid counts.
    if stack := leaves[-1].shape[: -3 if isinstance(x, State) else -2]:
        return [f"stacked={stack}"]
    try:
        return _figures(jax.device_get(x))
    except (ValueError, RuntimeError) as error:  # The arrays were cast, sliced or donated.
        return [f"unreadable: {str(error).splitlines()[0].split('. ')[0]}"]


def _figures(x: Readable) -> list[str]:
    x = sorted_once(x)
    task, counted = task_of(x), reading.label_totals_of(x)
    invalid = task.by_slice(counted.invalid)
    # Every slice reports the rows whose slice is unknown, and they must count only once.
    shared = [Cause.DECAY_FACTOR, Cause.SLICE]
    sums = {
        "positives": counted.positives.sum(dtype=float),
        "negatives": counted.negatives.sum(dtype=float),
        "invalid": invalid.sum() - invalid[1:, :, shared].sum(),
    }
    shown = [f"{name}={_number(value)}" for name, value in sums.items()]
    with silenced(CrowdingWarning):
        if isinstance(source_of(x), Losses):
            shown.append(
                f"log_loss={dispatch.host_first(losses.mean_loss, source_of(pool(x))):.4f}"
            )
        elif task.num_problems <= _MOST_READ:
            shown.append(f"auc={reading.evaluate(areas.Area().query, pool(x))[0]:.4f}")
    return shown


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e6 <= value < 1e15 else f"{value:.6g}"
