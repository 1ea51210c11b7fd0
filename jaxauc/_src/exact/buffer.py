"""A buffer: rows in arrays of fixed shape, for an exact result from a stream.

Under its name, such as `v1,capacity=1000,labels=3`, it stores

    scores    float32 (capacity, labels)
    weights   float32 (capacity, labels)   negated for a negative, and ±0 where the row is absent
    groups    int32 (capacity,)            only if it is grouped
    header    int32 (4,)                   the fields of `Header`

An invalid row is stored with an infinite weight, and with the number of its `Cause` as its score,
so that it leaves a window as any other row does. An empty buffer is all zeros.
"""

import dataclasses
import functools
import re
from collections.abc import Hashable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.exact import sorting
from jaxauc._src.exact.exact import Exact
from jaxauc._src.inputs import rules
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.inputs.explanations import explain_stack
from jaxauc._src.inputs.options import TASK_PATTERN, Task
from jaxauc._src.inputs.rules import Batch, Cause, prepare
from jaxauc._src.numerics import dispatch
from jaxauc._src.numerics.backends import Array, as_float32, may_be_true, namespace
from jaxauc._src.numerics.collectives import all_gather
from jaxauc._src.numerics.indexing import count_before, first_rows

VERSION = "v1"
# The rows seen are counted in two int32 digits of this base, so that adding two cannot overflow.
BASE = 2**30
# A row takes 8 bytes or more, so under this limit no capacity is more than `BASE`.
MAX_BUFFER_BYTES = 8 * BASE

type Arrays = dict[str, jax.Array]


class Buffer(NamedTuple):
    """An immutable pytree of rows, from `init(capacity=...)` or `init(window=...)`.

    Readers give from it what they give from `exact`. Buffers cannot be added with `psum`: use
    `merge`, or give `update` an `axis_name`.

    Attributes:
      contents: Its arrays, under one key that names the format and the settings.
    """

    contents: dict[str, Arrays]

    def __add__(self, other: Any) -> "Buffer":
        """The same as `merge`. Adding 0 changes nothing, so that `sum` works."""
        if isinstance(other, int) and other == 0:
            return dispatch.snapshot(self)
        if not isinstance(other, Buffer):
            raise TypeError(f"A buffer merges only with buffers; got {type(other).__name__}.")
        return join(self, other)

    def __radd__(self, other: Any) -> "Buffer":
        return self + other

    def __repr__(self) -> str:
        from jaxauc._src.readers.totals import describe  # The readers import this module.

        return describe(self)


# This makes pickles refer to the public name.
Buffer.__module__ = "jaxauc"
jax.export.register_namedtuple_serialization(Buffer, serialized_name="jaxauc.Buffer")


class Header(NamedTuple):
    """What a buffer knows beside its rows.

    Attributes:
      writers: 1 once the buffer has a row. Any more shows that buffers were added up by mistake.
      seen_high: The high digit, in base `BASE`, of the number of rows seen, kept or not.
      seen_low: The low digit of that number.
      head: Where the next row goes. In a full window, that is where the oldest is.
    """

    writers: Array
    seen_high: Array
    seen_low: Array
    head: Array


@dataclasses.dataclass(frozen=True)
class BufferSpec:
    """The settings of a buffer."""

    capacity: int
    is_window: bool
    grouped: bool
    task: Task

    @property
    def name(self) -> str:
        """The name that stands for these settings. It raises if the buffer would be too large."""
        size = self.capacity * (8 * self.task.size + 4 * self.grouped)
        if size > MAX_BUFFER_BYTES:
            raise ValueError(
                f"A buffer holds at most 8 GiB; {self.capacity:,} rows of {self.task.size:,} "
                f"scores would take {size / 2**30:,.2f} GiB. Use the default state, whose size "
                "does not grow with the rows."
            )
        setting = f"{'window' if self.is_window else 'capacity'}={self.capacity}"
        return ",".join([VERSION, setting, *["grouped"] * self.grouped, *self.task.settings])

    @property
    def shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        table = jax.ShapeDtypeStruct((self.capacity, self.task.size), np.float32)
        header = jax.ShapeDtypeStruct((len(Header._fields),), np.int32)
        ids = {"groups": jax.ShapeDtypeStruct((self.capacity,), np.int32)} if self.grouped else {}
        return {"scores": table, "weights": table, "header": header, **ids}

    def num_kept(self, header: Header) -> Array:
        """How many rows the buffer holds."""
        kept = namespace(header.head).minimum(header.seen_low, self.capacity)
        return namespace(kept).where(header.seen_high > 0, self.capacity, kept)


@functools.lru_cache
def spec_of(name: str) -> BufferSpec | None:
    """The spec, if this is the name of a buffer."""
    match = re.fullmatch(rf"{VERSION},(capacity|window)=(\d+)(,grouped)?{TASK_PATTERN}", name)
    if match is None or match["slices"] or match["soft"]:
        return None
    return BufferSpec(int(match[2]), match[1] == "window", bool(match[3]), Task.parse(match))


def unpack(buffer: Buffer, *, stacked: bool = False) -> tuple[BufferSpec, Arrays]:
    """Checks the type and shape of the buffer's arrays, and returns them with its spec."""
    ((name, arrays),) = buffer.contents.items()
    spec = spec_of(name)
    if spec is None or set(arrays) != set(spec.shapes):
        raise ValueError(
            f"Expected a buffer of format {VERSION}; got one named {name!r}, with "
            f"{sorted(arrays)}. Read a buffer from a later release with that release."
        )
    stack = arrays["header"].shape[:-1]
    for field, expected in spec.shapes.items():
        dispatch.require_plain(array := arrays[field])
        if (array.shape, array.dtype) != (stack + expected.shape, expected.dtype):
            raise ValueError(
                f"A buffer's {field} must stay {expected.dtype}, of shape {expected.shape}; got "
                f"{array.dtype} {array.shape}. Leave it out of any mixed-precision cast, and do "
                "not slice it."
            )
    if stack and not stacked:
        raise ValueError(explain_stack("buffer", stack))
    return spec, arrays


@functools.partial(jax.jit, static_argnames="spec")
def empty(spec: BufferSpec) -> Buffer:
    return Buffer({spec.name: jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), spec.shapes)})


def sharding_of(buffer: Buffer, *rest: Any, **options: Any) -> Any:
    """The sharding of a function's first argument, which its result keeps."""
    return jax.tree.map(lambda x: jax.typeof(x).sharding.spec, buffer)


def append_batch(buffer: Buffer, inputs: Inputs, *, axis_name: Hashable | None = None) -> Buffer:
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
        ids = rules.one_for_each_row("groups", groups, spec.task, batch.scores.shape)
        rows["groups"] = jnp.asarray(ids, jnp.int32).ravel()
        if ids.dtype.itemsize > 4 or ids.dtype == np.uint32:
            wrapped = (ids > 2**31 - 1) | (ids.astype(np.int32).astype(ids.dtype) != ids)
            batch = batch.with_fault(Cause.WIDE_ID, wrapped)
    rows |= {field: x.reshape(-1, spec.task.size) for field, x in _encode(batch).items()}
    rows = all_gather(rows, axis_name, axis=0)
    present = None if batch.present is None else (rows["weights"] != 0).any(1)
    return Buffer({spec.name: _append(spec, arrays, rows, present)})


def _encode(batch: Batch) -> Arrays:
    """The scores and the signed weights that a buffer stores for a batch."""
    present = True if batch.present is None else batch.present
    scores = jnp.asarray(batch.scores)
    for cause, fault in reversed(batch.faults.items()):
        scores = jnp.where(fault, np.float32(cause), scores)
    weights = jnp.where(batch.invalid(), np.inf, batch.valid_weights())
    weights = jnp.where(present, weights, 0)
    signed = jnp.where(batch.positive, weights, -weights)
    return {"scores": jnp.where(present, scores, 0), "weights": signed}


def _append(spec: BufferSpec, arrays: Arrays, rows: Arrays, present: jax.Array | None) -> Arrays:
    """Writes the present rows after the last, in time that grows only with their number."""
    header, length = Header(*arrays["header"]), rows["scores"].shape[0]
    place: Array
    rules.check_rows(length)
    if present is None:
        rank, count = lax.iota(jnp.int32, length), jnp.asarray(length, jnp.int32)
    else:
        rank, count = count_before(present), present.sum(dtype=jnp.int32)
    if spec.is_window:
        # Rows that the same batch would overwrite are left out, so no place is written twice.
        is_overwritten = rank < count - spec.capacity
        place = jnp.where(is_overwritten, spec.capacity, (header.head + rank) % spec.capacity)
        head = (header.head + count % spec.capacity) % spec.capacity
    else:
        place = header.head + rank
        head = header.head + jnp.minimum(count, spec.capacity - header.head)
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
    """The header, with `high * BASE + low` more rows counted as seen."""
    carry, low = jnp.divmod(header.seen_low + low, BASE)
    return header._replace(seen_high=header.seen_high + high + carry, seen_low=low)


def _require_mergeable(spec: BufferSpec, in_order: bool) -> None:
    """Refuses windows, unless the caller knows that the rows of later ones came later."""
    if spec.is_window and not in_order:
        raise ValueError(
            "Windows cannot be merged, as nothing says which one's rows came last. Update one "
            "window with every batch: across devices, give `update` an `axis_name=`."
        )


def _joined(spec: BufferSpec, first: Arrays, second: Arrays) -> Arrays:
    """The arrays of the first buffer, with the rows of the second appended, oldest first."""
    theirs = Header(*second["header"])
    kept = spec.num_kept(theirs)
    rows = {field: values for field, values in second.items() if field != "header"}
    if spec.is_window:
        oldest = jnp.where(kept == spec.capacity, theirs.head, 0)
        rows = jax.tree.map(lambda values: jnp.roll(values, -oldest, 0), rows)
    joined = _append(spec, first, rows, lax.iota(jnp.int32, spec.capacity) < kept)
    # Rows that the second buffer had no room for must still be counted as seen.
    header = _having_seen(Header(*joined["header"]), theirs.seen_high, theirs.seen_low - kept)
    header = header._replace(writers=jnp.maximum(header.writers, theirs.writers))
    return joined | {"header": jnp.stack(header)}


@functools.partial(dispatch.compiled, out_spec=sharding_of)
def join(a: Buffer, b: Buffer, *, in_order: bool = False) -> Buffer:
    """Merges two buffers. Windows need `in_order`, which says that the rows of `b` came later."""
    (spec, first), (other, second) = unpack(a), unpack(b)
    _require_mergeable(spec, in_order)
    if spec != other:
        raise ValueError(
            f"Only buffers with the same settings can be merged; got {spec.name} and {other.name}. "
            "Create each with the capacity that all their rows need."
        )
    return Buffer({spec.name: _joined(spec, first, second)})


@dispatch.compiled
def join_stacked(buffer: Buffer, *, axis: int, in_order: bool = False) -> Buffer:
    """Merges buffers along an axis that `pmap` or `vmap` put in front of their own."""
    spec, stack = unpack(buffer, stacked=True)
    _require_mergeable(spec, in_order)
    depth = stack["header"].ndim - 1
    if not 0 <= axis < depth:
        raise ValueError(
            f"merge(axis={axis}) joins along one of the axes that `pmap` or `vmap` put in front; "
            f"got a buffer with {depth} of them. For unstacked buffers, leave `axis` out."
        )

    def join_all(stack: Arrays) -> Arrays:
        first, rest = (jax.tree.map(lambda x, i=i: x[i], stack) for i in (0, slice(1, None)))
        return lax.scan(lambda a, b: (_joined(spec, a, b), None), first, rest)[0]

    for _ in range(depth - 1):
        join_all = jax.vmap(join_all)
    stack = jax.tree.map(lambda x: jnp.moveaxis(x, axis, depth - 1), stack)
    return Buffer({spec.name: join_all(stack)})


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
    """Why a concrete buffer has lost rows, or an empty string if it has not."""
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
    """How many rows the buffer has lost, as a float. A window loses none by moving on."""
    high = header.seen_high.astype(np.float32)
    beyond = (header.seen_low - spec.num_kept(header)).astype(np.float32)
    lost = 0 * high if spec.is_window else high * BASE + beyond
    return namespace(high).where(header.writers > 1, lost.clip(1), lost)


def _kept(buffer: Buffer) -> tuple[BufferSpec, Header, dict[str, Array]]:
    """The rows in the order that they are stored. On a device, absent rows pad them."""
    spec, arrays = unpack(buffer)
    header = Header(*arrays["header"])
    kept = spec.num_kept(header)
    return spec, header, {k: first_rows(x, kept) for k, x in arrays.items() if k != "header"}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _SortedBuffer(Exact):
    """The exact result of a buffer's rows, whose scores it has rounded to float32."""

    rounds_scores: ClassVar[bool] = True


def to_exact(buffer: Buffer) -> Exact:
    """Sorts the rows of a buffer."""
    unpack(buffer)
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
    return _SortedBuffer(*bins, None, invalid, spec.task)


def rows(buffer: Buffer) -> Rows:
    """The rows that a buffer holds, oldest first, as for `compare` or a file.

    Args:
      buffer: From `init(capacity=...)` or `init(window=...)`.

    Returns:
      NumPy arrays with an entry for each row. Under jit they are JAX arrays, padded to the capacity
      with masked rows, and the scores are NaN if the buffer has lost rows.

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
    return dispatch.host_first(rows_of, buffer)


def rows_of(buffer: Buffer) -> Rows:
    """The work of `rows`, in NumPy or JAX. If rows were lost, it gives NaN scores."""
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
