"""Adds a batch to a state or a buffer. For a state, `_add_chunk` picks the way."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact.buffer import Buffer, BufferSpec
from jaxauc._src.grids.division import DividedGrid
from jaxauc._src.inputs import chunks, shapes
from jaxauc._src.inputs.batch import validate
from jaxauc._src.inputs.conversion import Inputs, as_stream_ids, for_device, inputs_of
from jaxauc._src.inputs.explanations import CrowdingWarning, warn
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics import collectives
from jaxauc._src.numerics.backends import ArrayLike, is_static
from jaxauc._src.numerics.dispatch import (
    compiled_once,
    is_on_host,
    is_staging,
    is_traced,
    snapshot,
    to_host,
)
from jaxauc._src.numerics.floats import as_float32
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state import loss
from jaxauc._src.state import state as states
from jaxauc._src.state import store as stores
from jaxauc._src.state.auc import AucSpec
from jaxauc._src.state.spec import Spec
from jaxauc._src.state.state import State, repack, unpack

# Visiting the slot of one entry takes about as long as passing over this many slots.
_SLOTS_PER_VISIT = 10
# An accelerator passes over this many slots in the time that it takes to start a few kernels.
_FREE_SLOTS = 2**21


def update[Stream: (State, Buffer)](
    state: Stream,
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    slices: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    axis_name: Hashable | None = None,
    donate: bool = False,
) -> Stream:
    """Adds a batch of rows, and returns the new state.

    Values never raise, since they may be traced. An invalid row, such as one with a NaN score, is
    counted, and makes readers give NaN for its label. NumPy batches of any lengths share four
    compilations, but each new shape of a JAX array compiles once.

    Args:
      state: A state or a buffer, from `init` or an earlier `update`.
      labels: Booleans, or 0 and 1 in any type. With `num_classes`, class numbers. With
        `soft_labels`, any numbers in [0, 1].
      scores: Real numbers, higher for more positive. They are read as float32.
      weights: Finite and non-negative. A scalar, or an array that matches the leading axes of the
        scores: `(B,)` gives one weight to each row of `(B, T)`, or to each image of `(B, H, W)`.
      mask: False for rows to ignore, whatever they hold. It follows the shape rule of `weights`.
      slices: With `num_slices`, each row's slice, from 0, or one for the whole batch. An id out of
        range makes every slice NaN, as its row may belong to any.
      groups: For a grouped buffer, an int32 id for each row.
      axis_name: Inside `shard_map` or `pmap`, the axes over which the batch is split. Every device
        then adds the whole batch to its copy of the state.
      donate: Reuse the memory of `state`, which can then no longer be used. Otherwise each call
        copies it, which takes most of the time with many labels or a large buffer. Under jit this
        has no effect: there, donate the state with `jax.jit(..., donate_argnums=...)`.

    Returns:
      A new state or buffer, with the settings and sharding of `state`.

    Examples:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> print(jaxauc.compute(state))
      0.75
    """
    # The state is checked first, so that arguments in the wrong order are named as such.
    spec = buffers.unpack(state)[0] if isinstance(state, Buffer) else unpack(state).spec
    inputs = inputs_of(labels, scores, weights, mask, slices)
    # This refuses a wrong shape or too many rows before anything is copied.
    aligned = shapes.align(spec.task, inputs)
    if groups is not None:
        inputs = inputs._replace(groups=as_stream_ids("groups", groups))
        aligned = shapes.align(spec.task, inputs)
    add: Callable[..., Any]
    if isinstance(spec, BufferSpec):
        add, sharding, least = buffers.append_batch, buffers.sharding_of, 0
    elif groups is None:
        add, sharding, least = _add_batch, states.sharding_of, _least_chunk(spec, inputs)
    else:
        raise ValueError("groups needs a buffer from `init(capacity=..., grouped=True)`.")

    is_eager = axis_name is None and not is_traced((state, inputs))
    if is_eager and aligned.scores.dtype == np.float64 and _ranks_every_score(spec):
        _warn_if_saturated(spec.task, to_host(aligned))
    # Host arrays come in any lengths, and each new length would compile. Chunks have only a few.
    if is_eager and is_on_host(inputs) and not is_staging():
        state = state if donate else _copy(snapshot(state))
        for chunk in chunks.on_host(aligned, max(chunks.HOST_CHUNK, least)):
            state = compiled_once(add, sharding, donate=True)(state, chunk)
        return state
    add = compiled_once(add, sharding, donate=bool(donate) and is_eager)
    return add(state, jax.tree.map(for_device, inputs), axis_name=axis_name)


@jax.jit
def _copy[Stream: (State, Buffer)](state: Stream) -> Stream:
    return jax.tree.map(jnp.copy, state)


def _ranks_every_score(spec: Spec | BufferSpec) -> bool:
    """Whether the user expects close scores to keep their order, unlike on a fixed grid."""
    return isinstance(spec, BufferSpec) or (
        isinstance(spec, AucSpec) and isinstance(spec.grid, DividedGrid)
    )


def _warn_if_saturated(task: Task, aligned: Inputs) -> None:
    """Warns if float32 will tie positives with negatives at 0 or 1, where probabilities crowd."""
    rounded = for_device(aligned.scores)
    for end in 0, 1:
        is_at_end = rounded == end
        if not (aligned.scores[is_at_end] != end).any():
            continue
        batch = validate(task, aligned._replace(slices=None))
        rows, tied = tuple(range(rounded.ndim - 1)), is_at_end & batch.valid()
        has_both = (tied & batch.positive).any(rows) & (tied & ~batch.positive).any(rows)
        low = aligned.scores.min(rows, where=tied, initial=np.inf)
        if (has_both & (low < aligned.scores.max(rows, where=tied, initial=-np.inf))).any():
            warn(
                f"Different float64 scores of both classes round to {end} as float32, so they are "
                "counted as a tie. Pass logits in place of probabilities, or use `exact`, which "
                "keeps float64.",
                CrowdingWarning,
            )
            return


def _add_batch(state: State, inputs: Inputs, *, axis_name: Hashable | None = None) -> State:
    """The state with a batch of traced arrays added, from every device along `axis_name`."""
    sums = unpack(state)
    spec, aligned = sums.spec, shapes.align(sums.task, inputs)
    shapes.check_rows(shapes.count_rows(aligned.scores) * collectives.axis_size(axis_name))
    add = functools.partial(_add_chunk, spec, axis_name=axis_name)
    size = max(chunks.LOOP_CHUNK, _least_chunk(spec, aligned))

    is_long = is_static(aligned.scores.size) and aligned.scores.size > 2 * size
    if is_long and aligned.scores.size > sums.task.size and not collectives.is_on_a_mesh(aligned):
        in_chunks = functools.partial(chunks.fold, add, size=size)
        add = functools.partial(lax.platform_dependent, cpu=in_chunks, default=add)
    return repack(state, add(sums.store, aligned))


def _least_chunk(spec: Spec, batch: Inputs) -> int:
    """The fewest scores that are worth adding at a time, if each time passes over the state."""
    return spec.layout.size if spec.task.soft or batch.weights is not None else 0


def _add_chunk(spec: Spec, store: Limbs, aligned: Inputs, *, axis_name: Hashable | None) -> Limbs:
    """Adds a batch in the quickest of these ways, which all give the same sums.

    - `add_losses`, for log loss.
    - `add_in_place`, for rows with no weights on a CPU.
    - `add_sparse`, for a batch that is far smaller than the state.
    - `add_in_float64`, for weights on one CPU device.
    - `add_dense`, for any other batch.

    Only the last two take time in proportion to the state.
    """
    batch = validate(spec.task, aligned._replace(scores=as_float32(aligned.scores)))
    batch = (batch.within_unit_interval() if spec.needs_unit_interval else batch).with_hard_labels()
    if isinstance(spec, loss.LossSpec):
        return loss.add_losses(spec, store, batch, axis_name)

    assert isinstance(spec, AucSpec)
    addend, slots = spec.addend(batch), spec.layout.size
    devices = collectives.axis_size(axis_name)
    num_entries, num_rows = devices * addend.entries.size, devices * shapes.count_rows(batch.scores)
    if not is_static(num_entries):
        return stores.add_dense(store, addend, axis_name)
    # Devices exchange whichever is smaller: their entries, or their histograms.
    if 2 * num_entries < slots:
        addend, axis_name = addend.gathered(axis_name), None
    dense = functools.partial(stores.add_dense, store, addend, axis_name)
    if axis_name is not None:
        return dense()

    sparse = functools.partial(stores.add_sparse, store, addend)
    visits = _SLOTS_PER_VISIT * num_entries if num_entries < stores.MOST_VISITS else slots
    portable = sparse if visits + _FREE_SLOTS < slots else dense
    # Inside `shard_map` both limbs must depend on the batch, so that they vary over the same axes.
    if addend.entries.are_counts and num_rows <= stores.ROOM and not collectives.manual_axes():
        on_cpu = functools.partial(stores.add_in_place, store, addend, num_rows)
    elif visits < slots:
        on_cpu = sparse
    elif addend.entries.are_counts or collectives.is_on_a_mesh(batch.scores):
        on_cpu = dense
    else:
        on_cpu = functools.partial(stores.add_in_float64, store, addend)
    return lax.platform_dependent(cpu=on_cpu, default=portable)
