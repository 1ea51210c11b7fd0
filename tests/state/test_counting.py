"""Nothing is lost, however long the stream and however it is cut."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics
from support import (
    S,
    Y,
    binormal,
    close,
    nan_because,
    pairwise_auc,
    same,
    sigmoid,
    streamed,
    traced,
)

import jaxauc
from jaxauc._src.state.state import unpack

grids = pytest.mark.parametrize("options", [{}, {"num_thresholds": 200}])


def largest_count(state):
    """The heaviest bin, in float64."""
    sums = unpack(state)
    return sums.spec.layout.tables(sum(np.asarray(limb, float) for limb in sums.store))[0].max()


@grids
@pytest.mark.parametrize("start", [2**22 - 4, 2**24, 2**32, 2**47])
@pytest.mark.parametrize("weights", [None, 1.0])
def test_single_rows_count_on_top_of_a_large_slot(options, start, weights):
    state = streamed([1], [0.5], float(start), **options)
    for _ in range(9):
        state = jaxauc.update(state, [1], [0.5], weights)
    assert largest_count(state) == start + 9
    assert jaxauc.totals(state).positives == np.float32(start + 9)


@grids
def test_single_rows_count_after_a_bare_sum(options):
    state = jax.tree.map(lambda x: x * 2**24, streamed([1], [0.5], **options))
    for _ in range(8):
        state = jaxauc.update(state, [1], [0.5])
    assert jaxauc.totals(state).positives == 2**24 + 8


@grids
@pytest.mark.parametrize("rows", [20_001, 1_000_001])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.slow
def test_a_long_stream_into_one_slot(options, rows, masked):
    steps, ones = 40_000_000 // rows, jnp.ones(rows)
    mask = jnp.arange(rows) > 1 if masked else None
    state = jax.lax.fori_loop(
        0, steps, lambda _, x: jaxauc.update(x, ones, ones, mask=mask), jaxauc.init(**options)
    )
    assert largest_count(state) == steps * (rows - 2 * masked)


def test_one_batch_past_2_to_the_24():
    rows = np.ones(2**24 + 3, bool)
    assert largest_count(streamed(rows, rows)) == 2**24 + 3


def test_a_state_that_jit_sees_as_a_constant():
    state = streamed([1], [0.5], 2.0**30)
    added = jax.jit(lambda weight: jaxauc.update(state, [1], [0.5], weight))(1.0)
    assert largest_count(added) == 2**30 + 1


def test_merge_is_exact():
    states = [streamed([1], [0.5], weight) for weight in (2.0**40, 1.0, 2.0**24, 3.0)]
    stacked = jax.tree.map(lambda *x: np.stack(x), *states)
    assert largest_count(jaxauc.merge(*states)) == 2**40 + 2**24 + 4
    same(jaxauc.merge(stacked, axis=0), jaxauc.merge(*states))


@pytest.mark.slow
def test_ten_million_weights_on_three_scores():
    labels, z = binormal(10**7)
    scores = np.float32([0.2, 0.5, 0.9])[np.digitize(z, [-0.5, 0.5])]
    state = streamed(labels, scores, np.full(10**7, 0.1, np.float32))
    counts = np.bincount(np.digitize(z, [-0.5, 0.5]) + 3 * labels)
    close(jaxauc.compute(state), pairwise_auc([0] * 3 + [1] * 3, np.tile([2, 5, 9], 2), counts))
    expected = [0.1 * labels.sum(), 0.1 * (~labels).sum(), 0]
    np.testing.assert_allclose(jaxauc.totals(state), expected, rtol=1e-6)


@grids
def test_any_batching_and_order_gives_the_same_bits(options):
    labels, z = binormal(60_000)
    scores = sigmoid(z)
    whole = streamed(labels, scores, **options)
    for size in 600, 20_000:
        order = np.random.default_rng(size).permutation(60_000).reshape(-1, size)
        state = jaxauc.init(**options)
        for rows in order:
            state = jaxauc.update(state, labels[rows], scores[rows])
        same(state, whole)
    same(jaxauc.merge(*(streamed(labels[r], scores[r], **options) for r in order)), whole)
    same(streamed(labels, scores, 1, **options), whole)


def test_decay_is_a_weight_on_the_past():
    labels, scores = (x.reshape(30, -1) for x in binormal(30_000))
    scores = scores + np.float32(np.linspace(1, -1, 30))[:, None] * labels
    state = jaxauc.init()
    for batch in zip(labels, scores, strict=True):
        state = jaxauc.update(jaxauc.decay(state, 0.8), *batch)
    weights = np.repeat(0.8 ** np.arange(30)[::-1], 1000)
    expected = metrics.roc_auc_score(labels.ravel(), scores.ravel(), sample_weight=weights)
    close(jaxauc.compute(state), expected, 2e-5)
    np.testing.assert_allclose(jaxauc.totals(state).positives, weights @ labels.ravel(), rtol=1e-6)


@pytest.mark.parametrize("factor", [0.6, 1e-7])
@pytest.mark.slow
def test_long_decay_ends_in_nan_and_is_right_until_then(factor):
    labels, scores = (
        np.stack(x, 1) for x in zip(binormal(999), binormal(999, 1, 0.01, 3), strict=True)
    )
    start = streamed(labels, scores, np.logspace(-3, 3, 999), num_labels=2, resolution="low")

    def step(state, _):
        values = jaxauc.compute(state), jaxauc.average_precision(state)
        return jaxauc.decay(state, factor), jnp.stack(values)

    end, values = jax.lax.scan(step, start, length=300)
    alive = np.asarray(values)[~np.isnan(values).any(1)]
    close(alive - alive[0], 0, 2e-6)
    assert np.isnan(values[len(alive) :]).all() and 3 <= len(alive) < 300
    nan_because("decayed away", jaxauc.compute, end)


@pytest.mark.parametrize("source", [streamed, traced])
def test_tiny_weights_give_the_value_or_the_cause(source):
    labels, scores = binormal(2000)
    scores, weights = scores.round(1), np.random.default_rng(0).uniform(0, 2, 2000)
    expected = metrics.average_precision_score(labels, scores, sample_weight=weights)
    close(jaxauc.average_precision(source(labels, scores, np.float32(1e-32 * weights))), expected)
    for scale, cause in (1e-37, "weighs so little"), (1e-40, "no rows"):
        nan_because(cause, jaxauc.compute, source(labels, scores, np.float32(scale * weights)))


def test_decay_keeps_a_state_of_tiny_weights():
    state = streamed(Y, S, 1e-22)
    same(jaxauc.decay(state, 1), state)
    assert jaxauc.compute(jaxauc.decay(state, 0.5)) == 0.75


@pytest.mark.slow
def test_a_class_that_stops_coming_decays_to_nan():
    def step(state, _):
        state = jaxauc.update(jaxauc.decay(state, 0.5), [0], [0.5])
        return state, jaxauc.compute(state)

    _, values = jax.lax.scan(step, streamed([1, 1], [0.25, 0.75], [1, 1e-3]), length=200)
    close(values[~np.isnan(values)], 1e-3 / 1.001)
    assert np.isnan(values[-1])


@pytest.mark.parametrize("factor", [-0.5, 1.5, np.nan])
def test_bad_decay_factors(factor):
    with pytest.raises(ValueError, match="factor must lie"):
        jaxauc.decay(jaxauc.init(), factor)
    state = jax.jit(jaxauc.decay)(streamed(Y, S), factor)
    nan_because("1 calls of `decay`", jaxauc.compute, state)


def test_small_weighted_batches_do_not_put_off_the_carry_of_plain_ones():
    """They visit only their own slots, so the count of rows that await a carry must survive."""

    def step(_, state):
        state = jaxauc.update(state, jnp.ones(2**20 + 1, bool), jnp.full(2**20 + 1, 0.75))
        return jaxauc.update(state, [0], [0.25], [0.5])

    state = jax.lax.fori_loop(0, 24, step, jaxauc.init(num_thresholds=50))
    close(jaxauc.totals(state), [24 * (2**20 + 1), 12, 0], 0)
