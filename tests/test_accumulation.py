"""Every way of adding a batch gives what the portable way does."""

import functools
import re

import jax
import numpy as np
import pytest
from support import binormal, close, same, sigmoid

import jaxauc
from jaxauc import log_loss
from jaxauc._src.inputs.conversion import Inputs
from jaxauc._src.numerics import products
from jaxauc._src.state import accumulate, accumulate_cpu, accumulate_tpu
from jaxauc._src.state.state import unpack


def slots_after_two_batches(way, state, inputs):
    sums = unpack(state)
    add = jax.jit(functools.partial(way.add, sums.spec, axis_name=None))
    return sum(np.asarray(limb, float) for limb in add(add(sums.store, inputs), inputs))


def assert_both_ways_agree(state, inputs):
    same(*(slots_after_two_batches(way, state, inputs) for way in (accumulate_cpu, accumulate)))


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
    "start",
    [
        lambda: jaxauc.init(),
        lambda: jaxauc.init(resolution="low", num_labels=2, num_slices=3),
        lambda: jaxauc.init(num_thresholds=200, num_labels=2),
        lambda: jaxauc.init(thresholds=np.linspace(0, 1, 300)),
        lambda: log_loss.init(num_labels=2),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_tpus_way(monkeypatch, start, weighted):
    monkeypatch.setattr(products, "CHUNK_SIZE", 2**17)
    state, rng = start(), np.random.default_rng(0)
    task, (labels, scores) = unpack(state).task, rows((700, 2))
    weights = np.float32(rng.lognormal(0, 5, 700)) if weighted else None
    slices = rng.integers(4, size=700, dtype=np.int32) if task.num_slices else None
    inputs = Inputs(labels, scores.round(2), weights, rng.random(700) < 0.9, slices)
    actual, expected = (
        slots_after_two_batches(x, state, inputs) for x in (accumulate_tpu, accumulate)
    )
    are_counts = not weighted and "grid" in next(iter(state.counts))
    np.testing.assert_allclose(actual, expected, rtol=0 if are_counts else 1e-6)

    program = jax.jit(lambda state, x: jaxauc.update(state, *x[:3], mask=x.mask, slices=x.slices))
    text = program.trace(state, inputs).lower(lowering_platforms=("tpu",)).as_text()
    assert "stablehlo.compare" in text and not re.search("stablehlo.(scatter|gather)", text)


def test_the_tpus_way_does_not_drift():
    weights = np.float32(np.r_[1, np.full(100_000, 3e-8)])
    inputs = Inputs(np.ones(100_001, bool), np.full(100_001, 0.5, np.float32), weights)
    for thresholds in 9, 400:
        state = jaxauc.init(num_thresholds=thresholds)
        slots = slots_after_two_batches(accumulate_tpu, state, inputs)
        np.testing.assert_allclose(
            slots[0, 1, :thresholds].sum(), 2 * weights.sum(dtype=float), 1e-6
        )


@pytest.mark.parametrize("way", [accumulate, accumulate_cpu])
def test_a_small_batch_visits_only_its_own_slots(way):
    """And a state of 80 MB is neither copied nor passed over."""
    state, (labels, scores) = jaxauc.init(num_labels=80), rows((8, 80))
    weights = np.float32([2**23, 0.25, 0, 1, 3, 0.5, 2**-10, 7])
    inputs, sums = Inputs(labels, scores.round(1), weights), unpack(state)
    add = jax.jit(functools.partial(way.add, sums.spec, axis_name=None), donate_argnums=0)
    assert add.lower(sums.store, inputs).compile().memory_analysis().temp_size_in_bytes < 2**20
    coarse, *_ = sums.spec.layout.tables(slots_after_two_batches(way, state, inputs))
    bins, *_ = sums.spec.grid.bins(inputs.scores[:, 9])
    for side in 0, 1:
        expected = np.bincount(bins, 2.0 * weights * (labels[:, 9] == side), coarse.shape[-1])
        same(coarse[9, side], expected)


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


def test_chunks_of_slices_and_soft_labels(monkeypatch):
    monkeypatch.setattr(accumulate_cpu, "CHUNK_SIZE", 256)
    labels, scores = rows((1001,))
    inputs = Inputs(np.float32(labels / 2), scores, slices=np.arange(1001, dtype=np.int32) % 3)
    assert_both_ways_agree(jaxauc.init(num_thresholds=4, num_slices=2, soft_labels=True), inputs)
