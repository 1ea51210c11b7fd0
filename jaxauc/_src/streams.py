"""The public verbs of a stream: make it, add to it, combine it, and reopen it."""

import functools
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxauc._src.exact import buffer, filling
from jaxauc._src.exact.buffer import Buffer, BufferSpec
from jaxauc._src.inputs import chunks, options, shapes
from jaxauc._src.inputs.conversion import as_ids, for_device, inputs_of
from jaxauc._src.inputs.options import Resolution, Task
from jaxauc._src.numerics.backends import ArrayLike
from jaxauc._src.numerics.dispatch import compiled_once, is_on_host, is_traced, narrow
from jaxauc._src.state import decay as decaying
from jaxauc._src.state import formats
from jaxauc._src.state import state as pytree
from jaxauc._src.state import update as updating
from jaxauc._src.state.state import State, require_state

Stream = TypeVar("Stream", State, Buffer)


def init(
    *,
    num_thresholds: int | None = None,
    thresholds: ArrayLike | None = None,
    resolution: Resolution | None = None,
    capacity: int | None = None,
    window: int | None = None,
    grouped: bool = False,
    num_labels: int | None = None,
    num_classes: int | None = None,
    num_slices: int | None = None,
    soft_labels: bool = False,
) -> Any:
    """An empty state. With no options it takes probabilities, logits or any other real scores.

    Give at most one of the first five arguments, and at most one of `num_labels` and `num_classes`.

    Args:
      num_thresholds: Use TensorFlow's grid of this many even thresholds. Scores must lie in [0, 1].
      thresholds: Use these finite thresholds, given in any order.
      resolution: The size of the default grid: "high" (1 MiB a label, the default up to 128
        labels times slices), "medium" (256 KiB, up to 2,048) or "low" (64 KiB). With "-v1" after
        it, as in "high-v1", it is the grid of format v1: a target for restoring such a checkpoint.
      capacity: Keep the rows themselves, up to this many, for exact results. Each score takes 8
        bytes, and masked rows take none. If more rows come, results are NaN.
      window: Keep this many of the latest rows, for exact results on those.
      grouped: With `capacity` or `window`, also keep an id for each row: see `rows`.
      num_labels: Labels and scores have shape `(..., num_labels)`.
      num_classes: Labels are integers of shape `(...)`, and scores have shape
        `(..., num_classes)`. Each class is scored against the rest. No softmax is applied.
      num_slices: Count each row in one of this many slices, such as countries, whose ids `update`
        takes as `slices`. Every result then has a slice axis first. It needs a grid.
      soft_labels: A label y may be any number in [0, 1], as from mixup. Its row counts y as a
        positive and 1 - y as a negative. With `num_classes`, labels may then have the shape of the
        scores. It needs a grid.

    Returns:
      A `State` with no rows, or with `capacity` or `window` a `Buffer`.

    Raises:
      ValueError: The options conflict, or a state would exceed 2 GiB, or a buffer 8 GiB.
    """
    task = Task.of(num_labels, num_classes, num_slices, soft_labels)
    return empty(name_for(task, num_thresholds, thresholds, resolution, capacity, window, grouped))


def name_for(
    task: Task,
    num_thresholds: int | None,
    thresholds: ArrayLike | None,
    resolution: Resolution | None,
    capacity: int | None,
    window: int | None,
    grouped: bool,
) -> str:
    """The name of what the options of `init` ask for. It puts nothing on a device."""
    sizes = {"capacity": capacity, "window": window}
    options.at_most_one(
        num_thresholds=num_thresholds, thresholds=thresholds, resolution=resolution, **sizes
    )
    for name, size in sizes.items():
        if size is not None:
            if task.num_slices is not None or task.soft:
                raise ValueError(
                    f"num_slices and soft_labels need a grid; got {name}={size}. For exact results "
                    "by slice, pass `grouped=True` and read `rows` with `grouped_auc`."
                )
            size = options.whole_number(name, size, least=1)
            return BufferSpec(size, name == "window", bool(grouped), task).name
    if grouped:
        raise ValueError("grouped=True keeps an id for each row, so it needs capacity or window.")
    return formats.name_of(formats.auc_spec(task, num_thresholds, thresholds, resolution))


def empty(name: str) -> State | Buffer:
    spec = buffer.spec_of(name)
    return buffer.empty(spec) if spec else pytree.empty(name)


def update(
    state: Stream,
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    slices: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> Stream:
    """Adds a batch. An invalid row is counted, and makes readers give NaN for its label.

    Args:
      state: From `init` or an earlier `update`.
      labels: Booleans, or 0 and 1 in any type. With `num_classes`, class numbers. With
        `soft_labels`, any numbers in [0, 1].
      scores: Real numbers, higher for more positive. They are read as float32.
      weights: Finite and non-negative. A scalar, or an array that broadcasts to the scores, or one
        with a weight for each row: `(B,)` for scores of shape `(B, T)`.
      mask: False for rows to ignore, whatever they hold. It is shaped like `weights`.
      slices: With `num_slices`, each row's slice, from 0, or one for the whole batch. An id out of
        range makes every slice NaN, as its row may belong to any.
      groups: For a grouped buffer, an int32 id for each row.
      axis_name: Inside `shard_map` or `pmap`, the axes over which the batch is split. Every device
        then adds the whole batch to its copy of the state.

    Returns:
      A new state or buffer, with the settings and sharding of `state`. Under jit, donate the old
      one, or each call copies it.

    Examples:
      >>> state = jaxauc.update(jaxauc.init(), [0, 1, 0, 1], [0.1, 0.3, 0.6, 0.8])
      >>> print(jaxauc.compute(state))
      0.75
    """
    _module_of(state)
    inputs = inputs_of(for_device, labels, scores, weights, mask, slices)
    if groups is not None:
        inputs = inputs._replace(groups=narrow(as_ids("groups", groups)))
    if isinstance(state, Buffer):
        add, sharding, task = filling.update, filling.sharding_of, buffer.unpack(state)[0].task
        least = 0
    elif groups is None:
        add, sharding, spec = updating.update, pytree.sharding_of, pytree.unpack(state).spec
        task, least = spec.task, updating.least_chunk(spec, inputs)
    else:
        raise ValueError("groups needs a buffer from `init(capacity=..., grouped=True)`.")
    # Host arrays come in any lengths, and each new length would compile. Chunks have only a few.
    # Under `jit` even the copy of a concrete state is traced, and the batch stays whole.
    if axis_name is None and is_on_host(inputs) and not is_traced(copy := _copy(state)):
        for chunk in chunks.on_host(shapes.align(task, inputs), max(chunks.HOST_CHUNK, least)):
            copy = compiled_once(add, sharding, donate=True)(copy, chunk)
        return copy
    return compiled_once(add, sharding)(state, inputs, axis_name=axis_name)


@jax.jit
def _copy(state: Stream) -> Stream:
    return jax.tree.map(jnp.copy, state)


def decay(state: State, factor: ArrayLike) -> State:
    """Scales the weight of every row seen so far, for a running AUC or log loss that forgets.

    Called once a step, it remembers about `1 / (1 - factor)` steps. An invalid row is forgotten
    after seven times as many. A class whose weight falls under `2**-100` is emptied, and with it
    the whole state if that is under `2**-64`.

    Args:
      state: The state so far.
      factor: A scalar in [0, 1]. A traced factor outside that range makes readers give NaN.

    Returns:
      A new state, with the settings and sharding of `state`.
    """
    if isinstance(state, Buffer):
        raise TypeError("A buffer cannot decay. To forget old rows, use `init(window=...)`.")
    return decaying.decay(require_state(state), jax.device_put(options.fraction("factor", factor)))


def reset(state: Stream) -> Stream:
    """Forgets every row.

    Args:
      state: Any state or buffer, stacked or not.

    Returns:
      An empty state with the settings, shape and sharding of `state`.
    """
    _module_of(state).unpack(state, stacked=True)
    return _zeros_like(state)


@jax.jit
def _zeros_like(state: Stream) -> Stream:
    # Zeros made from the state keep its sharding, which constant zeros would not.
    return jax.tree.map(lambda x: (x.astype(jnp.float32) < -jnp.inf).astype(x.dtype), state)


def _module_of(state: object) -> Any:
    """That which has `unpack`, `add` and `unstack` for this kind of stream."""
    if isinstance(state, Buffer):
        return filling
    require_state(state)
    return pytree


def merge(*states: Stream, axis: int | None = None) -> Stream:
    """Combines states. `a + b` and `sum(states)` do the same.

    Args:
      *states: States with the same settings, or buffers whose capacity holds all their rows.
        Windows cannot be merged.
      axis: The axis to sum, if the states are stacked. `pmap` and `vmap` stack along 0.

    Returns:
      The state that one stream of all the rows would have given.

    Examples:
      >>> a = jaxauc.update(jaxauc.init(), [0, 1], [0.1, 0.2])
      >>> b = jaxauc.update(jaxauc.init(), [0, 1], [0.7, 0.9])
      >>> print(jaxauc.compute(jaxauc.merge(a, b)))
      0.75
    """
    if not states:
        raise ValueError("merge needs at least one state.")
    kind = _module_of(states[0])
    for state in states[1:]:
        if kind is pytree:
            require_state(state)
        elif not isinstance(state, Buffer):
            raise TypeError(f"A buffer merges only with buffers; got {type(state).__name__}.")
    if axis is not None:
        states = tuple(kind.unstack(state, axis=axis) for state in states)
    else:
        kind.unpack(states[0])
    # Pair by pair, so that any number of states needs one compilation.
    return functools.reduce(kind.add, states)


def _plus(a: Stream, b: Stream | int) -> Stream:
    """`a + b`, where `sum` starts from 0."""
    return a if isinstance(b, int) and b == 0 else merge(a, b)  # type: ignore[type-var,return-value]


# The types are defined before `merge`, and would otherwise add as tuples do.
for _type in State, Buffer:
    _type.__add__ = _type.__radd__ = _plus  # type: ignore[method-assign,assignment,union-attr]


def from_checkpoint(tree: Any) -> Any:
    """Opens a state or buffer, of any settings, that Orbax or Flax restored with no target.

    A checkpoint holds only a digest of custom thresholds. To open such a state in a new process,
    first call `init(thresholds=...)` once with the same values.

    Args:
      tree: Nested dicts and lists that hold one state, at any depth.

    Returns:
      The state, with the settings that it was saved with.

    Raises:
      ValueError: The tree holds no state, or several, or one from a later release.

    Examples:
      >>> from flax import serialization
      >>> saved = serialization.to_bytes(jaxauc.update(jaxauc.init(), [0, 1], [0.1, 0.2]))
      >>> print(jaxauc.compute(jaxauc.from_checkpoint(serialization.msgpack_restore(saved))))
      1.0
    """
    found = list(_named_entries(tree, "tree"))
    if len(found) != 1:
        advice = f"Pass one of {', '.join(path for path, _, _ in found)}." if found else ""
        raise ValueError(
            f"Expected a checkpoint that holds one state; got a {type(tree).__name__} that holds "
            f"{len(found)}. {advice or 'Pass what Orbax or `msgpack_restore` gave back.'}"
        )
    _, name, arrays = found[0]
    # NNX stores each array as {"value": array}.
    arrays = jax.tree.map(_unboxed, arrays, is_leaf=_is_boxed)
    return (buffer if buffer.spec_of(name) else pytree).reopen(name, arrays)


def _is_boxed(node: Any) -> bool:
    return isinstance(node, Mapping) and set(node) == {"value"}


def _unboxed(node: Any) -> Any:
    return node["value"] if _is_boxed(node) else node


def _named_entries(tree: Any, path: str) -> Iterator[tuple[str, str, Any]]:
    """The path, name and arrays of each state in nested dicts and lists."""
    if isinstance(tree, Mapping | list | tuple):
        for key, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            if formats.is_name(key):
                yield path, str(key), value
            else:
                yield from _named_entries(value, f"{path}[{key!r}]")
