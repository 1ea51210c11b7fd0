"""Turns whatever a user passes into arrays of real numbers."""

import datetime
import numbers
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxauc._src.numerics.backends import Array, ArrayLike, namespace

STREAM_ID_ADVICE = (
    "number the ids in a way that every batch shares, as with one dict for the whole stream: "
    "`[seen.setdefault(x, len(seen)) for x in ids]`"
)
_TIMES = datetime.date, datetime.timedelta


def as_array(name: str, value: ArrayLike) -> Array:
    """The argument as an array of real numbers. It stays on its device, or on the host."""
    array = _gather(name, value)
    if array.dtype.kind in "mM" or (array.dtype == object and isinstance(array.item(0), _TIMES)):
        raise ValueError(
            f"{name} holds times, whose unit could differ between batches. Pass numbers, "
            f"as in `{name} / np.timedelta64(1, 's')`. From dates, first subtract a fixed one."
        )
    real = array.dtype.kind in "biuf" or any(
        jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer)
    )
    if not real:
        raise ValueError(
            f"{name} must hold real numbers or booleans; got dtype {array.dtype}. Convert text "
            "with `labels == 'spam'` or `np.unique(ids, return_inverse=True)[1]`, and fill missing "
            "values, as in `mask.fillna(False)` or `frame.to_numpy(float, na_value=np.nan)`."
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _gather(name: str, value: ArrayLike) -> Array:
    """One array from a container, or from nested lists of numbers and arrays."""
    if isinstance(value, jax.Array):
        return value
    pieces = jax.tree.leaves(value) if isinstance(value, list | tuple) else [value]
    # One piece of each type is enough to look at, and a list may hold millions.
    samples = dict(zip(map(type, pieces), pieces, strict=True)).values()
    if any(isinstance(piece, np.ma.MaskedArray) for piece in samples):
        raise ValueError(
            f"{name} is or holds a NumPy masked array, whose mask would be lost. With "
            f"`x = np.ma.asarray({name})`, pass `x.data` and `mask=~np.ma.getmaskarray(x)`."
        )
    array = namespace(*samples).asarray(value)
    if array.dtype != object:
        return array
    # A data frame of mixed or nullable columns gives objects, and a database gives `Decimal`s.
    array = np.array(array.tolist())
    are_numbers = array.dtype == object and all(isinstance(x, numbers.Number) for x in array.flat)
    return array.astype(float) if are_numbers else array


def for_device(name: str, value: ArrayLike) -> Array:
    """`as_array`, with wide host types rounded to float32. `jit` would wrap an int64 around."""
    array = as_array(name, value)
    if isinstance(array, np.ndarray) and array.dtype.itemsize > 4:
        with np.errstate(over="ignore"):
            return array.astype(np.float32)
    return array


def as_ids(name: str, value: ArrayLike) -> Array:
    """`as_array`, for the integer ids of a whole data set."""
    ids = _gather(name, value)
    if ids.size and ids.dtype.kind not in "biu":
        raise ValueError(
            f"{name} must be integer ids; got dtype {ids.dtype}. Pass "
            f"`np.unique({name}, return_inverse=True)[1]`, and check the order of the arguments."
        )
    return as_array(name, ids)


def as_stream_ids(name: str, value: ArrayLike) -> Array:
    """`as_array`, for the ids of one batch, which `jit` would wrap around past 32 bits."""
    ids = _gather(name, value)
    are_integers = not ids.size or ids.dtype.kind in "biu"
    if not are_integers or (isinstance(ids, np.ndarray) and (ids.astype(np.int32) != ids).any()):
        raise ValueError(
            f"{name} must be integer ids that an int32 can hold; got dtype {ids.dtype}"
            f"{', with values past 32 bits' * are_integers}. To mend that, {STREAM_ID_ADVICE}."
        )
    return ids.astype(np.int32) if isinstance(ids, np.ndarray) else ids


class Inputs(NamedTuple):
    """The arrays of one call, before the input rules."""

    labels: Array
    scores: Array
    weights: Array | None = None
    mask: Array | None = None
    slices: Array | None = None
    groups: Array | None = None


def inputs_of(
    convert: Callable[[str, ArrayLike], Array],
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None,
    mask: ArrayLike | None,
    slices: ArrayLike | None = None,
) -> Inputs:
    """Converts each array that was given, with `as_array` or `for_device`."""
    return Inputs(
        convert("labels", labels),
        convert("scores", scores),
        None if weights is None else convert("weights", weights),
        None if mask is None else convert("mask", mask),
        None if slices is None else convert("slices", slices),
    )
