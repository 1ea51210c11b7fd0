import jax
import numpy as np
import pytest
from scipy import stats
from support import S, Y, binormal, close, every_source, nan_because, streamed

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
    close(jaxauc.confidence_interval(source(labels, scores, weights), level=level), expected)


def test_the_95_percent_interval_covers_about_95_percent():
    labels, scores = (x.reshape(2000, 300) for x in binormal(600_000))
    lower, upper = jax.lax.map(lambda b: jaxauc.confidence_interval(streamed(*b)), (labels, scores))
    truth = stats.norm.cdf(1.2 / np.sqrt(2))
    assert 0.935 < np.mean((np.asarray(lower) <= truth) & (truth <= np.asarray(upper))) < 0.965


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
