"""What was counted, and whether it gives a result."""

from typing import Any, NamedTuple

import jax

from jaxauc._src.exact.exact import Exact
from jaxauc._src.numerics import dispatch
from jaxauc._src.readers import reading
from jaxauc._src.state.loss import Losses
from jaxauc._src.state.sources import Readable, source_of, takes_readable, task_of
from jaxauc._src.state.spec import Sums
from jaxauc._src.state.state import State, unpack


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
        raise ValueError(
            f"{'Not every label has a result' if several else 'The result is NaN'}: {cause}."
        )
