"""Single points of the curve: operating points, top-k and the equal error rate."""

import itertools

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
    close_or_nan,
    every_source,
    may_be_in_doubt,
    nan_because,
    sigmoid,
    streamed,
    traced,
)

import jaxauc
from jaxauc._src.readers import points

LABELS, LOGITS = binormal(400)
TIED = LOGITS.round(1)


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
@pytest.mark.slow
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
@pytest.mark.slow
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


@every_source
@may_be_in_doubt
def test_an_array_of_limits(source):
    limits = np.linspace(0, 1, 10).reshape(2, 5)
    fpr, tpr, _ = metrics.roc_curve(LABELS, TIED, drop_intermediate=False)
    expected = np.where(fpr <= limits[..., None], tpr, 0).max(-1)
    close(jaxauc.operating_point(source(LABELS, TIED), max_fpr=limits).tpr, expected)


def test_limits_broadcast_and_each_is_met_or_not_on_its_own():
    x = jaxauc.exact(np.stack([Y, 1 - Y], 1), np.stack([S, S], 1), num_labels=2)
    expected = [[0.5, 0.5, 1], [np.nan, np.nan, 0.5]]
    with pytest.warns(jaxauc.NaNWarning, match="no threshold meets"):
        close_or_nan(jaxauc.operating_point(x, max_fpr=[0, 0.2, 0.5], min_tpr=0.5).tpr, expected)
    traced = jax.jit(lambda limits: jaxauc.operating_point(x, max_fpr=limits, min_tpr=0.5).tpr)
    close_or_nan(traced(np.array([0, 1.5, 0.5]))[0], [0.5, np.nan, 1])
    for limits in [0.1, 1.5], []:
        with pytest.raises(ValueError, match=r"must lie in|at least one"):
            jaxauc.operating_point(x, max_fpr=limits)
