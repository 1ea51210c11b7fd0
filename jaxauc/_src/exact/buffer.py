"""A buffer: rows in arrays of fixed shape, for an exact result from a stream.

Under its name, such as `v1,capacity=1000,labels=3`, it stores

    scores    float32 (capacity, labels)
    weights   float32 (capacity, labels)   negated for a negative, and ±0 where the row is absent
    groups    int32 (capacity,)            only if it is grouped
    header    int32 (4,)                   the fields of `Header`

An invalid row has an infinite weight, and its cause for a score, so that it leaves a window as any
other does. An empty buffer is all zeros.
"""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxauc._src.inputs.options import Task
from jaxauc._src.numerics.backends import Array, namespace
from jaxauc._src.state.formats import TASK, task_of

VERSION = "v1"
MAX_BUFFER_BYTES = 2**33
# The number of rows that came is held in two int32 digits of this base.
BASE = 2**30

Arrays: TypeAlias = dict[str, jax.Array]


class Buffer(NamedTuple):
    """An immutable pytree of rows, from `init(capacity=...)` or `init(window=...)`.

    Readers give from it what they give from `exact`. It is no sum, so use `merge` and not `psum`.

    Attributes:
      contents: Its arrays, under one key that names the format and the settings.
    """

    contents: dict[str, Arrays]


# Pickles then refer to the public name.
Buffer.__module__ = "jaxauc"
jax.export.register_namedtuple_serialization(Buffer, serialized_name="jaxauc.Buffer")


class Header(NamedTuple):
    """What a buffer knows beside its rows.

    Attributes:
      writers: 1 once it has a row. Any more shows that buffers with rows were summed.
      came_high: With `came_low`, the number of rows that came, whether or not they were kept.
      came_low: See `came_high`.
      head: Where the next row goes. In a full window, that is where the oldest is.
    """

    writers: Array
    came_high: Array
    came_low: Array
    head: Array


@dataclasses.dataclass(frozen=True)
class BufferSpec:
    capacity: int
    is_window: bool
    grouped: bool
    task: Task

    @property
    def name(self) -> str:
        """The name of a spec whose buffer is not too large."""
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
        groups = (
            {"groups": jax.ShapeDtypeStruct((self.capacity,), np.int32)} if self.grouped else {}
        )
        return {"scores": table, "weights": table, "header": header, **groups}

    def num_kept(self, header: Header) -> Array:
        kept = namespace(header.head).minimum(header.came_low, self.capacity)
        return namespace(kept).where(header.came_high > 0, self.capacity, kept)


@functools.lru_cache
def spec_of(name: str) -> BufferSpec | None:
    """The spec, if this is the name of a buffer."""
    match = re.fullmatch(rf"{VERSION},(capacity|window)=(\d+)(,grouped)?{TASK}", name)
    if match is None or match["slices"] or match["soft"]:
        return None
    return BufferSpec(int(match[2]), match[1] == "window", bool(match[3]), task_of(match))


def unpack(buffer: Buffer, *, stacked: bool = False) -> tuple[BufferSpec, Arrays]:
    """The buffer's spec and arrays, once they are seen to be intact."""
    ((name, arrays),) = buffer.contents.items()
    spec = spec_of(name)
    if spec is None or set(arrays) != set(spec.shapes):
        raise ValueError(
            f"Expected a buffer of format {VERSION}; got one named {name!r}, with "
            f"{sorted(arrays)}. Read a buffer from a later release with that release."
        )
    stack = arrays["header"].shape[:-1]
    for field, expected in spec.shapes.items():
        array = arrays[field]
        if (array.shape, array.dtype) != (stack + expected.shape, expected.dtype):
            raise ValueError(
                f"A buffer's {field} must stay {expected.dtype}, of shape {expected.shape}; got "
                f"{array.dtype} {array.shape}. Leave it out of any mixed-precision cast, and do "
                "not slice it."
            )
    if stack and not stacked:
        raise ValueError(
            f"Expected one buffer; got {stack} stacked ones, as `pmap` and `vmap` return. If they "
            "are separate runs, read each, as in `jax.vmap(jaxauc.compute)(buffer)`. If they are "
            "shards of one run, call `merge(buffer, axis=0)`. If they are copies, updated with "
            "`axis_name=`, take one: `jax.tree.map(lambda x: x[0], buffer)`."
        )
    return spec, arrays


@functools.partial(jax.jit, static_argnames="spec")
def empty(spec: BufferSpec) -> Buffer:
    return Buffer({spec.name: jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), spec.shapes)})


def reopen(name: str, arrays: Mapping[str, Any]) -> Buffer:
    """The buffer whose arrays a checkpoint library gave back."""
    buffer = Buffer({str(name): {field: jnp.asarray(array) for field, array in arrays.items()}})
    unpack(buffer, stacked=True)
    return buffer
