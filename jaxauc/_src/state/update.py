"""Adds a batch to a state or a buffer, in chunks where that is quicker.

NumPy batches are cut on the host, so that every length shares a few compilations. A long traced
batch on a CPU is cut in a compiled loop, so that its scratch arrays stay in the cache.
"""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact.buffer import Buffer, BufferSpec
from jaxauc._src.grids.division import DividedGrid
from jaxauc._src.inputs import rules
from jaxauc._src.inputs.conversion import Inputs, as_stream_ids, for_device, inputs_of
from jaxauc._src.inputs.explanations import CrowdingWarning, warn
from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics import collectives, dispatch
from jaxauc._src.numerics.backends import ArrayLike, as_float32, is_static
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state import state as states
from jaxauc._src.state.kinds import AucSpec, Spec
from jaxauc._src.state.state import State, repack, unpack

# Adding this many scores takes several times as long as a call from Python does.
HOST_CHUNK = 2**16
# The scratch arrays for this many scores take about 6 MB, and so stay in a CPU's last-level cache.
LOOP_CHUNK = 2**18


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
    spec = states.checked_spec(state)
    inputs = inputs_of(labels, scores, weights, mask, slices)
    rules.check_rows(inputs.scores.size // spec.task.size)  # Too large a batch is never copied.
    if groups is not None:
        inputs = inputs._replace(groups=as_stream_ids("groups", groups))
    add: Callable[..., Any]
    if isinstance(spec, BufferSpec):
        add, sharding, least = buffers.append_batch, buffers.sharding_of, 0
    elif groups is None:
        add, sharding, least = _add_batch, states.sharding_of, _least_chunk(spec, inputs)
    else:
        raise ValueError("groups needs a buffer from `init(capacity=..., grouped=True)`.")

    is_eager = axis_name is None and not dispatch.is_traced((state, inputs))
    if is_eager and inputs.scores.dtype == np.float64 and _orders_close_scores(spec):
        _warn_if_saturated(spec.task, rules.align(spec.task, dispatch.to_host(inputs)))
    # Host arrays come in any lengths, and each new length would compile. Chunks have only a few.
    # Inside `jit`, even with constant arguments, each chunk would add to the program.
    if is_eager and dispatch.is_on_host(inputs) and not dispatch.is_staging():
        aligned = rules.align(spec.task, inputs)
        state = state if donate else _copy(dispatch.snapshot(state))
        for chunk in _host_chunks(aligned, max(HOST_CHUNK, least)):
            state = dispatch.compiled_once(add, sharding, donate=True)(state, chunk)
        return state
    add = dispatch.compiled_once(add, sharding, donate=bool(donate) and is_eager)
    return add(state, jax.tree.map(for_device, inputs), axis_name=axis_name)


@jax.jit
def _copy[Stream: (State, Buffer)](state: Stream) -> Stream:
    return jax.tree.map(jnp.copy, state)


def _orders_close_scores(spec: Spec | BufferSpec) -> bool:
    """Whether it is a buffer or the default grid, where close scores should keep their order."""
    if isinstance(spec, AucSpec):
        return isinstance(spec.grid, DividedGrid)
    return isinstance(spec, BufferSpec)


def _warn_if_saturated(task: Task, aligned: Inputs) -> None:
    """Warns if float32 will tie positives with negatives at 0 or 1, where probabilities crowd."""
    rounded = for_device(aligned.scores)
    for end in 0, 1:
        is_at_end = rounded == end
        if not (aligned.scores[is_at_end] != end).any():
            continue
        batch = rules.validate(task, aligned._replace(slices=None))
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
    spec, aligned = sums.spec, rules.align(sums.task, inputs)
    rules.check_rows(rules.count_rows(aligned.scores) * collectives.axis_size(axis_name))

    def add(store: Limbs, chunk: Inputs) -> Limbs:
        batch = rules.validate(spec.task, chunk._replace(scores=as_float32(chunk.scores)))
        batch = batch.within_unit_interval() if spec.needs_unit_interval else batch
        return spec.add(store, batch.with_hard_labels(), axis_name)

    size = max(LOOP_CHUNK, _least_chunk(spec, aligned))
    # A loop has its own cost, which pays only for several chunks. It cannot cut a single row.
    is_long = is_static(aligned.scores.size) and aligned.scores.size > 4 * size
    if is_long and aligned.scores.size > sums.task.size and not collectives.is_on_a_mesh(aligned):
        looped = functools.partial(_in_a_loop, add, size=size)
        return repack(state, lax.platform_dependent(sums.store, aligned, cpu=looped, default=add))
    return repack(state, add(sums.store, aligned))


def _least_chunk(spec: Spec, batch: Inputs) -> int:
    """The smallest chunk that pays. With weights, each chunk costs a pass over the whole state."""
    return spec.layout.size if spec.task.soft or batch.weights is not None else 0


def _host_chunks(batch: Inputs, size: int) -> Iterator[Inputs]:
    """Chunks of NumPy arrays, with at most about `size` scores.

    They have one of four lengths, so that batches of any lengths share four compilations. Short
    lengths lie further apart, as padding costs little there. The mask hides that padding.
    """
    (*leading, width), num_rows = batch.scores.shape, rules.count_rows(batch.scores)
    lengths = [max(size // divisor // width, 1) for divisor in (1024, 64, 8, 1)]
    length = next((x for x in lengths if x >= num_rows), lengths[-1])

    def flat(x: np.ndarray) -> np.ndarray:
        if x.shape[:-1] != tuple(leading):
            x = np.broadcast_to(x, (*leading, x.shape[-1]))
        return x.reshape(num_rows, x.shape[-1])

    def chunk(x: np.ndarray, start: int) -> np.ndarray:
        rows = np.asarray(for_device(x[start : start + length]))
        if len(rows) == length:
            return rows
        return np.concatenate([rows, np.zeros((length - len(rows), x.shape[1]), rows.dtype)])

    mask = np.ones((*leading, 1), bool) if batch.mask is None else batch.mask
    arrays = [x if x is None else flat(np.asarray(x)) for x in batch._replace(mask=mask)]
    for start in range(0, max(num_rows, 1), length):
        yield Inputs._make(x if x is None else chunk(x, start) for x in arrays)


def _in_a_loop(
    step: Callable[[Limbs, Inputs], Limbs], store: Limbs, batch: Inputs, size: int
) -> Limbs:
    """Calls `step`, in a compiled loop, on chunks of about `size` scores of traced arrays."""
    batch = _with_fewest_axes(batch)
    shape = batch.scores.shape
    axis = int(np.argmax(shape[:-1]))
    # `jit(in_shardings=...)` can shard an axis without the trace seeing it, and a slice of that
    # axis would gather it. So a chunk takes a piece from each block that a device could hold.
    blocks = math.gcd(shape[axis], jax.device_count())
    per_block = shape[axis] // blocks
    length = max(size * per_block // batch.scores.size, 1)

    def visit(turn: jax.Array, store: Limbs) -> Limbs:
        # The last chunk ends with the arrays, so it overlaps the one before.
        start = jnp.minimum(turn * length, per_block - length)

        def cut(x: jax.Array) -> jax.Array:
            if x.shape[axis] == 1:
                return x
            x = x.reshape(*x.shape[:axis], blocks, per_block, *x.shape[axis + 1 :])
            x = lax.dynamic_slice_in_dim(x, start, length, axis + 1, allow_negative_indices=False)
            return lax.collapse(x, axis, axis + 2)

        chunk = jax.tree.map(cut, batch)
        if per_block % length:
            along = [-1 if i == axis else 1 for i in range(len(shape))]
            is_new = jnp.tile(lax.iota(start.dtype, length) >= turn * length - start, blocks)
            mask = True if chunk.mask is None else chunk.mask
            mask = jnp.where(is_new.reshape(along), mask, jnp.zeros_like(mask))
            chunk = chunk._replace(mask=mask)
        return step(store, chunk)

    return lax.fori_loop(0, math.ceil(per_block / length), visit, store)


def _with_fewest_axes(batch: Inputs) -> Inputs:
    """Joins neighbouring axes of rows, wherever the same arrays are broadcast along them."""
    arrays = jax.tree.leaves(batch)
    axes = [axis for axis, size in enumerate(batch.scores.shape[:-1]) if size > 1]
    by_pattern = itertools.groupby(axes, lambda axis: [x.shape[axis] > 1 for x in arrays])
    runs = [list(run) for _, run in by_pattern]

    def joined(x: jax.Array) -> jax.Array:
        return x.reshape(*(math.prod(x.shape[axis] for axis in run) for run in runs), x.shape[-1])

    return jax.tree.map(joined, batch)
