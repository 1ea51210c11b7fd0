"""Takes one label or slice out of a state, or pools its slices."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact.buffer import Buffer
from jaxauc._src.inputs.options import Task
from jaxauc._src.inputs.rules import Cause
from jaxauc._src.numerics import dispatch, limbs
from jaxauc._src.numerics.backends import Array, ArrayLike, namespace
from jaxauc._src.numerics.indexing import replaced
from jaxauc._src.readers.reading import Readable, takes_readable, task_of
from jaxauc._src.state import formats
from jaxauc._src.state import store as stores
from jaxauc._src.state.state import State, unpack


@takes_readable
def select[X: Readable](
    x: X, *, label: ArrayLike | None = None, slice: ArrayLike | None = None
) -> X:
    """Takes out some labels, some slices or both, for any reader.

    Args:
      x: A state of any kind, a buffer or the result of `exact`.
      label: The number of a label or class, from 0. A list of numbers keeps the label axis, with
        those entries in that order, and so does a list with a boolean for each label.
      slice: The same for slices. A traced number out of range selects no rows.

    Returns:
      What those rows alone would have given, on the same grid. A single number drops its axis.

    Examples:
      >>> state = jaxauc.init(num_slices=2)
      >>> state = jaxauc.update(state, [0, 1, 0, 1], [0.1, 0.3, 0.8, 0.6], slices=[0, 0, 1, 1])
      >>> print(jaxauc.compute(state), jaxauc.compute(jaxauc.select(state, slice=0)))
      [1. 0.] 1.0
    """
    task = task_of(x)
    if label is None and slice is None:
        raise ValueError("select needs `label=`, `slice=` or both.")
    label = _checked_index("label", label, None if task.kind == "binary" else task.size)
    slice = _checked_index("slice", slice, task.num_slices)
    pick: Any = {State: _of_state, Buffer: _of_buffer}.get(type(x), _of_exact)
    if dispatch.is_on_host((x, label, slice)):
        return pick(x, label, slice)
    return dispatch.compiled_once(pick)(x, *dispatch.to_device((label, slice)))


@takes_readable
def pool[X: Readable](x: X) -> X:
    """Joins all the slices of a state into one, for any reader.

    Args:
      x: A state of any kind. Anything with no slices is given back as it is.

    Returns:
      What the same rows would have given on the same grid, with no slices.

    Examples:
      >>> state = jaxauc.init(num_slices=2)
      >>> state = jaxauc.update(state, [0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8], slices=[0, 0, 1, 1])
      >>> print(jaxauc.compute(state), jaxauc.compute(jaxauc.pool(state)))
      [1. 1.] 0.75
    """
    if task_of(x).num_slices is None:
        return dispatch.snapshot(x)
    return (_pooled if dispatch.is_on_host(x) else dispatch.compiled_once(_pooled))(x)


def _checked_index(name: str, value: ArrayLike | None, size: int | None) -> Array | None:
    """The checked number of a label or slice, or None if none was given."""
    if value is None:
        return None
    if size is None:
        raise ValueError(f"select({name}=...) needs something that was made with `num_{name}s=`.")
    number = namespace(*jax.tree.leaves(value)).asarray(value)
    if not (is_traced := dispatch.is_traced(number)):
        number = dispatch.to_host(number)
        if number.dtype == bool and number.shape == (size,):
            number = np.flatnonzero(number)
    is_whole = number.ndim <= 1 and number.size and number.dtype.kind in "iu"
    if not is_whole or not (is_traced or ((number >= 0) & (number < size)).all()):
        raise ValueError(
            f"{name} must be an integer from 0 to {size - 1}, a list of at least one, or outside "
            f"jit {size} booleans that are not all False; got {value!r}."
        )
    return number if is_traced else number.astype(np.int32)


def _narrowed(task: Task, label: Array | None, slice_: Array | None) -> Task:
    """The task of a selection. Selected classes become labels, each against the rest."""
    if label is not None:
        task = task._replace(kind="labels" if label.ndim else "binary", size=label.size)
    if slice_ is not None:
        task = task._replace(num_slices=slice_.size if slice_.ndim else None)
    return task


def _take(values: Array, number: Array | None, axis: int) -> Any:
    """Keeps the numbered entries of an axis, or with no number all of them."""
    if number is None:
        return values
    index = (slice(None),) * axis + (number.reshape(-1),)
    if isinstance(values, np.ndarray):
        return values[index]
    return values.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def _of_exact(x: Any, label: Array | None, slice_: None = None) -> Any:
    picked = jax.tree.map(lambda values: _take(values, label, 0), x)
    return dataclasses.replace(picked, task=_narrowed(x.task, label, None))


def _of_buffer(x: Buffer, label: Array, slice_: None) -> Buffer:
    spec, arrays = buffers.unpack(x)
    columns = {field: _take(arrays[field], label, 1) for field in ("scores", "weights")}
    name = dataclasses.replace(spec, task=_narrowed(spec.task, label, None)).name
    return Buffer({name: dispatch.snapshot(arrays | columns)})


def _of_state(state: State, label: Array | None, slice_: Array | None) -> State:
    sums = unpack(state)
    layout = sums.spec.layout

    def pick(limb: jax.Array) -> Array:
        labels = _take(sums.task.by_slice(limb), label, 1)
        picked = _take(labels, slice_, 0)
        # Calls of `decay` with a bad factor are counted only in the first label, and rows with a
        # bad slice id only in the first slice. So those counts move to whichever now comes first.
        bad_factor = layout.cause_slot(Cause.DECAY_FACTOR)
        picked = replaced(picked, (..., 0, bad_factor), 0)
        picked = replaced(picked, (0, 0, 0, bad_factor), limb[0, 0, bad_factor])
        if slice_ is not None:
            bad_ids = ..., layout.cause_slot(Cause.SLICE)
            picked = replaced(replaced(picked, bad_ids, 0), (0, *bad_ids), labels[0][bad_ids])
        picked = picked.reshape(-1, *limb.shape[1:])
        return picked if slice_ is None or slice_.ndim else layout.without_slices(picked)

    spec = dataclasses.replace(sums.spec, task=_narrowed(sums.task, label, slice_))
    return State({formats.name_of(spec): jax.tree.map(pick, sums.store)})


def _pooled(state: Any) -> Any:
    return pools_of(state)(None)


def pools_of(state: State) -> Callable[[Array | None], State]:
    """A function from the number of a slice, or None, to the pool of all the other slices."""
    sums = unpack(state)
    spec = dataclasses.replace(sums.spec, task=sums.task._replace(num_slices=None))
    by_slice = jax.tree.map(sums.task.by_slice, sums.store)
    total = limbs.total(by_slice, 0)

    def without(number: Array | None) -> State:
        rest = total
        if number is not None:
            rest = limbs.add(total, tuple(-_take(limb, number, 0)[0] for limb in by_slice))
            # Rounding must not leave a slot with less than nothing.
            has_mass = rest[0] > 0
            rest = jax.tree.map(lambda limb: namespace(limb).where(has_mass, limb, 0), rest)
        store = jax.tree.map(sums.spec.layout.without_slices, stores.arrange(rest))
        return State({formats.name_of(spec): store})

    return without
