"""The same sums as `accumulate`, by means that are faster on a CPU. It is for speed only.

There, a two-limb addition over every slot costs more than a whole small batch, so rows are counted
in place. On an accelerator that addition is cheap, and deciding whether to carry is not.
"""

from collections.abc import Hashable, Sequence

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxauc._src.inputs import shapes
from jaxauc._src.inputs.batch import Batch
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.numerics import chunks, dispatch, limbs, scatters
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.state import accumulate
from jaxauc._src.state import store as stores
from jaxauc._src.state.layout import Layout
from jaxauc._src.state.spec import Spec

# Scratch arrays for this many scores stay in cache, and need no fresh pages.
CHUNK_SIZE = 2**20


def add(spec: Spec, store: Limbs, inputs: Inputs, axis_name: Hashable | None) -> Limbs:
    """As `accumulate.add`."""
    if not scatters.is_known(inputs.scores.size):
        return accumulate.add(spec, store, inputs, axis_name)
    aligned = shapes.align(spec.task, inputs)

    def add_chunk(store: Limbs, chunk: Inputs) -> Limbs:
        return _add_chunk(spec, store, chunk, axis_name)

    chunk_size = max(CHUNK_SIZE, spec.layout.size)
    # Cutting up a sharded batch can gather it.
    may_be_sharded = any(mesh.size > 1 for mesh in dispatch.meshes(aligned))
    if may_be_sharded or aligned.scores.size < 2 * chunk_size:
        return add_chunk(store, aligned)
    return chunks.fold(add_chunk, store, aligned, aligned.scores.shape, chunk_size)


def _add_chunk(spec: Spec, store: Limbs, aligned: Inputs, axis_name: Hashable | None) -> Limbs:
    batch, layout = accumulate.batch_of(spec, aligned), spec.layout
    places = _places(layout, layout.slots_of(spec.bins(batch)), batch)
    store = accumulate.add_side_sums(spec, store, batch, axis_name)
    num_rows = shapes.count_rows(batch.scores)
    # Inside `shard_map`, both limbs must depend on the batch, so that they vary over the same axes.
    can_add_in_place = axis_name is None and not dispatch.under_manual_axes()
    if can_add_in_place and batch.weights is not None:
        with jax.enable_x64(True):
            front, back = (limb.astype(jnp.float64) for limb in store)
            amounts = accumulate.amounts_of(batch).astype(jnp.float64)
            total = _add_in_place(layout, front + back, batch, places, amounts)
            store = stores.arrange(limbs.from_float64(total))
    elif can_add_in_place and num_rows <= stores.ROOM:
        front, back = _make_room(store, num_rows)
        store = _add_in_place(layout, front, batch, places, accumulate.amounts_of(batch)), back
    else:
        store = accumulate.add_histogram(layout, store, batch, places, axis_name)
    return store


def _places(layout: Layout, slots: Sequence[jax.Array], batch: Batch) -> list[jax.Array]:
    """Each row's place in each table. Two slots are routed together, as the halves of one word."""
    if len(slots) == 2:
        chex.assert_scalar_in(2 * layout.width, 0, 2**16)
        word = scatters.fusion_barrier(
            layout.route((slots[0] << 16) | slots[1], batch, repeat=0x10001)
        )
        routed = [word >> 16, word & 0xFFFF]
    else:
        routed = [layout.route(slot, batch) for slot in slots]
    # The places are written to memory, so narrow ones are faster.
    return [layout.place(x, batch, np.uint16 if layout.size < 2**16 else np.int32) for x in routed]


def _add_in_place(
    layout: Layout, slots: jax.Array, batch: Batch, places: list[jax.Array], amounts: jax.Array
) -> jax.Array:
    """Adds a batch to one array of the layout's shape, which must have the digits to hold it."""
    if 2 * amounts.size > layout.size:
        flat = slots.ravel() + scatters.histogram(places, amounts, layout.size).astype(slots.dtype)
    else:
        flat = scatters.scatter_add(slots.ravel(), places, amounts.astype(slots.dtype))
    return layout.with_totals(flat, accumulate.totals_of(layout, batch, amounts))


def _make_room(store: Limbs, num_rows: int) -> Limbs:
    """Carries, if the front limb could not count this many more rows exactly."""
    full = (jnp.abs(Layout.total(store[0])[:, 0]) > stores.ROOM - num_rows).any()
    # Unlike `lax.cond`, a loop of at most one turn does not copy the store.
    carried, _ = lax.while_loop(
        lambda loop: loop[1], lambda loop: (stores.carry(loop[0]), jnp.bool(False)), (store, full)
    )
    return carried
