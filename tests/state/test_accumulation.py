"""Every way of adding a batch gives the same sums, in time and memory that fit the batch."""

import functools

import jax
import numpy as np
import pytest
from jax.experimental import checkify
from support import S, Y, as_on, binormal, close, compilations, same, sigmoid

import jaxauc
from jaxauc import log_loss
from jaxauc._src.state import update as updating
from jaxauc._src.state.state import unpack


def slots(state):
    return sum(np.asarray(limb, float) for limb in jax.tree.leaves(state))


def rows(shape):
    """Labels and probabilities, with one bad label and one bad score."""
    labels, z = (x.reshape(shape) for x in binormal(np.prod(shape)))
    labels, scores = np.int32(labels), sigmoid(z)
    labels.flat[5], scores.flat[7] = -1, np.nan
    return labels, scores


def whole(state, *arrays, **keywords):
    """`update` of a batch in one piece, as it is added under jit."""
    return jax.jit(lambda *x, **k: jaxauc.update(*x, **k))(state, *arrays, **keywords)


STARTS = {
    "default": lambda: jaxauc.init(),
    "many labels": lambda: jaxauc.init(resolution="medium", num_labels=2, num_slices=40),
    "even": lambda: jaxauc.init(num_thresholds=200, num_labels=2),
    "custom": lambda: jaxauc.init(thresholds=np.linspace(0, 1, 300), soft_labels=True),
    "log loss": lambda: log_loss.init(num_labels=2),
    "log loss by slice": lambda: log_loss.init(num_slices=3),
}


@pytest.mark.slow
def test_an_accelerator_gives_the_sums_of_a_cpu():
    labels, scores = rows((150, 2))
    weights = np.float32(np.random.default_rng(0).lognormal(0, 5, 150))

    def cases():
        for name, start in STARTS.items():
            keywords = {"mask": np.arange(150) % 9 > 0}
            if unpack(start()).task.num_slices:
                keywords["slices"] = np.arange(150, dtype=np.int32) % 4
            for each in None, weights:
                state = whole(start(), labels, scores.round(2), each, **keywords)
                yield slots(state), 0 if each is None and "loss" not in name else 1e-6

    expected = list(cases())
    for platform in "cuda", "tpu":
        with as_on(platform):
            for (actual, rtol), (sums, _) in zip(cases(), expected, strict=True):
                np.testing.assert_allclose(actual, sums, rtol=rtol, err_msg=platform)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.slow
def test_a_small_batch_visits_only_its_own_slots(platform):
    """A state of 80 MB is neither copied nor passed over."""
    state, (labels, scores) = jaxauc.init(num_labels=80), rows((8, 80))
    batch = labels, scores.round(1), np.float32([2**23, 0.25, 0, 1, 3, 0.5, 2**-10, 7])
    spec = unpack(state).spec
    with as_on(platform):
        add = jax.jit(lambda *x: jaxauc.update(*x), donate_argnums=0).lower(state, *batch).compile()
    assert add.memory_analysis().temp_size_in_bytes < 2**20
    table, *_ = spec.layout.tables(slots(add(add(state, *batch), *batch)))
    bins, *_ = spec.grid.bins(batch[1][:, 9])
    for side in 0, 1:
        expected = np.bincount(bins, 2.0 * batch[2] * (labels[:, 9] == side), table.shape[-1])
        same(table[9, side], expected)


SHAPES = pytest.mark.parametrize(
    ("shape", "beside", "options"),
    [
        ((1001,), (1001,), {}),
        ((1024,), (), {}),
        ((333, 3), (333,), {"num_labels": 3}),
        ((2, 499), (2,), {"soft_labels": True}),
        ((1, 3, 5, 201), (1, 3, 1, 201), {"num_slices": 2}),
    ],
)


@SHAPES
@pytest.mark.slow
def test_chunks_add_up_to_the_whole(monkeypatch, shape, beside, options):
    weights = np.float32(1 + np.arange(np.prod(beside)) % 3).reshape(beside)
    (labels, scores), start = rows(shape), jaxauc.init(num_thresholds=4, **options)
    mask = np.float32(scores > 0.3)
    mask.flat[-40] = np.nan
    keywords = {"mask": mask, "slices": np.int32(scores > 0.5) if "num_slices" in options else None}
    expected = whole(start, labels, scores, weights, **keywords)
    monkeypatch.setattr(updating, "HOST_CHUNK", 128)
    same(jaxauc.update(start, labels, scores, weights, **keywords), expected)
    monkeypatch.setattr(updating, "LOOP_CHUNK", 128)
    with as_on("cpu"):
        same(whole(start, labels, scores, weights, **keywords), expected)


@pytest.mark.parametrize("options", [{"capacity": 900}, {"window": 300, "grouped": True}])
def test_a_buffer_takes_chunks_in_order(monkeypatch, options):
    monkeypatch.setattr(updating, "HOST_CHUNK", 128)
    batch, start = rows((7, 101)), jaxauc.init(**options)
    groups = np.arange(7, dtype=np.int32) if "grouped" in options else None
    same(jaxauc.update(start, *batch, groups=groups), whole(start, *batch, groups=groups))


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
    state = whole(jaxauc.init(), labels, scores)
    same(state, jaxauc.update(jaxauc.init(), labels, scores))
    close(jaxauc.totals(state), [labels.sum(), (~labels).sum(), 0], 0)


@pytest.mark.parametrize(
    "start", [jaxauc.init, functools.partial(jaxauc.init, capacity=400_000), log_loss.init]
)
@pytest.mark.slow
def test_host_batches_of_any_lengths_share_four_compilations(start):
    lengths = [0, *np.int64(np.geomspace(1, 100_000, 30))]
    labels, z = binormal(sum(lengths))
    batches = zip(*(np.split(x, np.cumsum(lengths)) for x in (labels, sigmoid(z))), strict=True)
    first = state = start()
    with compilations() as names:
        for batch in batches:
            state = jaxauc.update(state, *batch)
    assert names.count("jit(update)") <= 4 and len(names) <= 5
    close(jaxauc.totals(state), [labels.sum(), (~labels).sum(), 0], 0)
    close(jaxauc.totals(first), 0, 0)


def test_the_count_of_compilations_finds_one():
    with compilations() as names:
        jax.jit(lambda x: x + 1)(1)
    assert names == ["jit(<lambda>)"]


@pytest.mark.parametrize("start", [jaxauc.init, lambda: jaxauc.init(capacity=9), log_loss.init])
@pytest.mark.parametrize("keywords", [{}, {"weights": S, "mask": S > 0.2}])
@pytest.mark.slow
def test_checkify_finds_no_bad_index(start, keywords):
    checked = checkify.checkify(jaxauc.update, checkify.index_checks)
    error, state = checked(start(), Y, S, **keywords)
    assert error.get() is None
    same(jaxauc.totals(state), jaxauc.totals(jaxauc.update(start(), Y, S, **keywords)))
