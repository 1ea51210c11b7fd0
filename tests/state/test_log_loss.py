import jax
import numpy as np
import pytest
from sklearn import metrics
from support import S, Y, binormal, close, nan_because, same, sigmoid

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
@pytest.mark.slow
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
    nan_because("no negatives", log_loss.normalized_entropy, state_of([1, 1], [0.5, 0.6]))


def entropy_ratio(labels, scores, weights):
    base = np.full(len(labels), np.average(labels, weights=weights))
    loss, baseline = (metrics.log_loss(labels, x, sample_weight=weights) for x in (scores, base))
    return loss / baseline


@pytest.mark.parametrize(
    ("reader", "oracle"),
    [
        (log_loss.compute, lambda y, s, w: metrics.log_loss(y, s, sample_weight=w)),
        (log_loss.normalized_entropy, entropy_ratio),
    ],
)
@pytest.mark.slow
def test_labels_slices_and_decay(reader, oracle):
    labels, logits = (x.reshape(300, 2) for x in binormal(600))
    slices, old = np.arange(300) % 3, np.arange(300) < 100
    state = log_loss.init(from_logits=True, num_labels=2, num_slices=3)
    state = log_loss.decay(log_loss.update(state, labels, logits, mask=old, slices=slices), 0.25)
    state = log_loss.update(state, labels, logits, mask=~old, slices=slices)

    rows = labels, sigmoid(np.float64(logits)), np.where(old, 0.25, 1)[:, None].repeat(2, 1)
    each = np.array([[oracle(*(x[i::3, j] for x in rows)) for j in range(2)] for i in range(3)])
    positives = [(labels * rows[2])[i::3].sum(0) for i in range(3)]
    for average, expected in {
        None: each,
        "macro": each.mean(1),
        "weighted": np.average(each, 1, positives),
        "micro": [oracle(*(x[i::3].ravel() for x in rows)) for i in range(3)],
    }.items():
        close(jax.jit(reader, static_argnames="average")(state, average=average), expected)
    close(reader(jaxauc.pool(jaxauc.select(state, label=1))), oracle(*(x[:, 1] for x in rows)))


def test_normalized_entropy_of_the_base_rate_is_one_however_rare():
    close(log_loss.normalized_entropy(state_of([1, 0], [1e-6, 1e-6], [1, 999_999])), 1)
