import functools

import jax
import numpy as np
import pytest
import simulations
from scipy import stats
from sklearn import metrics
from support import S, Y, binormal, close, nan_because, sigmoid

import jaxauc
from jaxauc import log_loss
from jaxauc._src.readers.intervals import student_critical

LABELS, SCORES = binormal(400)


def folded(labels, scores, folds, weights=None, **options):
    return jaxauc.update(jaxauc.init(**options), labels, scores, weights, slices=folds)


def by_definition(figure, folds, level=0.95):
    """`figure` takes the mask of the rows that it may use."""
    partial = np.array([figure(folds != fold) for fold in np.unique(folds)])
    error = np.sqrt((len(partial) - 1) * partial.var())
    return stats.t.interval(level, len(partial) - 1, figure(folds >= 0), error)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("used", [2, 5])
def test_against_scikit_learn_with_weights_and_empty_folds(transform, used):
    folds, scores = 1 + np.arange(400) % used, sigmoid(SCORES).round(2)
    weights = np.random.default_rng(0).lognormal(size=400)
    state = folded(
        LABELS, scores, folds, weights, num_slices=7, thresholds=np.arange(100) / 100 + 0.005
    )
    loss = log_loss.update(log_loss.init(num_slices=7), LABELS, scores, weights, slices=folds)

    def reader(state, loss):
        return {"auc": jaxauc.compute(state), "loss": log_loss.compute(loss)}

    ends = transform(functools.partial(jaxauc.jackknife, reader))(state, loss, level=0.9)
    for name, oracle in ("auc", metrics.roc_auc_score), ("loss", metrics.log_loss):
        expected = by_definition(
            lambda kept, f=oracle: f(LABELS[kept], scores[kept], sample_weight=weights[kept]),
            folds,
            0.9,
        )
        close([ends.lower[name], ends.upper[name]], expected, 2e-6)


def test_each_label_of_the_default_grid():
    labels, scores, folds = LABELS.reshape(-1, 2), SCORES.reshape(-1, 2), np.arange(200) % 10
    state = folded(labels, scores, folds, num_slices=10, num_labels=2)
    ends = jaxauc.jackknife(functools.partial(jaxauc.compute, average=None), state)
    expected = by_definition(lambda x: metrics.roc_auc_score(labels[x, 1], scores[x, 1]), folds)
    close([end[1] for end in ends], expected, 1e-4)


@pytest.mark.slow
def test_coverage_on_clustered_rows():
    close(simulations.of_jackknife(), 0.945, 0.025)


@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 0.999])
def test_students_quantile(level):
    dof = np.array([1, 1.5, 2, 3, 4.7, 19, 60, 1e3, 1e9])
    expected = stats.t.isf((1 - level) / 2, dof)
    np.testing.assert_allclose(student_critical(np.array(level), dof), expected, rtol=2e-5)
    traced = jax.jit(student_critical)(np.float32(level), np.float32(dof))
    np.testing.assert_allclose(traced, expected, rtol=2e-4)


def test_too_few_folds_give_nan_and_the_cause():
    for cause, labels, folds in [
        ("fewer than two slices", Y, [1, 1, 1, 1]),
        ("rows in several slices", Y, [0, 1, 2, 1]),
        ("slice id out of range", Y, [0, 1, 2, 3]),
        ("no positives", 0 * Y, [0, 1, 2, 1]),
    ]:
        nan_because(cause, jaxauc.jackknife, jaxauc.compute, folded(labels, S, folds, num_slices=3))


def test_bad_arguments():
    two, three = jaxauc.init(num_slices=2), jaxauc.init(num_slices=3)
    for states in [], [jaxauc.init()], [two, three], [jaxauc.init(num_slices=1)]:
        with pytest.raises(ValueError, match="num_slices"):
            jaxauc.jackknife(lambda *x: 0, *states)
    with pytest.raises(TypeError, match="bootstrap"):
        jaxauc.jackknife(jaxauc.compute, jaxauc.exact(Y, S))
    with pytest.raises(TypeError, match="each of the 2 states"):
        jaxauc.jackknife(jaxauc.compute, two, two)
    with pytest.raises(ValueError, match="level"):
        jaxauc.jackknife(jaxauc.compute, two, level=1)


def test_leaving_out_the_only_positives_leaves_no_rounding_behind():
    weights = np.random.default_rng(0).lognormal(0, 8, 400)
    folds = np.where(LABELS, 0, np.arange(400) % 3)
    state = folded(LABELS, sigmoid(SCORES), folds, weights, num_slices=3, num_thresholds=9)
    nan_because("rows in several slices", jaxauc.jackknife, jaxauc.compute, state)


def test_light_folds_survive_the_removal_of_a_heavy_one():
    state = folded([0, 1] * 3, [0.3] * 6, [0, 0, 1, 1, 2, 2], [2.0**45] * 2 + [1] * 4, num_slices=3)
    with pytest.warns(UserWarning, match="no spread"):
        close(jaxauc.jackknife(jaxauc.compute, state), 0.5)
