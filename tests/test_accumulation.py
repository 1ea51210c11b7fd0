"""The CPU's way of adding a batch gives what the portable way does."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from support import binormal, close, same, sigmoid

import jaxauc
from jaxauc._src.grids.default import RESOLUTIONS
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.inputs.options import Task
from jaxauc._src.state import accumulate, accumulate_cpu
from jaxauc._src.state.auc import AucSpec
from jaxauc._src.state.state import unpack


def assert_both_ways_agree(state, inputs):
    sums = unpack(state)

    def slots(way):
        add = jax.jit(functools.partial(way.add, sums.spec, axis_name=None))
        return sum(np.asarray(limb, float) for limb in add(add(sums.store, inputs), inputs))

    same(slots(accumulate_cpu), slots(accumulate))


def rows(shape):
    labels, z = (x.reshape(shape) for x in binormal(np.prod(shape)))
    labels, scores = np.int32(labels), sigmoid(z)
    labels.flat[5], scores.flat[7] = -1, np.nan
    return labels, scores


@pytest.mark.parametrize(
    "start",
    [
        lambda: jaxauc.init(),
        lambda: jaxauc.init(resolution="low", num_labels=20),
        lambda: jaxauc.init(num_thresholds=9),
    ],
)
@pytest.mark.parametrize("extra", ["plain", "mask", "weights"])
def test_in_place_and_portable(start, extra):
    whole = np.float32(np.arange(100) % 5)[:, None]
    extras = {"plain": {}, "mask": {"mask": whole > 0}, "weights": {"weights": whole / 4}}
    assert_both_ways_agree(start(), Inputs(*rows((100, 20)), **extras[extra]))


@pytest.mark.parametrize(
    ("shape", "beside", "options"),
    [
        ((1001,), (1001,), {}),
        ((1024,), (), {}),
        ((333, 3), (333,), {"num_labels": 3}),
        ((2, 499), (2,), {}),
        ((1, 3, 5, 201), (1, 3, 1, 201), {}),
    ],
)
def test_chunks_add_up_to_the_whole(monkeypatch, shape, beside, options):
    monkeypatch.setattr(accumulate_cpu, "CHUNK_SIZE", 128)
    weights = np.float32(1 + np.arange(np.prod(beside)) % 3).reshape(beside)
    labels, scores = rows(shape)
    assert_both_ways_agree(
        jaxauc.init(num_thresholds=4, **options), Inputs(labels, scores, weights, scores > 0.3)
    )


@pytest.mark.parametrize(
    ("shape", "beside"),
    [((2**26,), None), ((1, 512, 512, 256), None), ((3, 20_000_001), (3,)), ((2**25, 2), (2**25,))],
)
def test_scratch_memory_does_not_depend_on_the_shape(shape, beside):
    batch = jax.ShapeDtypeStruct(shape, np.float32)
    mask = None if beside is None else jax.ShapeDtypeStruct(beside, bool)
    program = jax.jit(jaxauc.update).lower(jaxauc.init(), batch, batch, mask=mask).compile()
    assert program.memory_analysis().temp_size_in_bytes < 32 * 2**20


def test_a_batch_of_several_chunks():
    labels, scores = (x.reshape(2, 3, -1) for x in binormal(3_000_006))
    state = jaxauc.update(jaxauc.init(), labels, scores)
    pieces = zip(labels.reshape(6, -1), scores.reshape(6, -1), strict=True)
    same(state, sum(jaxauc.update(jaxauc.init(), *piece) for piece in pieces))
    close(jaxauc.totals(state), [labels.sum(), (~labels).sum(), 0], 0)


def test_a_grid_too_wide_for_the_packed_word_is_refused():
    spec = AucSpec(dataclasses.replace(RESOLUTIONS["high"], residues=61), Task())
    store = (np.zeros(spec.layout.shape, np.float32),) * 2
    with pytest.raises(AssertionError, match="65536"):
        accumulate_cpu.add(spec, store, Inputs(*jax.device_put(rows((9,)))), None)
