import jax
import jax.numpy as jnp
import numpy as np
import pytest
import simulations
from scipy import special, stats
from support import (
    S,
    Y,
    binormal,
    close,
    clustered,
    every_source,
    nan_because,
    sigmoid,
    streamed,
    traced,
)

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
        jaxauc.confidence_interval(
            source(labels, scores, weights), level=level, frequencies=True, method="wald"
        ),
        expected,
    )


@every_source
def test_the_default_is_students_interval_on_the_logit_scale(source):
    labels, scores = binormal(60, prevalence=0.15)
    pairs = in_order(labels, scores.round(1))
    parts = np.array([pairs.mean(1 - axis).var(ddof=1) / pairs.shape[axis] for axis in (0, 1)])
    dof, auc = parts.sum() ** 2 / (parts**2 / (np.array(pairs.shape) - 1)).sum(), pairs.mean()
    ends = stats.t.interval(0.9, dof, special.logit(auc), parts.sum() ** 0.5 / auc / (1 - auc))
    close(
        jaxauc.confidence_interval(source(labels, scores.round(1)), level=0.9), special.expit(ends)
    )


@every_source
@pytest.mark.parametrize(("slope", "hits"), [(1, 8), (0, 4), (-1, 0)])
def test_with_no_variance_it_is_wilsons_interval(source, slope, hits):
    x = source(np.arange(30) >= 22, np.float32(slope * np.arange(30) / 7))
    close(jaxauc.confidence_interval(x), stats.binomtest(hits, 8).proportion_ci(method="wilson"))


@pytest.mark.parametrize(
    ("positives", "negatives", "auc", "least"),
    [(20, 20, 0.99, 0.94), (20, 20, 0.8, 0.94), (100, 100, 0.99, 0.92), (5, 500, 0.8, 0.92)],
)
def test_coverage_on_small_samples(positives, negatives, auc, least):
    assert least < simulations.of_delong(positives, negatives, auc) < 0.985


def test_an_unknown_method():
    with pytest.raises(ValueError, match="method must be one of"):
        jaxauc.confidence_interval(jaxauc.init(), method="delong")


@pytest.mark.slow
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
    close(jaxauc.confidence_interval(source(labels, scores, weights), method="wald"), expected)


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
@pytest.mark.slow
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


@eager_and_jit
def test_compare_with_weights_by_hand(compare):
    labels, a, b, _ = clustered(0, 40, gaps=(1, 0.5))
    weights = np.float32(np.random.default_rng(1).lognormal(size=200))
    pairs = in_order(labels, a.round(1)) - in_order(labels, b)
    p, n = (weights[side] / weights[side].sum(dtype=float) for side in (labels, ~labels))
    gap = p @ pairs @ n
    variance = sum(w**2 @ (x - gap) ** 2 / (1 - w @ w) for w, x in ((p, pairs @ n), (n, p @ pairs)))
    for scale in 1, 1e-9:
        result = compare(labels, a.round(1), b, scale * weights)
        close([result.difference, result.z], [gap, gap / variance**0.5], 1e-5)


@eager_and_jit
@pytest.mark.slow
def test_compare_with_clusters_by_obuchowskis_formula(compare):
    labels, a, b, users = clustered(0, 40, gaps=(1, 0.5))
    pairs = in_order(labels, a) - in_order(labels, b)
    (m, n), gap = pairs.shape, pairs.mean()
    of_p = np.bincount(users[labels], pairs.mean(1) - gap, 40)
    of_n = np.bincount(users[~labels], pairs.mean(0) - gap, 40)
    with_p, with_n = len(set(users[labels])), len(set(users[~labels]))
    s10, s01 = with_p / (with_p - 1) / m * of_p @ of_p, with_n / (with_n - 1) / n * of_n @ of_n
    variance = s10 / m + s01 / n + 2 * (40 / 39 * of_p @ of_n) / (m * n)
    close(compare(labels, a, b, clusters=1000 - 7 * users).z, gap / variance**0.5, 1e-5)
    close(compare(labels, a, b, clusters=np.arange(200)).z, compare(labels, a, b).z, 1e-5)
    padded = (np.r_[x, x[:3]] for x in (labels, a, b))
    result = compare(*padded, mask=np.arange(203) < 200, clusters=np.r_[users, 50, 51, 52])
    close(result.z, gap / variance**0.5, 1e-5)


@pytest.mark.slow
def test_compare_rejects_a_true_null_one_time_in_twenty():
    *ours, ignoring_clusters = simulations.of_compare()
    close(ours, 0.055, 0.015)
    assert ignoring_clusters > 0.1


def test_compare_refuses_bad_clusters():
    nan_because("more than one cluster", jaxauc.compare, Y, S, -S, clusters=[1, 2, 3, 2])
    for clusters in S, [1, 2]:
        with pytest.raises(ValueError, match="clusters must"):
            jaxauc.compare(Y, S, S, clusters=clusters)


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


def test_decay_alone_changes_no_interval():
    state = streamed(*binormal(500), np.random.default_rng(1).lognormal(size=500))
    close(jaxauc.confidence_interval(jaxauc.decay(state, 0.3)), jaxauc.confidence_interval(state))


def test_a_state_finds_where_the_heavy_rows_lie():
    """The low scores were sampled sparsely, and so weigh more."""
    labels, scores = binormal(3000)
    rows = labels, scores, np.where(scores < -1, 20, 1)
    ours, expected = (
        np.diff(jaxauc.confidence_interval(f(*rows))) for f in (streamed, jaxauc.exact)
    )
    close(ours / expected, 1, 0.04)


def downsampled(scores_of):
    """Rows of which one in 20 of those with a low score was kept, with a weight of 20."""
    rng = np.random.default_rng(0)
    labels = rng.random(100_000) < 0.1
    scores = rng.normal(size=100_000) + 3 * labels
    kept = (scores >= 1) | (rng.random(100_000) < 0.05)
    return labels[kept], scores_of(scores[kept]), np.where(scores[kept] < 1, 20.0, 1)


@pytest.mark.parametrize("scale", [1, 0.3])
@pytest.mark.parametrize(
    ("scores_of", "options"),
    [(lambda z: z.round(2), {}), (np.floor, {}), (sigmoid, {"num_thresholds": 200})],
    ids=["rounded", "ratings", "fixed grid"],
)
def test_no_interval_where_the_heavy_rows_cannot_be_found(scores_of, options, scale):
    labels, scores, weights = downsampled(scores_of)
    state = streamed(labels, scores, scale * weights, **options)
    nan_because("jackknife.*buffer", jaxauc.confidence_interval, state)
    with pytest.warns(jaxauc.NaNWarning, match="jackknife.*no interval"):
        assert jaxauc.summary(state)["roc_auc_lower"] == [None]
    by_class = streamed(labels, scores, np.where(labels, 1, 20 * scale + 0.1), **options)
    close(
        jaxauc.confidence_interval(by_class),
        jaxauc.confidence_interval(streamed(labels, scores, **options)),
        1e-5,
    )
