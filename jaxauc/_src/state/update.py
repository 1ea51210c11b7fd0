"""Adds a batch to a state. `_add_batch` picks the way."""

import functools
from collections.abc import Hashable

from jax import lax

from jaxauc._src.inputs import chunks, shapes
from jaxauc._src.inputs.batch import judge
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.numerics import collectives
from jaxauc._src.numerics.backends import as_float32, is_static
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state import loss
from jaxauc._src.state import store as stores
from jaxauc._src.state.auc import AucSpec
from jaxauc._src.state.spec import Spec
from jaxauc._src.state.state import State, repack, unpack

# Visiting the slot of one entry takes about as long as passing over this many slots.
_SLOTS_PER_VISIT = 10
# An accelerator passes over this many slots in the time that it takes to start a few kernels.
_FREE_SLOTS = 2**21


def update(state: State, inputs: Inputs, *, axis_name: Hashable | None = None) -> State:
    """The state with a batch of traced arrays added, from every device along `axis_name`."""
    sums = unpack(state)
    spec, aligned = sums.spec, shapes.align(sums.task, inputs)
    shapes.check_rows(shapes.count_rows(aligned.scores) * collectives.axis_size(axis_name))
    add = functools.partial(_add_batch, spec, axis_name=axis_name)
    size = max(chunks.LOOP_CHUNK, least_chunk(spec, aligned))

    is_long = is_static(aligned.scores.size) and aligned.scores.size > 2 * size
    if is_long and aligned.scores.size > sums.task.size and not collectives.is_on_a_mesh(aligned):
        in_chunks = functools.partial(chunks.fold, add, size=size)
        add = functools.partial(lax.platform_dependent, cpu=in_chunks, default=add)
    return repack(state, add(sums.store, aligned))


def least_chunk(spec: Spec, batch: Inputs) -> int:
    """The fewest scores that are worth adding at a time, if each time passes over the state."""
    return spec.layout.size if spec.task.soft or batch.weights is not None else 0


def _add_batch(spec: Spec, store: Limbs, aligned: Inputs, *, axis_name: Hashable | None) -> Limbs:
    """Adds a batch in the quickest of these ways, which all give the same sums.

    - `add_losses`, for log loss.
    - `add_in_place`, for rows with no weights on a CPU.
    - `add_sparse`, for a batch that is far smaller than the state.
    - `add_in_float64`, for weights on one CPU device.
    - `add_dense`, for any other batch.

    Only the last two take time in proportion to the state.
    """
    batch = judge(spec.task, aligned._replace(scores=as_float32(aligned.scores)))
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
