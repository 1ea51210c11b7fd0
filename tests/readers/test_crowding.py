"""A result that is off by more than 0.01 warns."""

import functools
import warnings

import families
import jax
import numpy as np
import pytest
from support import binormal, close, sigmoid, streamed

import jaxauc


def point(figure, **limits):
    return lambda x: getattr(jaxauc.operating_point(x, **limits), figure)


FIGURES = {
    "ROC AUC": jaxauc.compute,
    "average precision": jaxauc.average_precision,
    "PR area": functools.partial(jaxauc.compute, curve="PR"),
    "partial AUC": functools.partial(jaxauc.partial_auc, max_fpr=0.1),
    "equal error rate": jaxauc.equal_error_rate,
    "precision at k": functools.partial(jaxauc.precision_at_k, k=20),
    "TPR at an FPR": point("tpr", max_fpr=0.01),
    "FPR at a TPR": point("fpr", min_tpr=0.9),
    "recall at a precision": point("tpr", min_precision=0.8),
    "top k": point("precision", max_predicted=20),
    "best F1": point("f1", maximize="f1"),
    "best precision": point("precision", maximize="precision", min_tpr=0.5),
}
READERS = [
    *(jaxauc.compute, jaxauc.average_precision, jaxauc.equal_error_rate, jaxauc.roc_curve),
    *(jaxauc.pr_curve, jaxauc.confusion, jaxauc.confidence_interval, jaxauc.operating_point),
    functools.partial(jaxauc.partial_auc, max_fpr=0.5),
    functools.partial(jaxauc.operating_point, max_fpr=0.1),
    functools.partial(jaxauc.confusion, thresholds=np.float32(1.7e12)),
    functools.partial(jaxauc.precision_at_k, k=10_000),
]


@pytest.mark.parametrize("reader", READERS)
def test_crowded_scores_warn_and_true_ties_do_not(reader):
    labels, z = binormal(50_000)
    with pytest.warns(jaxauc.CrowdingWarning, match="`exact`") as caught:
        reader(streamed(labels, 1.7e12 + 1e6 * np.float64(z)))
    assert [warning.filename for warning in caught] == [__file__]
    for scores in z > 0, 1000 + z.round(), sigmoid(z + 2).clip(0, 0.95), sigmoid(40 * z), 0 * z:
        reader(streamed(labels, scores))
    # Here a leaf holds several floats, so only the hash bits show that these are ties.
    reader(streamed(labels, 3 ** z.round() * 1e-12))


def test_quantile_calibration_warns_of_crowded_scores():
    labels, z = binormal(50_000)
    state = streamed(labels, 0.37 + 2e-7 * z, resolution="low")
    with pytest.warns(jaxauc.CrowdingWarning):
        jaxauc.calibration(state, strategy="quantile")
    jaxauc.calibration(state)


@pytest.mark.parametrize("resolution", ["high", "medium", "low"])
@pytest.mark.parametrize("sigma", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_every_figure_is_right_or_warns(resolution, sigma):
    weights, num_wrong = np.float32(np.random.default_rng(0).lognormal(0, sigma, 30_000)), 0
    for name, (labels, scores) in families.unresolved(1, 30_000).items():
        state, result = (
            streamed(labels, scores, weights, resolution=resolution),
            jaxauc.exact(labels, scores, weights),
        )
        for figure, reader in FIGURES.items():
            (value, warned), (expected, _) = warns(reader, state), warns(reader, result)
            is_right = np.isclose(value, expected, rtol=0, atol=0.01, equal_nan=True)
            assert warned or is_right, (name, figure)
            num_wrong += not is_right
    assert num_wrong


def crowded_in(*places):
    """A state of two slices and 14 labels, which has crowded scores at these (slice, label)."""
    labels, z = (x.reshape(2, 2000, 14) for x in binormal(56_000))
    for number, label in places:
        z[number, :, label] = 1.7e12 + 1e6 * np.float64(z[number, :, label])
    start = jaxauc.init(num_slices=2, num_labels=14, resolution="medium")
    return jaxauc.update(start, labels, z, slices=np.arange(2))


def test_the_warning_names_the_labels_and_slices():
    state = crowded_in((1, 3), (1, 5))
    for average in None, "macro":
        with pytest.warns(jaxauc.CrowdingWarning, match=r"\(slice, label\) \(1, 3\), \(1, 5\), so"):
            jaxauc.compute(state, average=average)
    with pytest.warns(jaxauc.CrowdingWarning, match="for label 3, 5, so"):
        jaxauc.compute(jaxauc.select(state, slice=1), average=None)
    everywhere = crowded_in(*((0, label) for label in range(14)))
    with pytest.warns(jaxauc.CrowdingWarning, match=r"\(0, 9\), ... \(14 in all\)"):
        jaxauc.compute(everywhere)
    with pytest.warns(jaxauc.CrowdingWarning, match="for slice 0, so"):
        jaxauc.compute(everywhere, average="micro")


def test_a_summary_gives_one_warning_with_its_names():
    state = jaxauc.select(crowded_in((1, 3)), label=[2, 3])
    names = {"label_names": ["cat", "dog"], "slice_names": ["web", "app"]}
    with pytest.warns(jaxauc.CrowdingWarning) as caught:
        jaxauc.summary(state, readers={"eer": jaxauc.equal_error_rate}, level=None, **names)
    assert len(caught) == 1
    assert "for (slice 'app', label 'dog'), (slice 'all', label 'dog'), so" in str(
        caught[0].message
    )


def warns(reader, state):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return reader(state), any(w.category is jaxauc.CrowdingWarning for w in caught)


@pytest.mark.parametrize("resolution", ["high", "medium", "low"])
@pytest.mark.parametrize(
    ("rows", "sigma", "seed"),
    [(200_000, 0, 0), (200_000, 3, 0), (300, 0, 0), (300, 3, 0), *((3000, 3, i) for i in range(4))],
)
@pytest.mark.slow
def test_an_unresolved_result_is_right_or_warns(resolution, rows, sigma, seed):
    weights = np.float32(np.random.default_rng(seed).lognormal(0, sigma, rows))
    for name, (labels, scores) in families.unresolved(seed, rows).items():
        state = streamed(labels, scores, weights, resolution=resolution)
        for reader in jaxauc.compute, jaxauc.average_precision:
            value, warned = warns(reader, state)
            assert warned or abs(value - reader(jaxauc.exact(labels, scores, weights))) <= 0.01, (
                name
            )


@pytest.mark.slow
def test_chance_errors_of_many_labels_cancel_and_crowding_does_not():
    labels, scores = families.few_positives(50)["cosines"]
    state = streamed(labels, scores, num_labels=50)
    assert warns(functools.partial(jaxauc.average_precision, average=None), state)[1]
    assert not warns(jaxauc.average_precision, state)[1]
    labels, z = (x.reshape(-1, 500) for x in binormal(500_000))
    assert warns(
        jaxauc.compute, streamed(labels, 1000 + z / 500, num_labels=500, resolution="low")
    )[1]


@pytest.mark.slow
def test_nothing_warns_under_jit():
    labels, z = binormal(1000)
    state = streamed(labels, 1.7e12 + 1e6 * np.float64(z))
    value, warned = warns(jaxauc.compute, state)
    assert warned
    close(jax.jit(jaxauc.compute)(state), value)


def test_a_few_strays_above_a_heavy_tie_warn_when_they_decide_the_top_k():
    labels, scores, _ = families.families(5)["sigmoid twice"]
    assert (scores == scores.max()).sum() > 100
    with pytest.warns(jaxauc.CrowdingWarning):
        jaxauc.operating_point(streamed(labels, scores), max_predicted=100)


def test_a_tie_that_was_looked_up_is_in_no_doubt():
    """There are too many ties to divide every bin, and each threshold lies just above one."""
    labels, z = binormal(2000)
    scores = np.float32(sigmoid(z).round(2))
    thresholds = np.nextafter(np.unique(scores), np.float32(1))
    counts = jaxauc.confusion(streamed(labels, scores), thresholds)
    close(counts.tp, (scores[labels] >= thresholds[:, None]).sum(1), 0)
