"""Arrays of limits, thinned curves and the PR-gain area."""

import jax
import keras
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
)

import jaxauc

LABELS, LOGITS = binormal(400)
TIED = LOGITS.round(1)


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


@pytest.mark.parametrize("method", ["interpolation", "minoring", "majoring"])
@pytest.mark.parametrize("sign", [1, -1])
def test_only_the_keras_metric_gives_the_pr_gain_of_keras(method, sign, standard_promotion):
    scores, weights = sigmoid(sign * LOGITS), np.float32(np.arange(400) % 3)
    metric = keras.metrics.AUC(curve="PRGAIN", summation_method=method)
    ours = jaxauc.keras.AUC(200, curve="prgain", summation_method=method)
    close(ours(LABELS, scores, weights), metric(LABELS, scores, weights))


def gain_area(labels, scores):
    """Flach and Kull's definition: trapezoids from the point where the recall gain is 0."""
    fpr, tpr, _ = metrics.roc_curve(labels, scores, drop_intermediate=False)
    share = np.mean(labels)
    after = np.searchsorted(tpr, share)
    crossing = np.interp(share, tpr[after - 1 : after + 1], fpr[after - 1 : after + 1])
    fpr, tpr = np.r_[crossing, fpr[after:]], np.r_[share, tpr[after:]]
    return np.trapezoid(1 - fpr / tpr, 1 - share / (1 - share) * (1 - tpr) / tpr)


@every_source
def test_pr_gain_at_every_score(source):
    for scores in TIED, -TIED, np.sign(TIED):
        close(
            jaxauc.compute(source(LABELS, scores), curve="PRGAIN"), gain_area(LABELS, scores), 2e-6
        )
    close(jaxauc.compute(source(LABELS, 0 * TIED), curve="PRGAIN"), 0)
    close(jaxauc.compute(source(LABELS, LABELS), curve="PRGAIN"), 1)
    nan_because("no negatives", jaxauc.compute, source(LABELS | True, scores), curve="PRGAIN")
    with pytest.raises(ValueError, match="curve must be"):
        jaxauc.bounds(source(LABELS, scores), curve="PRGAIN")
