"""Opens a state or buffer that a checkpoint library restored with no target."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxauc._src.exact import buffer as buffers
from jaxauc._src.exact.buffer import Buffer
from jaxauc._src.numerics.dispatch import snapshot
from jaxauc._src.state import formats
from jaxauc._src.state.state import State, unpack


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
    arrays = snapshot(jax.tree.map(_unboxed, arrays, is_leaf=_is_boxed))
    return (_reopen_buffer if buffers.spec_of(name) else _reopen_state)(name, arrays)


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


def _reopen_state(name: str, arrays: Any) -> State:
    """The state whose two arrays a checkpoint library gave back, in a list or a dict by index."""
    stored = [arrays[i] for i in sorted(arrays)] if isinstance(arrays, Mapping) else arrays
    if len(stored) != 2:
        raise ValueError(f"A state has two arrays; got {len(stored)} under {name!r}.")
    front, back = map(jnp.asarray, stored)
    state = State({str(name): (front, back)})
    unpack(state, stacked=True)
    return state


def _reopen_buffer(name: str, arrays: Mapping[str, Any]) -> Buffer:
    """The buffer whose arrays a checkpoint library gave back."""
    buffer = Buffer({str(name): {field: jnp.asarray(array) for field, array in arrays.items()}})
    buffers.unpack(buffer, stacked=True)
    return buffer
