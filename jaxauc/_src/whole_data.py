"""Runs a function of a whole data set: in NumPy when the rows are concrete, and else compiled.

NumPy sorts many times as fast as XLA's CPU backend, needs no compilation for each new length, and
keeps float64 and int64 whether or not x64 is on.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxauc._src.arrays import Array, is_traced
from jaxauc._src.compiling import compiled_once

Result = TypeVar("Result")


def run(function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Calls a function that is written for both NumPy and JAX, with `compiled`'s conventions."""
    leaves = jax.tree.leaves(arguments)
    if not is_traced(leaves) and all(getattr(x, "is_fully_addressable", True) for x in leaves):
        with np.errstate(all="ignore"):
            on_host = all(isinstance(leaf, np.ndarray) for leaf in leaves)
            return function(*(arguments if on_host else jax.device_get(arguments)), **options)
    return compiled_once(function)(*jax.tree.map(_narrow, arguments), **options)


def _narrow(array: Array) -> Array:
    """Refuses host integers that `jit` would silently wrap around."""
    if isinstance(array, np.ndarray) and array.dtype.kind in "iu":
        narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
        if (narrow != array).any():
            raise ValueError(
                f"A host array of {array.dtype} has values past 32 bits, which cannot join traced "
                "arrays with x64 off. Call this outside jit, or pass ranks: "
                "`np.unique(values, return_inverse=True)[1]`."
            )
    return array


def sortable(scores: Array) -> Array:
    """The scores in a type of 32 bits or more that keeps their order and their ties."""
    return scores.astype(np.float32) if scores.dtype.itemsize < 4 else scores


def flatten(array: Array) -> Array:
    """A batch's array as `(labels, rows)`."""
    return array.reshape(-1, array.shape[-1]).T
