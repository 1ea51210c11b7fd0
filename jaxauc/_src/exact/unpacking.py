"""Takes the rows out of a buffer: sorted for readers, or as the arrays that they came in."""

from typing import NamedTuple

import numpy as np

from jaxauc._src.exact import sorting
from jaxauc._src.exact.buffer import BASE, Buffer, BufferSpec, Header, unpack
from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs.causes import Cause
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import Array, first_rows, may_be_true, namespace


class Rows(NamedTuple):
    """The rows of a buffer, in the shapes that `update` and `exact` take.

    Attributes:
      labels: 0 and 1, or class numbers, as int32.
      scores: Float32. An invalid row has NaN, so that what reads it gives NaN.
      weights: Float32, and 1 if none were given.
      mask: False for padding, and for a label that was masked in a row with others that were not.
      groups: The int32 id of each row, or None if the buffer is not grouped.
    """

    labels: Array
    scores: Array
    weights: Array
    mask: Array
    groups: Array | None


def why_incomplete(buffer: Buffer) -> str:
    """Why a concrete buffer does not hold its rows, or nothing."""
    spec, arrays = unpack(buffer)
    writers, high, low, _ = map(int, dispatch.to_host(arrays["header"]))
    if writers > 1:
        return (
            "buffers were added up, as by `psum`, which garbles their rows (give `update` an "
            "`axis_name=`, or use `merge`)"
        )
    if not spec.is_window and (came := high * BASE + low) > spec.capacity:
        return (
            f"{came:,} rows came to a buffer with room for {spec.capacity:,} (it needs "
            f"`capacity={came}`, or a `reset` between passes)"
        )
    return ""


def _num_lost(spec: BufferSpec, header: Header) -> Array:
    """How many rows that the buffer should hold it does not, as a float."""
    high, beyond = (
        x.astype(np.float32) for x in (header.came_high, header.came_low - spec.num_kept(header))
    )
    lost = 0 * high if spec.is_window else high * BASE + beyond
    return namespace(high).where(header.writers > 1, lost.clip(1), lost)


def _kept(buffer: Buffer) -> tuple[BufferSpec, Header, dict[str, Array]]:
    """The rows in the order that they are stored. On a device, absent rows pad them."""
    spec, arrays = unpack(buffer)
    header = Header(*arrays["header"])
    kept = spec.num_kept(header)
    return spec, header, {k: first_rows(x, kept) for k, x in arrays.items() if k != "header"}


def to_exact(buffer: Buffer) -> Exact:
    return dispatch.host_first(_to_exact, buffer)


def _to_exact(buffer: Buffer) -> Exact:
    spec, header, kept = _kept(buffer)
    scores, signed = kept["scores"].T, kept["weights"].T
    xp = namespace(scores)
    weights = xp.abs(signed)
    is_invalid = weights == np.inf
    # The host sorts rows much faster if it knows that they all weigh 1.
    given = weights if may_be_true((weights != 1) & (weights != 0)) else None
    bins = sorting.by_score(scores, signed > 0, (weights > 0) & ~is_invalid, given)
    causes = xp.arange(len(Cause), dtype=np.float32)[None]
    invalid = xp.where(causes == int(Cause.LOST), _num_lost(spec, header), np.float32(0))
    invalid = invalid.repeat(spec.task.size, 0)
    if may_be_true(is_invalid):
        counts = [(is_invalid & (scores == int(cause))).sum(1) for cause in Cause]
        invalid += xp.stack(counts, 1).astype(invalid.dtype)
    return Exact(*bins, None, invalid, spec.task)


def rows(buffer: Buffer) -> Rows:
    """The rows that a buffer holds, oldest first, as for `grouped_auc`, `compare` or a file.

    Args:
      buffer: From `init(capacity=...)` or `init(window=...)`.

    Returns:
      NumPy arrays with an entry for each row. Under jit, JAX arrays that masked rows pad to the
      capacity, with NaN scores if the buffer has lost rows.

    Raises:
      ValueError: Outside jit, the buffer has lost rows.

    Examples:
      >>> window = jaxauc.update(jaxauc.init(window=2), [0, 1, 0], [1.0, 2.0, 3.0])
      >>> print(jaxauc.rows(window).scores)
      [2. 3.]
    """
    if not isinstance(buffer, Buffer):
        raise TypeError(
            f"Expected a Buffer; got {type(buffer).__name__}. Only `init(capacity=...)` and "
            "`init(window=...)` keep rows."
        )
    if not dispatch.is_traced(buffer) and (cause := why_incomplete(buffer)):
        raise ValueError(f"The rows cannot be given back: {cause}.")
    return dispatch.host_first(_rows, buffer)


def _rows(buffer: Buffer) -> Rows:
    spec, header, kept = _kept(buffer)
    xp = namespace(kept["scores"])
    oldest = xp.where(spec.num_kept(header) == spec.capacity, header.head, 0)
    kept = {field: xp.roll(values, -oldest, 0) for field, values in kept.items()}
    weights, positive = xp.abs(kept["weights"]), ~xp.signbit(kept["weights"])
    spoiled = (weights == np.inf) | (_num_lost(spec, header) > 0)
    scores, mask = xp.where(spoiled, np.nan, kept["scores"]), weights > 0
    labels = (positive & mask.any(1, keepdims=True)).astype(np.int32)
    columns = [labels, scores, xp.where(weights == np.inf, 1, weights), mask]
    if spec.task.kind == "binary":
        columns = [column[:, 0] for column in columns]
    elif spec.task.kind == "classes":
        columns[0] = labels.argmax(1).astype(np.int32)
    return Rows._make([*columns, kept.get("groups")])
