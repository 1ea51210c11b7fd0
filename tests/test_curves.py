import functools
import itertools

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
    close_or_nan,
    every_source,
    exact_sources,
    nan_because,
    same,
    sigmoid,
    streamed,
    traced,
)

import jaxauc
from jaxauc._src.readers import points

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
    precision, recall, thresholds = metrics.precision_recall_curve(labels, scores)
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


@every_source
@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, (3, 1)),
        ({"max_fpr": 0}, (1, 0)),
        ({"max_fpr": 0.2}, (3, 1)),
        ({"max_fpr": 0.6}, (3, 1)),
        ({"min_tpr": 0.5}, (3, 1)),
        ({"min_tpr": 1}, (4, 4)),
        ({"min_precision": 0.75}, (3, 1)),
        ({"min_precision": 0.5}, (4, 4)),
        ({"min_precision": 0.5, "max_fpr": 0.5, "min_tpr": 0.1}, (3, 1)),
    ],
)
def test_operating_points_by_hand(source, limits, expected):
    x = source([1, 0, 1, 1, 0, 0, 0, 1, 0], np.arange(9, 0, -1))
    point = jaxauc.operating_point(x, **limits)
    assert (point.tp, point.fp) == expected
    assert point.thresholds == 10 - sum(expected)


@every_source
def test_limits_that_no_threshold_meets(source):
    nan_because("no threshold meets", jaxauc.operating_point, source(Y, S), max_fpr=0, min_tpr=1)


@every_source
def test_a_limit_that_is_met_exactly(source):
    for negatives in range(30, 60):
        x = source([0, 1, 0], [3, 2, 1], [3, 41, negatives - 3])
        assert jaxauc.operating_point(x, max_fpr=3 / negatives, min_tpr=1).fp == 3


@every_source
def test_a_precision_that_no_threshold_meets(source):
    x = source([0, 1, 0, 1, 0, 0], np.arange(6, 0, -1))
    nan_because("no threshold meets", jaxauc.operating_point, x, min_precision=0.9)


@every_source
@pytest.mark.parametrize("number", [float, np.float32, jnp.float32])
def test_a_limit_that_was_computed(source, number):
    x = source([0] * 10 + [1] * 10, [*range(9), 30, *range(10, 20)])
    for rest in 0.9, 1 - 0.1:
        assert jaxauc.operating_point(x, max_fpr=1 - number(rest)).tpr == 1
    assert jaxauc.operating_point(x, max_fpr=number(0.09999)).tpr == 0
    assert jaxauc.operating_point(x, min_tpr=number(0.1) * 3).fp == 1


@pytest.mark.parametrize("source", [streamed, traced])
def test_limits_hold_with_the_division_of_a_gpu(source, monkeypatch):
    """There, `a / b` is about `a * (1 / b)`, and 41 / 41 is under 1."""
    rows = np.arange(100) >= 59, np.arange(100.0)
    monkeypatch.setattr(
        points, "ratio", lambda a, b: a * (np.float32(1 - 2**-23) / jnp.where(a == 0, 1, b))
    )
    with jax.default_matmul_precision("float32"):  # Another mode, so that all is traced again.
        x = source(*rows)
        assert jax.jit(lambda x: jaxauc.confusion(x, 59.0).tpr)(x) < 1
        point = jaxauc.operating_point(x, min_tpr=1, min_precision=1, max_fpr=0)
    assert (point.tp, point.fp) == (41, 0)


@every_source
def test_a_threshold_from_one_class_alone(source):
    scores = np.arange(1, 101)
    point = jaxauc.operating_point(source(0 * scores, scores), max_fpr=0.05)
    assert (point.thresholds, point.fp) == (96, 5)
    point = jaxauc.operating_point(source(scores > 0, scores), min_tpr=0.95)
    assert (point.thresholds, point.tp) == (6, 95)


@every_source
def test_best_precision_at_a_recall_and_best_f1(source):
    x = source([0, 1, 1, 0, 1, 1, 1, 1, 1, 1, 0, 0], np.arange(12, 0, -1))
    close(jaxauc.operating_point(x, min_tpr=0.25, maximize="precision").precision, 0.8)
    close(jaxauc.operating_point(x, maximize="f1").f1, 16 / 18)
    close(jaxauc.operating_point(x, max_fpr=0.25, maximize="f1").f1, 4 / 11)


@pytest.mark.parametrize("certain", [False, True])
def test_float64_scores_reach_the_threshold_that_they_round_up_to(certain):
    labels = np.repeat([1, 0], 1000)
    for score in 0.9986, *np.linspace(0.99, 0.9999, 30):
        state = streamed(labels, np.where(labels, score, 0.5))
        assert 0.5 < float(jaxauc.operating_point(state, certain=certain).thresholds) <= score


@every_source
def test_equal_error_rate(source):
    labels, scores = np.repeat([0, 1], 3), np.tile([1, 2, 3], 2)
    close(jaxauc.equal_error_rate(source(labels, scores, [6, 3, 1, 1, 3, 6])), 0.25)
    for scores, expected in (Y, 0), (1 - Y, 1), (0 * Y, 0.5), (S, 0.5):
        close(jaxauc.equal_error_rate(source(Y, scores)), expected)


def test_tpr_at_a_rare_fpr():
    labels, z = binormal(2_000_000, prevalence=0.01, gap=3)
    state = streamed(labels, sigmoid(z))
    fpr, tpr, _ = metrics.roc_curve(labels, sigmoid(z))
    point = jaxauc.operating_point(state, max_fpr=1e-4)
    assert point.fpr <= 1e-4
    close(point.tpr, tpr[fpr <= 1e-4].max(), 2e-3)
    close(jaxauc.partial_auc(state, 1e-3), metrics.roc_auc_score(labels, z, max_fpr=1e-3), 1e-4)


@every_source
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_top_k(source, transform):
    labels, scores = binormal(300)
    budgets, ranked = np.array([1, 7, 50, 299, 300, 999]), labels[np.argsort(-scores)]
    top = transform(jaxauc.operating_point)(source(labels, scores), max_predicted=budgets)
    precision = np.array([ranked[:k].mean() for k in budgets])
    close([top.tp + top.fp, top.precision], [budgets.clip(max=300), precision])
    close(top.lift, precision / labels.mean())
    close(top.accuracy, [metrics.accuracy_score(ranked, np.arange(300) < k) for k in budgets])


@every_source
def test_a_budget_splits_no_tie_and_joins_other_limits(source):
    x = source([1, 0, 1, 0, 1], [5, 4, 3, 3, 1], [0.1, 0.2, 0.3, 0.3, 1])
    with pytest.warns(jaxauc.NaNWarning, match="selects no rows"):
        point = jaxauc.operating_point(x, max_predicted=[0, 0.3, 0.8, 0.9])
    close([point.tp, point.fp], [[0, 0.1, 0.1, 0.4], [0, 0.2, 0.2, 0.5]])
    close(jaxauc.operating_point(x, max_predicted=0.8, min_precision=0.3)[1:3], [0.1, 0])
    nan_because("no threshold", jaxauc.operating_point, x, max_predicted=0.8, min_tpr=0.5)
    for budget in -1, np.nan:
        with pytest.raises(ValueError, match="max_predicted must"):
            jaxauc.operating_point(x, max_predicted=budget)


def test_top_k_of_a_long_stream():
    labels, scores = binormal(200_000, prevalence=0.02, gap=2)
    budgets, ranked = np.array([100, 5000, 60_000]), labels[np.argsort(-scores)]
    top = jaxauc.operating_point(streamed(labels, scores), max_predicted=budgets)
    close(top.tp + top.fp, budgets - 0.5, 0.5)
    close(top.precision, [ranked[:k].mean() for k in budgets], 1e-3)


@every_source
def test_a_top_k_that_selects_no_rows_has_no_precision(source):
    x = source([0, 0, 0, 0, 1], [9, 9, 9, 9, 1])
    with pytest.warns(jaxauc.NaNWarning, match="selects no rows.*precision_at_k"):
        top = jaxauc.operating_point(x, max_predicted=2)
    assert np.isnan([top.precision, top.lift]).all() and top.tpr == 0
    point = jaxauc.operating_point(x, max_fpr=0.5)
    nan_because("selects no rows", lambda: point.precision)
    nan_because("selects no rows", lambda: point.lift)
    close(jaxauc.precision_at_k(x, 2), 0, 0)


def test_the_top_k_of_an_empty_slice():
    state = jaxauc.update(jaxauc.init(num_slices=2), [0, 1], [1, 2], slices=0)
    with pytest.warns(jaxauc.NaNWarning, match="no rows for slice 1"):
        close_or_nan(jaxauc.operating_point(state, max_predicted=1).precision, [1, np.nan])
    with pytest.warns(jaxauc.NaNWarning, match="no rows for slice 1"):
        close_or_nan(jaxauc.precision_at_k(state, 1), [1, np.nan])


@every_source
def test_precision_at_k_is_the_mean_over_all_orders_of_a_tie(source):
    labels, scores = np.array([1, 0, 1, 0, 0]), np.array([9, 5, 5, 5, 1])
    orders = [labels[[0, *tie, 4]] for tie in itertools.permutations([1, 2, 3])]
    ks = np.array([[1, 2, 3], [4, 5, 99]])
    expected = [[np.mean([order[:k].mean() for order in orders]) for k in row] for row in ks]
    x = source(labels, scores)
    close(jaxauc.precision_at_k(x, ks), expected)
    close(jax.jit(jaxauc.precision_at_k)(x, 2), 2 / 3)
    close(jaxauc.precision_at_k(source(labels, scores, [0.5, 1, 2, 1, 1]), 2.5), (0.5 + 1) / 2.5)
    for k in 0, -1, np.nan, []:
        with pytest.raises(ValueError, match=r"k must|k needs"):
            jaxauc.precision_at_k(x, k)


@pytest.mark.parametrize("source", [streamed, buffered])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_float64_score_reaches_its_own_threshold(source, wrap):
    labels, scores = np.array([0, 0, 1, 1, 1]), np.array([0.1, 0.2, 0.3, 0.3, 0.9])
    curve = wrap(jaxauc.roc_curve)(source(labels, scores))
    selected = scores >= np.float64(curve.thresholds)[:, None]
    close(selected[:, labels == 1].mean(1), curve.tpr)
    close(selected[:, labels == 0].mean(1), curve.fpr)
    assert 0.2 < float(jaxauc.operating_point(source(labels, scores), min_tpr=1).thresholds) <= 0.3
