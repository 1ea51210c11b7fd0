import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics
from support import (
    S,
    Y,
    awkward,
    binormal,
    buffered,
    close,
    every_source,
    exact_sources,
    nan_because,
    same,
    streamed,
    traced,
)

import jaxauc

LABELS, LOGITS = binormal(400)
TIED = LOGITS.round(1)
SOURCES = {
    "high": streamed,
    "low": functools.partial(streamed, resolution="low"),
    "custom": functools.partial(streamed, thresholds=[-1, 0, 0.37, 0.5, 1]),
    "even": functools.partial(streamed, num_thresholds=9),
    "exact": jaxauc.exact,
    "traced": traced,
}


def assert_counts_follow(counts, labels, scores, weights, xp=np):
    thresholds = np.ravel(counts.thresholds)
    predicted = np.asarray(xp.asarray(scores)[None] >= xp.asarray(thresholds)[:, None], np.float32)
    positives, negatives = weights * labels, weights * ~labels
    tp, fp = predicted @ positives, predicted @ negatives
    expected = tp, fp, negatives.sum() - fp, positives.sum() - tp
    for actual, count in zip(counts[1:], expected, strict=True):
        np.testing.assert_array_equal(np.ravel(actual), count)


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.slow
def test_a_returned_threshold_gives_the_returned_counts(name):
    for seed in range(40):
        labels, scores, weights = awkward(seed)
        weights = np.ceil(weights).clip(max=1000)
        scores = scores.clip(0, 1) if name == "even" else scores
        x = SOURCES[name](labels, scores, weights)
        confusion = functools.partial(jaxauc.confusion, x, certain=True)
        everywhere = confusion()
        thresholds = np.asarray(everywhere.thresholds)
        assert (thresholds[1:] <= thresholds[:-1]).all()
        assert_counts_follow(everywhere, labels, scores, weights)
        assert_counts_follow(everywhere, labels, scores, weights, xp=jnp)
        given = np.append(scores[:20], [-np.inf, -7, 0.123, np.inf])
        assert_counts_follow(confusion(given), labels, scores, weights)
        assert_counts_follow(jaxauc.operating_point(x, certain=True), labels, scores, weights)
        same(confusion(thresholds), everywhere)


@exact_sources
def test_curves_agree_with_scikit_learn(source):
    labels, scores = binormal(200)
    x = source(labels, scores)
    close(jaxauc.roc_curve(x), metrics.roc_curve(labels, scores, drop_intermediate=False))
    precision, recall, thresholds = metrics.precision_recall_curve(labels, np.float64(scores))
    close(jaxauc.pr_curve(x), (precision[::-1], recall[::-1], [np.inf, *thresholds[::-1]]))


@every_source
def test_a_weighted_curve_runs_from_corner_to_corner_and_never_back(source):
    labels, scores = binormal(50_000)
    x = source(labels, scores, np.random.default_rng(0).lognormal(0, 3, 50_000))
    fpr, tpr, _ = jaxauc.roc_curve(x)
    assert (fpr[0], tpr[0], fpr[-1], tpr[-1]) == (0, 0, 1, 1)
    assert (np.diff(fpr) >= 0).all() and (np.diff(tpr) >= 0).all()
    close(np.trapezoid(tpr, fpr), jaxauc.compute(x), 1e-4)


@every_source
def test_rates_by_hand(source):
    counts = jaxauc.confusion(source(Y, S, [1, 3, 2, 1]), [[0.3, 0.5, 2]])
    close(counts[1:], [[[4, 1, 0]], [[2, 2, 0]], [[1, 1, 3]], [[0, 3, 4]]])
    close(counts.tpr, [[1, 1 / 4, 0]])
    close(counts.fpr, [[2 / 3, 2 / 3, 0]])
    close([counts.recall, counts.specificity], [[[1, 1 / 4, 0]], [[1 / 3, 1 / 3, 1]]])
    close(counts.precision, [[2 / 3, 1 / 3, 1]])
    close(counts.f1, [[4 / 5, 2 / 7, 0]])


@pytest.mark.parametrize("certain", [False, True])
def test_float64_scores_reach_the_threshold_that_they_round_up_to(certain):
    labels = np.repeat([1, 0], 1000)
    for score in 0.9986, *np.linspace(0.99, 0.9999, 30):
        state = streamed(labels, np.where(labels, score, 0.5))
        assert 0.5 < float(jaxauc.operating_point(state, certain=certain).thresholds) <= score


@pytest.mark.parametrize("source", [streamed, buffered])
@pytest.mark.parametrize(
    "wrap", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.slow)], ids=["eager", "jit"]
)
def test_a_float64_score_reaches_its_own_threshold(source, wrap):
    labels, scores = np.array([0, 0, 1, 1, 1]), np.array([0.1, 0.2, 0.3, 0.3, 0.9])
    curve = wrap(jaxauc.roc_curve)(source(labels, scores))
    selected = scores >= np.float64(curve.thresholds)[:, None]
    close(selected[:, labels == 1].mean(1), curve.tpr)
    close(selected[:, labels == 0].mean(1), curve.fpr)
    assert 0.2 < float(jaxauc.operating_point(source(labels, scores), min_tpr=1).thresholds) <= 0.3


def distinct_points(curve):
    return sorted(set(zip(*np.float64(curve[:2]).round(6), strict=True)))


@every_source
@pytest.mark.parametrize("curve", [jaxauc.roc_curve, jaxauc.pr_curve])
def test_a_short_curve_keeps_every_point(source, curve):
    x = source([*Y, 0], [*S, 0.7], [1, 1000, 1, 1, 1])
    thin = curve(x, max_points=6)
    assert len(thin.thresholds) == 6
    assert distinct_points(thin) == distinct_points(curve(x))


@pytest.mark.parametrize("source", [streamed, jaxauc.exact])
@pytest.mark.parametrize("curve", [jaxauc.roc_curve, jaxauc.pr_curve])
def test_a_long_curve_keeps_its_shape(source, curve):
    labels, z = (x.reshape(-1, 2) for x in binormal(20_000, prevalence=0.1))
    x = source(labels, np.where(np.abs(z) < 0.3, 0, z), num_labels=2)
    for label in range(2):
        whole, thin = (np.float64(curve(x, max_points=n))[:, label] for n in (None, 100))
        assert thin.shape == (3, 100) and (thin[2, :-1] >= thin[2, 1:]).all()
        close(thin[:2, [0, -1]], whole[:2, [0, -1]])
        distance = np.abs(whole[:2, :, None] - thin[:2, None]).sum(0)
        close(distance.min(0), 0)
        assert distance.min(1).max() <= np.abs(np.diff(whole[:2])).sum() / 99


def test_max_points_is_checked():
    with pytest.raises(ValueError, match="at least 2"):
        jaxauc.roc_curve(jaxauc.init(), max_points=1)
    nan_because("no rows", lambda x: jaxauc.roc_curve(x, max_points=5)[:2], jaxauc.init())
