import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import S, Y, binormal, close, every_source, nan_because, streamed, traced

import jaxauc

eager_and_jit = pytest.mark.parametrize(
    "compare", [jaxauc.compare, jax.jit(jaxauc.compare)], ids=["eager", "jit"]
)


def in_order(labels, scores):
    p, n = scores[labels, None], scores[None, ~labels]
    return (p > n) + (p == n) / 2


def standard_error(pairs):
    return np.sqrt(sum(pairs.mean(axis).var(ddof=1) / pairs.shape[1 - axis] for axis in (0, 1)))


@every_source
@pytest.mark.parametrize("level", [0.5, 0.95])
def test_interval_from_the_pairs_with_weights_as_frequencies(source, level):
    labels, scores = binormal(200)
    scores, weights = scores.round(1), np.arange(200) % 3
    pairs = in_order(labels.repeat(weights), scores.repeat(weights))
    expected = stats.norm.interval(level, pairs.mean(), standard_error(pairs))
    close(
        jaxauc.confidence_interval(source(labels, scores, weights), level=level, frequencies=True),
        expected,
    )


def test_the_95_percent_interval_covers_about_95_percent():
    labels, scores = (x.reshape(2000, 300) for x in binormal(600_000))
    lower, upper = jax.lax.map(
        lambda b: jaxauc.confidence_interval(streamed(*b, resolution="medium")), (labels, scores)
    )
    truth = stats.norm.cdf(1.2 / np.sqrt(2))
    assert 0.935 < np.mean((np.asarray(lower) <= truth) & (truth <= np.asarray(upper))) < 0.965


@every_source
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_weights_that_balance_the_classes_change_no_interval(source, scale):
    labels, scores = binormal(2000)
    scores = scores.round(2)
    weighted = source(labels, scores, scale * np.where(labels, 1, 100))
    close(jaxauc.confidence_interval(weighted), jaxauc.confidence_interval(source(labels, scores)))


@pytest.mark.parametrize("source", [jaxauc.exact, traced])
def test_sampling_weights_by_hand(source):
    labels, scores = binormal(200)
    scores, weights = scores.round(1), np.random.default_rng(1).lognormal(size=200)
    pairs = in_order(labels, scores)
    p, n = (weights[side] / weights[side].sum() for side in (labels, ~labels))
    auc = p @ pairs @ n
    variance = sum(
        w**2 @ (placement - auc) ** 2 / (1 - w @ w)
        for w, placement in ((p, pairs @ n), (n, p @ pairs))
    )
    expected = stats.norm.interval(0.95, auc, np.sqrt(variance))
    close(jaxauc.confidence_interval(source(labels, scores, weights)), expected)


def sampled(chance):
    """A state of rows that were kept with some chance, each weighted by its inverse."""

    def make(labels, z, key):
        first, second = jax.random.split(key)
        kept = chance(labels, z, jax.random.normal(first, z.shape))
        mask = jax.random.uniform(second, z.shape) < kept
        return streamed(labels, jax.nn.sigmoid(z), 1 / kept, mask=mask, resolution="medium")

    return make


def decayed(labels, z, key):
    def step(state, batch):
        return jaxauc.update(jaxauc.decay(state, 0.6), *batch), None

    batches = labels.reshape(8, -1), z.reshape(8, -1)
    return jax.lax.scan(step, jaxauc.init(resolution="medium"), batches)[0]


DESIGNS = {
    "down-sampled negatives": sampled(lambda y, z, noise: jnp.where(y, 1, 0.1)),
    "survey": sampled(lambda y, z, noise: jax.nn.sigmoid(noise)),
    "by score": sampled(lambda y, z, noise: jax.nn.sigmoid(1.5 * z).clip(0.1)),
    "balanced": lambda y, z, key: streamed(y, z, jnp.where(y, 50, 0.1), resolution="medium"),
    "decayed": decayed,
}


@pytest.mark.parametrize("design", DESIGNS)
def test_coverage_with_weights(design):
    runs = 1500
    rows = (x.reshape(runs, -1) for x in binormal(runs * 4000))
    lower, upper = jax.lax.map(
        lambda run: jaxauc.confidence_interval(DESIGNS[design](*run)),
        (*rows, jax.random.split(jax.random.key(0), runs)),
    )
    truth = stats.norm.cdf(1.2 / np.sqrt(2))
    assert 0.93 < np.mean((np.asarray(lower) <= truth) & (truth <= np.asarray(upper))) < 0.97


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_weights_whose_squares_a_state_cannot_hold(scale):
    state = streamed(Y, S, scale)
    nan_because("needs weights between", jaxauc.confidence_interval, state)
    nan_because("needs weights between", jaxauc.confidence_interval, jaxauc.decay(state, 1e-3))


@every_source
def test_one_positive_has_no_variance(source):
    nan_because("more than one row", jaxauc.confidence_interval, source([0, 0, 0, 1], S))


@eager_and_jit
def test_compare_from_the_pairs(compare):
    labels, a = binormal(200)
    a, b = a.round(1), np.int32(a + np.random.default_rng(1).normal(size=200))
    mask = np.arange(200) % 7 > 0
    pairs = in_order(labels[mask], a[mask]) - in_order(labels[mask], b[mask])
    z = pairs.mean() / standard_error(pairs)
    result = compare(labels, np.where(mask, a, np.nan), b[:, None], mask=mask, level=0.9)
    close(result.difference, pairs.mean())
    close(result.interval, stats.norm.interval(0.9, pairs.mean(), standard_error(pairs)))
    np.testing.assert_allclose([result.z, result.p_value], [z, 2 * stats.norm.sf(z)], rtol=2e-5)


@pytest.mark.parametrize(
    "compare", [jaxauc.compare, jax.jit(jaxauc.compare, static_argnames="num_labels")]
)
def test_compare_tests_each_label_alone(compare):
    labels, a = (x.reshape(-1, 3) for x in binormal(600))
    b = np.float32(a + np.random.default_rng(1).normal(size=a.shape))
    mask = a > -2
    together = compare(labels, a, b, mask=mask, num_labels=3)
    alone = jaxauc.compare(labels[:, 2], a[:, 2], b[:, 2], mask=mask[:, 2])
    close([x[2] for x in jax.tree.leaves(together)], jax.tree.leaves(alone), 2e-5)


def test_a_tiny_p_value():
    labels, a = binormal(4000, gap=2)
    result = jaxauc.compare(labels, a, a + 2 * np.random.default_rng(1).normal(size=4000))
    assert result.z > 19
    np.testing.assert_allclose(result.p_value, 2 * stats.norm.sf(float(result.z)), rtol=1e-4)
    assert result.p_value > 0


@eager_and_jit
def test_models_with_the_same_order(compare):
    assert compare(Y, S, 3 * S) == (0, (0, 0), 0, 1)


@eager_and_jit
def test_compare_gives_nan_and_the_cause(compare):
    for cause, rows in {
        "NaN score": (Y, S, S * np.float32([1, 1, 1, np.nan])),
        "no negatives": (np.ones(4), S, S),
        "more than one row": (np.arange(4) == 0, S, S),
        "no rows": (Y[:0], S[:0], S[:0]),
    }.items():
        if compare is jaxauc.compare:
            nan_because(cause, compare, *rows)
        else:
            assert np.isnan(jax.tree.leaves(compare(*rows))).all()
