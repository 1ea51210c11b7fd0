"""Puts rows into a buffer, from a batch or from other buffers."""

import functools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.exact.buffer import BASE, Arrays, Buffer, BufferSpec, Header, unpack
from jaxauc._src.inputs import shapes
from jaxauc._src.inputs.batch import Batch, prepare
from jaxauc._src.inputs.causes import Cause
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.numerics.backends import Array, as_float32
from jaxauc._src.numerics.collectives import all_gather
from jaxauc._src.numerics.dispatch import compiled
from jaxauc._src.numerics.scans import count_before


def sharding_of(buffer: Buffer, *rest: Any, **options: Any) -> Any:
    """The sharding of a function's first argument, which its result keeps."""
    return jax.tree.map(lambda x: jax.typeof(x).sharding.spec, buffer)


def update(buffer: Buffer, inputs: Inputs, *, axis_name: Hashable | None = None) -> Buffer:
    """The buffer with a batch of traced arrays added, from every device along `axis_name`."""
    (spec, arrays), groups = unpack(buffer), inputs.groups
    if spec.grouped != (groups is not None):
        raise ValueError(
            "A buffer from `init(grouped=True)` needs `groups=` in every update, and no other "
            f"takes it; got {'no groups' if spec.grouped else 'groups'} for {spec.name}."
        )
    batch = prepare(spec.task, inputs._replace(scores=as_float32(inputs.scores)))
    rows = {}
    if groups is not None:
        ids = shapes.one_for_each_row("groups", groups, spec.task, batch.scores.shape)
        rows["groups"] = jnp.asarray(ids, jnp.int32).ravel()
        if ids.dtype.itemsize > 4 or ids.dtype == np.uint32:
            wrapped = (ids > 2**31 - 1) | (ids.astype(np.int32).astype(ids.dtype) != ids)
            batch = batch.with_fault(Cause.WIDE_ID, wrapped)
    rows |= {field: x.reshape(-1, spec.task.size) for field, x in _encode(batch).items()}
    rows = all_gather(rows, axis_name, axis=0)
    present = None if batch.present is None else (rows["weights"] != 0).any(1)
    return Buffer({spec.name: _append(spec, arrays, rows, present)})


def _encode(batch: Batch) -> Arrays:
    present = True if batch.present is None else batch.present
    scores = jnp.asarray(batch.scores)
    for cause, fault in reversed(batch.faults.items()):
        scores = jnp.where(fault, np.float32(cause), scores)
    weights = jnp.where(batch.invalid(), np.inf, batch.valid_weights())
    weights = jnp.where(present, weights, 0)
    signed = jnp.where(batch.positive, weights, -weights)
    return {"scores": jnp.where(present, scores, 0), "weights": signed}


def _append(spec: BufferSpec, arrays: Arrays, rows: Arrays, present: jax.Array | None) -> Arrays:
    """Writes the rows that are present after the last one. The work is in proportion to them."""
    header, length = Header(*arrays["header"]), rows["scores"].shape[0]
    place: Array
    shapes.check_rows(length)
    if present is None:
        rank, count = lax.iota(jnp.int32, length), jnp.asarray(length, jnp.int32)
    else:
        rank, count = count_before(present), present.sum(dtype=jnp.int32)
    if spec.is_window:
        # Rows that the same batch would overwrite are left out, so no place is written twice.
        place = jnp.where(
            rank < count - spec.capacity, spec.capacity, (header.head + rank) % spec.capacity
        )
        head = (header.head + count % spec.capacity) % spec.capacity
    else:
        place, head = (
            header.head + rank,
            header.head + jnp.minimum(count, spec.capacity - header.head),
        )
    place = place if present is None else jnp.where(present, place, spec.capacity)
    written = {field: _write(arrays[field], place, values) for field, values in rows.items()}
    header = header._replace(writers=jnp.maximum(header.writers, count.clip(0, 1)), head=head)
    return written | {"header": jnp.stack(_having_seen(header, 0, count))}


def _write(stored: jax.Array, place: Array, rows: jax.Array) -> jax.Array:
    """Writes each row whose place is inside `stored`.

    `checkify` takes any index out of range for an error. So the other rows repeat the first write,
    or if there is none, write back what the last place already holds.
    """
    is_kept, last = place < len(stored), len(stored) - 1
    first = jnp.append(is_kept, True).argmax()
    spare_place = jnp.append(place, np.int32(last))[first]
    spare_row = jnp.concatenate([rows, stored[last:]])[first]
    rows = jnp.where(is_kept.reshape(-1, *[1] * (rows.ndim - 1)), rows, spare_row[None])
    return stored.at[jnp.where(is_kept, place, spare_place)].set(rows, mode="promise_in_bounds")


def _having_seen(header: Header, high: Array | int, low: Array) -> Header:
    carry, low = jnp.divmod(header.came_low + low, BASE)
    return header._replace(came_high=header.came_high + high + carry, came_low=low)


def _require_mergeable(spec: BufferSpec, in_order: bool) -> None:
    """With `in_order`, the caller knows that the rows of later buffers came later."""
    if spec.is_window and not in_order:
        raise ValueError(
            "Windows cannot be merged, as nothing says which one's rows came last. Update one "
            "window with every batch: across devices, give `update` an `axis_name=`."
        )


def _joined(spec: BufferSpec, first: Arrays, second: Arrays) -> Arrays:
    theirs = Header(*second["header"])
    kept = spec.num_kept(theirs)
    rows = {field: values for field, values in second.items() if field != "header"}
    if spec.is_window:
        oldest = jnp.where(kept == spec.capacity, theirs.head, 0)
        rows = jax.tree.map(lambda values: jnp.roll(values, -oldest, 0), rows)
    joined = _append(spec, first, rows, lax.iota(jnp.int32, spec.capacity) < kept)
    # Rows that the second had no room for came all the same.
    header = _having_seen(Header(*joined["header"]), theirs.came_high, theirs.came_low - kept)
    header = header._replace(writers=jnp.maximum(header.writers, theirs.writers))
    return joined | {"header": jnp.stack(header)}


@functools.partial(compiled, out_spec=sharding_of)
def add(a: Buffer, b: Buffer, *, in_order: bool = False) -> Buffer:
    (spec, first), (other, second) = unpack(a), unpack(b)
    _require_mergeable(spec, in_order)
    if spec != other:
        raise ValueError(
            f"Only buffers with the same settings can be merged; got {spec.name} and {other.name}. "
            "Create each with the capacity that all their rows need."
        )
    return Buffer({spec.name: _joined(spec, first, second)})


@compiled
def unstack(buffer: Buffer, *, axis: int, in_order: bool = False) -> Buffer:
    spec, stack = unpack(buffer, stacked=True)
    _require_mergeable(spec, in_order)
    depth = stack["header"].ndim - 1
    if not 0 <= axis < depth:
        raise ValueError(
            f"merge(axis={axis}) joins along one of the axes that `pmap` or `vmap` put in front; "
            f"got a buffer with {depth} of them. For unstacked buffers, leave `axis` out."
        )

    def join(stack: Arrays) -> Arrays:
        first, rest = (jax.tree.map(lambda x, i=i: x[i], stack) for i in (0, slice(1, None)))
        return lax.scan(lambda a, b: (_joined(spec, a, b), None), first, rest)[0]

    for _ in range(depth - 1):
        join = jax.vmap(join)
    return Buffer(
        {spec.name: join(jax.tree.map(lambda x: jnp.moveaxis(x, axis, depth - 1), stack))}
    )
