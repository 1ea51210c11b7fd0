"""One label or slice, or all slices as one, as something that every reader takes."""

import dataclasses
from typing import Any, TypeVar

import jax
import numpy as np

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact.buffer import Buffer
from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics import dispatch, limbs
from jaxauc._src.numerics.backends import Array, ArrayLike
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state import formats
from jaxauc._src.state import store as stores
from jaxauc._src.state.sources import Readable, is_host_result, takes_readable, task_of
from jaxauc._src.state.state import State, unpack

X = TypeVar("X", bound=Readable)


@takes_readable
def select(x: X, *, label: ArrayLike | None = None, slice: ArrayLike | None = None) -> X:
    """One label, one slice, or one label of one slice.

    Args:
      x: A state of any kind, a buffer or the result of `exact`.
      label: The number of a label or class, from 0.
      slice: The number of a slice, from 0. A traced number out of range selects no rows.

    Returns:
      What those rows alone would have given, on the same grid, and without that axis.

    Examples:
      >>> state = jaxauc.init(num_slices=2)
      >>> state = jaxauc.update(state, [0, 1, 0, 1], [0.1, 0.3, 0.8, 0.6], slices=[0, 0, 1, 1])
      >>> print(jaxauc.compute(state), jaxauc.compute(jaxauc.select(state, slice=0)))
      [1. 0.] 1.0
    """
    task = task_of(x)
    if label is None and slice is None:
        raise ValueError("select needs `label=`, `slice=` or both.")
    label = _number("label", label, None if task.kind == "binary" else task.size)
    slice = _number("slice", slice, task.num_slices)
    if is_host_result(x) and not dispatch.is_traced(label):
        return _of_exact(x, label)
    pick: Any = {State: _of_state, Buffer: _of_buffer, Exact: _of_exact}[type(x)]
    return dispatch.compiled_once(pick)(x, *dispatch.to_device((label, slice)))


@takes_readable
def pool(x: X) -> X:
    """All slices as one.

    Args:
      x: A state of any kind. Anything with no slices is given back as it is.

    Returns:
      What the same rows would have given on the same grid, with no slices.
    """
    if task_of(x).num_slices is None:
        return x
    return (_pooled if dispatch.is_on_host(x) else dispatch.compiled_once(_pooled))(x)


def _number(name: str, value: ArrayLike | None, size: int | None) -> Array | None:
    if value is None:
        return None
    if size is None:
        raise ValueError(f"select({name}=...) needs something that was made with `num_{name}s=`.")
    number = value if isinstance(value, jax.Array) else np.asarray(value)
    is_whole = number.ndim == 0 and number.dtype.kind in "iu"
    if not is_whole or not (dispatch.is_traced(number) or 0 <= dispatch.to_host(number) < size):
        raise ValueError(f"{name} must be an integer from 0 to {size - 1}; got {value!r}.")
    return number if dispatch.is_traced(number) else np.asarray(dispatch.to_host(number), np.int32)


def _take(values: Array, number: Array | None, axis: int) -> Any:
    """Keeps one entry of an axis, or with no number all of them."""
    if number is None:
        return values
    index = (slice(None),) * axis + (number[None],)
    if isinstance(values, np.ndarray):
        return values[index]
    return values.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def _of_exact(x: Any, label: Array | None, slice_: None = None) -> Any:
    picked = jax.tree.map(lambda values: _take(values, label, 0), x)
    return dataclasses.replace(picked, task=Task())


def _of_buffer(x: Buffer, label: Array, slice_: None) -> Buffer:
    spec, arrays = buffers.unpack(x)
    columns = {field: _take(arrays[field], label, 1) for field in ("scores", "weights")}
    return Buffer({dataclasses.replace(spec, task=Task()).name: arrays | columns})


def _of_state(state: State, label: Array | None, slice_: Array | None) -> State:
    sums = unpack(state)
    layout, task = sums.spec.layout, sums.task

    def pick(limb: jax.Array) -> jax.Array:
        labels = _take(sums.task.by_slice(limb), label, 1)
        picked = jax.lax.collapse(_take(labels, slice_, 0), 0, 2)
        picked = layout.with_faults_of(picked, labels[0], limb)
        return picked if slice_ is None else layout.without_slices(picked)

    if label is not None:
        task = task._replace(kind="binary", size=1)
    if slice_ is not None:
        task = task._replace(num_slices=None)
    return _renamed(state, task, jax.tree.map(pick, sums.store))


def _pooled(state: Any) -> Any:
    sums = unpack(state)
    by_slice = jax.tree.map(sums.task.by_slice, sums.store)
    store = stores.arrange(limbs.total(by_slice, 0))
    store = jax.tree.map(sums.spec.layout.without_slices, store)
    return _renamed(state, sums.task._replace(num_slices=None), store)


def _renamed(state: State, task: Task, store: Limbs) -> State:
    spec: Any = unpack(state).spec
    return State({formats.name_of(dataclasses.replace(spec, task=task)): store})
