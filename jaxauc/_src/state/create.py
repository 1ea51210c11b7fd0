"""Makes a state or a buffer: an empty one from the options of `init`, or one from a checkpoint."""

from collections.abc import Iterator, Mapping
from typing import Any, overload

import jax
import jax.numpy as jnp

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact.buffer import Buffer, BufferSpec
from jaxauc._src.grids.fixed import CustomGrid, EvenGrid
from jaxauc._src.inputs import options
from jaxauc._src.inputs.options import Resolution, Task
from jaxauc._src.numerics.backends import ArrayLike
from jaxauc._src.numerics.dispatch import snapshot
from jaxauc._src.state import formats
from jaxauc._src.state import state as states
from jaxauc._src.state.kinds import AucSpec
from jaxauc._src.state.state import State
from jaxauc._src.tally import Grid


@overload
def init(
    *,
    num_thresholds: int | None = None,
    thresholds: ArrayLike | None = None,
    resolution: Resolution | None = None,
    num_labels: int | None = None,
    num_classes: int | None = None,
    num_slices: int | None = None,
    soft_labels: bool = False,
) -> State: ...


@overload
def init(
    *,
    capacity: int,
    grouped: bool = False,
    num_labels: int | None = None,
    num_classes: int | None = None,
) -> Buffer: ...


@overload
def init(
    *,
    window: int,
    grouped: bool = False,
    num_labels: int | None = None,
    num_classes: int | None = None,
) -> Buffer: ...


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
) -> State | Buffer:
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
      grouped: With `capacity` or `window`, also keep an id for each row, for `grouped_auc`.
      num_labels: Labels and scores have shape `(..., num_labels)`.
      num_classes: Labels are integers of shape `(...)`, and scores have shape
        `(..., num_classes)`. Each class is scored against the rest. No softmax is applied.
      num_slices: Count each row in one of this many slices, such as countries, whose ids `update`
        takes as `slices`. Every result then has a slice axis first. A buffer cannot do this.
      soft_labels: A label y may be any number in [0, 1], as from mixup. Its row counts y as a
        positive and 1 - y as a negative. With `num_classes`, labels may then have the shape of the
        scores. A buffer cannot do this.

    Returns:
      A `State` with no rows, or with `capacity` or `window` a `Buffer`.

    Raises:
      ValueError: The options conflict, or a state would exceed 2 GiB, or a buffer 8 GiB.

    Examples:
      >>> jaxauc.init(num_labels=14)
      State(grid=high, labels=14, positives=0, negatives=0, invalid=0, auc=nan)
    """
    task = Task.of(num_labels, num_classes, num_slices, soft_labels)
    name = name_for(task, num_thresholds, thresholds, resolution, capacity, window, grouped)
    return empty_stream(name)


def name_for(
    task: Task,
    num_thresholds: int | None,
    thresholds: ArrayLike | None,
    resolution: Resolution | None,
    capacity: int | None,
    window: int | None,
    grouped: bool,
) -> str:
    """The name, as `formats` defines it, of what these options of `init` ask for."""
    sizes = {"capacity": capacity, "window": window}
    grids = {"num_thresholds": num_thresholds, "thresholds": thresholds, "resolution": resolution}
    options.at_most_one(**grids, **sizes)
    for name, size in sizes.items():
        if size is not None:
            if task.num_slices is not None or task.soft:
                raise ValueError(
                    f"num_slices and soft_labels need a grid; got {name}={size}. For exact results "
                    "by slice, pass `grouped=True` and read the buffer with `grouped_auc`."
                )
            size = options.whole_number(name, size, least=1)
            return BufferSpec(size, name == "window", bool(grouped), task).name
    if grouped:
        raise ValueError("grouped=True keeps an id for each row, so it needs capacity or window.")
    if num_thresholds is not None:
        grid: Grid = EvenGrid(options.whole_number("num_thresholds", num_thresholds, least=2))
    elif thresholds is not None:
        grid = CustomGrid.of(thresholds)
    elif resolution is not None:
        grid = formats.RESOLUTIONS[options.one_of("resolution", resolution, Resolution)]
    else:  # More labels get smaller tables, which trades some accuracy for memory.
        size = task.num_problems
        grid = formats.RESOLUTIONS["high" if size <= 128 else "medium" if size <= 2048 else "low"]
    return formats.name_of(AucSpec(grid, task))


def empty_stream(name: str) -> State | Buffer:
    """The empty state or buffer that has this name."""
    spec = buffers.spec_of(name)
    return buffers.empty(spec) if spec else states.empty(name)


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
    if buffers.spec_of(name):
        stream: State | Buffer = Buffer({name: {k: _as_array(x) for k, x in arrays.items()}})
    else:
        # A checkpoint library gives a tuple back as a list, or as a dict by index.
        stored = [arrays[i] for i in sorted(arrays)] if isinstance(arrays, Mapping) else arrays
        if len(stored) != 2:
            raise ValueError(f"A state has two arrays; got {len(stored)} under {name!r}.")
        stream = State({name: (_as_array(stored[0]), _as_array(stored[1]))})
    states.checked_spec(stream, stacked=True)
    return stream


def _as_array(stored: Any) -> jax.Array:
    """A copy of an array of a checkpoint. NNX stores each as `{"value": array}`."""
    return jnp.asarray(snapshot(stored["value"] if isinstance(stored, Mapping) else stored))


def _named_entries(tree: Any, path: str) -> Iterator[tuple[str, str, Any]]:
    """The path, name and arrays of each state in nested dicts and lists."""
    if isinstance(tree, Mapping | list | tuple):
        for key, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            if formats.is_name(key):
                yield path, str(key), value
            else:
                yield from _named_entries(value, f"{path}[{key!r}]")
