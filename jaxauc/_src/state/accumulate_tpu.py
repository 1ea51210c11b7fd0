"""The same sums as `accumulate`, with no scatter or gather, which a TPU takes one row at a time.

It is for speed only.
"""

import functools
from collections.abc import Hashable

import jax
import jax.numpy as jnp

from jaxauc._src.inputs import shapes
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.numerics import kernels, products
from jaxauc._src.numerics.collectives import psum
from jaxauc._src.numerics.limbs import Limbs
from jaxauc._src.numerics.scatters import Entries
from jaxauc._src.state import accumulate
from jaxauc._src.state import store as stores
from jaxauc._src.state.entries import amounts_of, batch_of, side_sums
from jaxauc._src.state.spec import Spec


def add(spec: Spec, store: Limbs, inputs: Inputs, axis_name: Hashable | None) -> Limbs:
    """As `accumulate.add`."""
    if not kernels.is_known(inputs.scores.size):
        return accumulate.add(spec, store, inputs, axis_name)
    batch, layout = batch_of(spec, shapes.align(spec.task, inputs)), spec.layout
    amounts, num_slices = amounts_of(batch), spec.task.num_slices or 1
    slices = jnp.zeros(batch.scores.shape, jnp.int32) if batch.slices is None else batch.slices

    def by_problem(places: jax.Array | int, amounts: jax.Array, size: int) -> Limbs:
        """A histogram of `size` places for each label of each slice."""
        entries = Entries(jnp.asarray(slices * size + places), amounts)
        return jax.tree.map(
            lambda x: x.reshape(-1, num_slices, size).swapaxes(0, 1).reshape(-1, size),
            products.histogram(entries, num_slices * size),
        )

    def add_up(values: jax.Array) -> jax.Array:
        rounded, remainder = (limb[:, 0].astype(values.dtype) for limb in by_problem(0, values, 1))
        return rounded + remainder

    addend = layout.spread(side_sums(spec, batch, amounts, functools.partial(jax.tree.map, add_up)))
    for slot in layout.slots_of(spec.bins(batch)):
        routed = layout.route(slot, batch).astype(jnp.int32)
        table = by_problem(routed, amounts, 2 * layout.width)
        # Only counts of invalid rows share a slot, so this rounds nothing.
        addend = jax.tree.map(lambda a, b: a + b.reshape(layout.shape), addend, table)
    return stores.add(store, psum(addend, axis_name))
