"""A result that is off by more than 0.01 warns."""

import functools
import warnings

import families
import jax
import numpy as np
import pytest
from support import binormal, close, sigmoid, streamed

import jaxauc

READERS = [
    *(jaxauc.compute, jaxauc.average_precision, jaxauc.equal_error_rate, jaxauc.roc_curve),
    functools.partial(jaxauc.partial_auc, max_fpr=0.5),
    functools.partial(jaxauc.operating_point, max_fpr=0.1),
    functools.partial(jaxauc.confusion, thresholds=np.float32(1.7e12)),
    jaxauc.confidence_interval,
]


@pytest.mark.parametrize("reader", READERS)
def test_crowded_scores_warn_and_true_ties_do_not(reader):
    labels, z = binormal(50_000)
    with pytest.warns(jaxauc.CrowdingWarning, match="`exact`") as caught:
        reader(streamed(labels, 1.7e12 + 1e6 * np.float64(z)))
    assert [warning.filename for warning in caught] == [__file__]
    for scores in z > 0, 1000 + z.round(), sigmoid(z + 2).clip(0, 0.95), sigmoid(40 * z), 0 * z:
        reader(streamed(labels, scores))
    # Where a leaf holds several floats, the signs still show a tie.
    reader(streamed(labels, sigmoid(z + 2).clip(0, 0.95) * 1e-9))


def warns(reader, state):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return reader(state), any(w.category is jaxauc.CrowdingWarning for w in caught)


@pytest.mark.parametrize("resolution", ["high", "medium", "low"])
@pytest.mark.parametrize(
    ("rows", "sigma", "seed"),
    [(200_000, 0, 0), (200_000, 3, 0), (300, 0, 0), (300, 3, 0), *((3000, 3, i) for i in range(4))],
)
def test_an_unresolved_result_is_right_or_warns(resolution, rows, sigma, seed):
    weights = np.float32(np.random.default_rng(seed).lognormal(0, sigma, rows))
    for name, (labels, scores) in families.unresolved(seed, rows).items():
        state = streamed(labels, scores, weights, resolution=resolution)
        for reader in jaxauc.compute, jaxauc.average_precision:
            value, warned = warns(reader, state)
            assert warned or abs(value - reader(jaxauc.exact(labels, scores, weights))) <= 0.01, (
                name
            )


def test_chance_errors_of_many_labels_cancel_and_crowding_does_not():
    labels, scores = families.few_positives(50)["cosines"]
    state = streamed(labels, scores, num_labels=50)
    assert warns(functools.partial(jaxauc.average_precision, average=None), state)[1]
    assert not warns(jaxauc.average_precision, state)[1]
    labels, z = (x.reshape(-1, 500) for x in binormal(500_000))
    assert warns(
        jaxauc.compute, streamed(labels, 1000 + z / 500, num_labels=500, resolution="low")
    )[1]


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
