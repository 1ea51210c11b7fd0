import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import calibration, metrics
from support import (
    S,
    Y,
    binormal,
    buffered,
    close,
    close_or_nan,
    every_source,
    exact_sources,
    nan_because,
    sigmoid,
    streamed,
)

import jaxauc


def by_definition(labels, chances, weights=None, num_bins=10):
    edges = (np.arange(1, num_bins) / num_bins).astype(np.asarray(chances).dtype)
    bins, chances = np.searchsorted(edges, chances), np.float64(chances)
    weights = np.ones(len(labels)) if weights is None else np.float64(weights)
    weight, hits, expected = (
        np.bincount(bins, weights * x, num_bins) for x in (1, labels, chances)
    )
    with np.errstate(invalid="ignore"):
        curve = expected / weight, hits / weight, weight
    ece = np.abs(expected - hits).sum() / weight.sum()
    brier = metrics.brier_score_loss(labels, chances, sample_weight=weights)
    return jaxauc.Calibration(*curve, ece, brier, expected.sum() / hits.sum())


@exact_sources
def test_equals_scikit_learn(source):
    labels, z = binormal(300)
    scores = sigmoid(2 * np.float64(z)).round(2)  # Many lie on an edge.
    observed, predicted = calibration.calibration_curve(
        labels, scores, n_bins=10, strategy="uniform"
    )
    result = jaxauc.calibration(source(labels, scores))
    close(result[:2], [predicted, observed])
    close(result.brier, metrics.brier_score_loss(labels, scores))


@exact_sources
@pytest.mark.parametrize("num_bins", [1, 2, 500])
def test_logits_and_weights(source, num_bins):
    labels, z = binormal(300)
    z[:4], weights = [0, np.inf, -np.inf, 0], np.float32(np.arange(300) % 4)
    result = jaxauc.calibration(source(labels, z, weights), from_logits=True, num_bins=num_bins)
    expected = by_definition(labels, sigmoid(np.float64(z)), weights, num_bins)
    for field, value in zip(result, expected, strict=True):
        close_or_nan(field, value)


def test_quantile_edges_are_at_the_quantiles():
    for rows, num_bins in itertools.product([13, 61, 301, 1000], range(1, 21)):
        labels, z = binormal(rows)
        scores = sigmoid(np.float64(z))
        edges = np.sort(scores)[np.arange(1, num_bins) * (rows - 1) // num_bins]
        result = jaxauc.calibration(
            jaxauc.exact(labels, scores), num_bins=num_bins, strategy="quantile"
        )
        close(result.weight, np.bincount(np.searchsorted(edges, scores), minlength=num_bins), 0)


@every_source
@pytest.mark.slow
def test_quantile_bins_are_the_same_under_jit(source):
    x = source([0, 1, 0, 1, 0, 1, 1], np.linspace(0.1, 0.9, 7, dtype=np.float32))
    read = functools.partial(jaxauc.calibration, num_bins=3, strategy="quantile")
    # The bins have the scores (3, 7, 11), (15, 19) and (23, 27), over 30, and 1, 1 and 2 positives.
    expected = (abs(21 / 30 - 1) + abs(34 / 30 - 1) + abs(50 / 30 - 2)) / 7
    close([read(x).ece, jax.jit(read)(x).ece], expected)


@pytest.mark.parametrize(
    "source", [buffered, jaxauc.exact, streamed, functools.partial(streamed, resolution="low")]
)
def test_a_round_score_on_an_edge_belongs_below_it(source):
    close(jaxauc.calibration(source([1, 1, 0, 0], [0.6, 0.6, 0.65, 0.65])).ece, 0.525, 1e-5)
    for num_bins in 5, 10, 20:
        scores = np.arange(1, num_bins + 1) / num_bins
        result = jaxauc.calibration(source(scores > 0.5, scores), num_bins=num_bins)
        close(result.weight, 1, 0)


def test_the_advice_covers_log_probabilities():
    x = jaxauc.exact([0, 1], np.log([0.2, 0.7]))
    nan_because("from_logits=True.*log-probabilities.*exponential", jaxauc.calibration, x)


@every_source
@pytest.mark.parametrize(("rows", "digits"), [(301, 7), (300, 7), (300, 1), (4, 7)])
def test_quantile_bins_equal_scikit_learns(source, rows, digits):
    labels, z = binormal(rows, 1)
    scores = np.float32(sigmoid(z - 1).round(digits))
    within = 1e-4 if source is streamed else 1e-6
    for num_bins in 1, 5, 10:
        observed, predicted = calibration.calibration_curve(
            labels, np.float64(scores), n_bins=num_bins, strategy="quantile"
        )
        result = jaxauc.calibration(source(labels, scores), num_bins=num_bins, strategy="quantile")
        has_rows = np.asarray(result.weight) > 0
        close([np.asarray(x)[has_rows] for x in result[:2]], [predicted, observed], within)


@pytest.mark.parametrize("source", [streamed, jaxauc.exact])
@pytest.mark.slow
def test_quantile_bins_show_what_even_bins_hide(source):
    """The model is six times too high on its lower rows, and too low by as much on the rest."""
    rng = np.random.default_rng(0)
    scores = np.float32(sigmoid(rng.normal(-5, 0.3, 200_000)))
    labels = rng.random(200_000) < scores * np.where(scores < np.median(scores), 1 / 6, 1.5)
    order = scores.argsort().reshape(10, -1)
    expected = np.abs(scores[order].mean(1) - labels[order].mean(1)).mean()
    x = source(labels, scores)
    result = jax.jit(lambda x: jaxauc.calibration(x, strategy="quantile"))(x)
    close(result.weight, 20_000, 1)
    close(result.ece, expected, 2e-5)
    assert expected > 10 * jaxauc.calibration(x).ece


@exact_sources
def test_quantile_bins_have_equal_weight_at_any_scale(source):
    labels, z = binormal(300)
    scores, weights = sigmoid(z), 1 + np.arange(300) % 3
    repeated = jaxauc.exact(labels.repeat(weights), scores.repeat(weights))
    expected = jaxauc.calibration(repeated, strategy="quantile")
    for scale in 1, 1e-3:
        result = jaxauc.calibration(source(labels, scores, scale * weights), strategy="quantile")
        close(result[:2], expected[:2], 1e-5)


def test_quantile_bins_keep_a_fixed_grids_bin_whole():
    state = streamed([0, 0, 1, 1], [0.1, 0.1, 0.15, 0.9], thresholds=[0.2])
    close(jaxauc.calibration(state, num_bins=2, strategy="quantile").weight, [3, 1])


def bfloat16(x):
    return np.float32(x.astype(jnp.bfloat16))


@pytest.mark.parametrize(
    ("scores_of", "from_logits", "is_discrete"),
    [
        (lambda z: sigmoid(1.5 * z), False, False),
        (lambda z: sigmoid(z - 4), False, False),
        (lambda z: sigmoid(12 * z), False, False),
        (lambda z: 0.5 + 1e-4 * z, False, False),
        (lambda z: np.where(z < 0, 0, sigmoid(z)), False, False),
        (lambda z: bfloat16(sigmoid(1.5 * z)), False, True),
        (lambda z: sigmoid(1.5 * z).round(2), False, True),
        (lambda z: sigmoid(1.5 * z).round(1), False, True),
        (lambda z: 2 * z, True, False),
        (lambda z: bfloat16(2 * z), True, True),
    ],
)
def test_a_default_state_is_within_1e_4(scores_of, from_logits, is_discrete):
    rng = np.random.default_rng(0)
    scores = np.float32(scores_of(rng.normal(size=200_000)))
    chances = sigmoid(np.float64(scores)) if from_logits else scores
    labels = rng.random(len(scores)) < 0.02 + 0.9 * chances
    result = jaxauc.calibration(streamed(labels, scores), from_logits=from_logits)
    expected = by_definition(labels, chances)
    close(result[3:], expected[3:], 1e-4)
    heavy = expected.weight > 5000
    close(result.predicted[heavy], expected.predicted[heavy], 1e-4)
    # Counts do not say which rows of a spread bin are above an edge: some tens could be either.
    unknown = 0 if is_discrete else 25
    close(result.weight, expected.weight, unknown + 0.05)
    close(np.nan_to_num(result.observed - expected.observed) * expected.weight, 0, unknown + 0.05)


def test_bfloat16_on_the_medium_grid_keeps_one_half_below_its_edge():
    labels, z = binormal(200_000)
    scores = bfloat16(sigmoid(z))
    result = jaxauc.calibration(streamed(labels, scores, resolution="medium"), num_bins=2)
    close(result.weight, by_definition(labels, scores, num_bins=2).weight, 0.05)


def test_a_fixed_grid_spreads_rows_between_its_thresholds():
    state = streamed([0, 1, 1, 1], [0.1, 0.1, 0.9, 0.9], thresholds=[0.2])
    result = jax.jit(lambda x: jaxauc.calibration(x, num_bins=5))(state)
    close(result.weight, [2, 0.5, 0.5, 0.5, 0.5])
    close(result.observed, [0.5, 1, 1, 1, 1])
    close(result.predicted, [0.1, 0.3, 0.5, 0.7, 0.9])
    close([result.ece, result.ratio], [0.4, 1.4 / 3])


@every_source
def test_bad_input(source):
    for scores in S - 0.2, S + 0.3:
        nan_because("outside .0, 1.*from_logits=True", jaxauc.calibration, source(Y, scores))
    nan_because("swapped", jaxauc.calibration, source(S, Y))
    with pytest.warns(jaxauc.NaNWarning, match="no positives"):
        close_or_nan(jaxauc.calibration(source(0 * Y, S))[3:], [0.45, 0.275, np.nan], 1e-5)


def test_only_the_label_that_is_out_of_range_is_nan():
    x = jaxauc.exact(np.stack([Y, Y], 1), np.stack([S, 2 * S], 1), num_labels=2)
    with pytest.warns(jaxauc.NaNWarning, match="outside"):
        close_or_nan(jaxauc.calibration(x).ratio, [np.float64(S).sum() / 2, np.nan])


def test_refusals():
    nan_because("no rows", jaxauc.calibration, jaxauc.init())
    with pytest.raises(ValueError, match="softmax"):
        jaxauc.calibration(jaxauc.init(num_classes=2), from_logits=True)
    with pytest.raises(ValueError, match="strategy"):
        jaxauc.calibration(jaxauc.init(), strategy="even")
    for num_bins in 0, 10**6:
        with pytest.raises(ValueError, match="num_bins"):
            jaxauc.calibration(jaxauc.init(), num_bins=num_bins)
