import jax
import numpy as np
import pytest
from sklearn import metrics
from support import S, Y, binormal, nan_because, same, sigmoid

import jaxauc
from jaxauc import log_loss


def state_of(*rows, mask=None, from_logits=False):
    return log_loss.update(log_loss.init(from_logits=from_logits), *rows, mask=mask)


def assert_loss(state, expected):
    np.testing.assert_allclose(log_loss.compute(state), expected, rtol=1e-6)


@pytest.mark.parametrize("from_logits", [False, True])
def test_agrees_with_scikit_learn(from_logits):
    labels, logits = binormal(1000)
    weights = np.random.default_rng(0).random(1000)
    state = state_of(
        labels, logits if from_logits else sigmoid(logits), weights, from_logits=from_logits
    )
    assert_loss(state, metrics.log_loss(labels, sigmoid(np.float64(logits)), sample_weight=weights))


@pytest.mark.parametrize("rows", [10**4, 10**7])
def test_a_hundred_million_rows(rows):
    labels, z = binormal(rows, prevalence=0.03)
    scores = np.where(z > 1, np.float32(0.3), np.float32(1e-3))
    y, s = jax.device_put((labels, scores))
    state = jax.lax.fori_loop(
        0, 10**8 // rows, lambda _, x: log_loss.update(x, y, s), log_loss.init()
    )
    assert_loss(state, -np.log(np.where(labels, scores, 1 - np.float64(scores))).mean())


def test_probabilities_are_clipped_and_logits_are_not():
    assert_loss(state_of([1, 0], [0.0, 1.0]), 23 * np.log(2))
    assert_loss(state_of([1, 0], [-500, 300], from_logits=True), 400)
    assert_loss(state_of([1], [30], from_logits=True), np.exp(-30))
    assert_loss(state_of([1, 0], [np.inf, -np.inf], from_logits=True), 0)
    assert_loss(state_of([1, 1], [0, -np.inf], from_logits=True), np.inf)


def test_padding_merge_and_reset():
    padded = state_of([*Y, -100], [*S, np.nan], mask=[1, 1, 1, 1, 0])
    merged = log_loss.merge(state_of(Y[:2], S[:2]), state_of(Y[2:], S[2:, None]))
    for state in padded, merged:
        assert_loss(state, -np.log(0.9 * 0.3 * 0.4 * 0.8) / 4)
    assert jaxauc.totals(state_of([0, 1, 1, 2], S, [1, 2, 3, 4])) == (5, 1, 1)
    same(log_loss.reset(merged), log_loss.init())


def test_decay_is_a_weight_on_the_past():
    state = log_loss.update(jaxauc.decay(state_of([1], [0.5]), 0.25), [0], [0.75])
    assert_loss(state, (0.25 * np.log(2) + np.log(4)) / 1.25)
    assert jaxauc.totals(state) == (0.25, 1, 0)


def test_bad_input():
    nan_because("no rows", log_loss.compute, log_loss.init())
    nan_because("from_logits=True", log_loss.compute, state_of(Y, 3 * S))
    nan_because("swapped", log_loss.compute, state_of(S, Y))
    nan_because("float32 holds", log_loss.compute, state_of(Y, S, 3e38))
    with pytest.raises(ValueError, match="NaN weight"):
        jaxauc.check(state_of(Y, S, -1))
    with pytest.raises(ValueError, match=r"log_loss\.init"):
        log_loss.update(jaxauc.init(), Y, S)
    with pytest.raises(ValueError, match=r"with `jaxauc\.log_loss`"):
        jaxauc.compute(log_loss.init())
    with pytest.raises(ValueError, match="same settings"):
        log_loss.merge(log_loss.init(), log_loss.init(from_logits=True))
