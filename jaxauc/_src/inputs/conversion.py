"""Turns whatever a user passes into arrays of real numbers."""

import datetime
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxauc._src.numerics.backends import Array, ArrayLike, namespace

STREAM_ID_ADVICE = (
    "number the ids in a way that every batch shares, as with one dict for the whole stream: "
    "`[seen.setdefault(x, len(seen)) for x in ids]`"
)
_TIMES = datetime.date, datetime.timedelta
_SCALARS = numbers.Number, *_TIMES


def as_array(name: str, value: ArrayLike) -> Array:
    """The argument as an array of real numbers. It stays on its device, or on the host."""
    array = gather(name, value)
    if array.dtype.kind in "mM" or (array.dtype == object and isinstance(array.item(0), _TIMES)):
        raise ValueError(
            f"{name} holds times, whose unit could differ between batches. Pass numbers, "
            f"as in `{name} / np.timedelta64(1, 's')`. From dates, first subtract a fixed one."
        )
    kinds = jnp.integer, jnp.floating  # JAX's test also knows bfloat16 and int4.
    if array.dtype.kind not in "biuf" and not any(jnp.issubdtype(array.dtype, x) for x in kinds):
        raise ValueError(
            f"{name} must hold real numbers or booleans; got dtype {array.dtype}. For labels that "
            "are text, compare them, as in `labels == 'spam'`. For ordered categories, pass their "
            "codes, as in `scores.cat.codes`."
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def gather(name: str, value: ArrayLike) -> Array:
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
    try:
        array = namespace(*samples).asarray(value)
    except (TypeError, RuntimeError) as error:
        raise ValueError(_unreadable(name, value)) from error
    if array.dtype != object:
        return array
    if not array.ndim and array.item() is value and not isinstance(value, _SCALARS):
        raise ValueError(_unreadable(name, value))
    # A data frame of mixed or nullable columns gives objects, and a database gives `Decimal`s.
    values = [np.nan if _is_missing(x) else x for x in array.flat]
    are_numbers = all(isinstance(x, numbers.Number | np.bool) for x in values)
    array = np.array(values, None if are_numbers else object).reshape(array.shape)
    return array.astype(float) if are_numbers and array.dtype == object else array


def _unreadable(name: str, value: object) -> str:
    return (
        f"NumPy cannot read {name}, a {type(value).__name__}, as an array of numbers. Pass a dense "
        "array on the host, as from a sparse matrix's `.toarray()` or a tensor's "
        "`.detach().float().cpu().numpy()`."
    )


def _is_missing(x: Any) -> bool:
    """Whether this is None, or a marker such as pandas's NA, which any comparison gives back."""
    return x is None or (not isinstance(x, bool | np.bool) and (x != x) is x)


def for_device(array: Array) -> Array:
    """Rounds a wide host array to float32. `jit` would wrap an int64 around."""
    if isinstance(array, np.ndarray) and array.dtype.itemsize > 4:
        with np.errstate(over="ignore"):
            return array.astype(np.float32)
    return array


def as_ids(name: str, value: ArrayLike) -> Array:
    """`as_array`, for the integer ids of a whole data set."""
    ids = gather(name, value)
    if ids.size and ids.dtype.kind not in "biu":
        raise ValueError(
            f"{name} must be integer ids; got dtype {ids.dtype}. Pass "
            f"`np.unique({name}, return_inverse=True)[1]`, and check the order of the arguments."
        )
    return as_array(name, ids)


def as_stream_ids(name: str, value: ArrayLike) -> Array:
    """`as_array`, for the ids of one batch, which `jit` would wrap around past 32 bits."""
    ids = gather(name, value)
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
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None,
    mask: ArrayLike | None,
    slices: ArrayLike | None = None,
) -> Inputs:
    """Converts each array that was given."""
    optional = {"weights": weights, "mask": mask, "slices": slices}
    given = {name: as_array(name, x) for name, x in optional.items() if x is not None}
    return Inputs(as_array("labels", labels), as_array("scores", scores), **given)
