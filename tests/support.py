"""Oracles and inputs that the tests share."""

import contextlib
import pathlib
from unittest import mock

import chex
import jax
import numpy as np
import pytest

import jaxauc

ROOT = pathlib.Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
Y = np.array([0, 1, 0, 1])
S = np.array([0.1, 0.3, 0.6, 0.8], np.float32)


def streamed(labels, scores, weights=None, *, mask=None, **options):
    return jaxauc.update(jaxauc.init(**options), labels, scores, weights, mask=mask)


def padded(labels, scores, *, length):
    """`streamed`, with masked rows up to a length that calls share, so that it compiles once."""
    rows = (np.pad(x, (0, length - len(labels))) for x in (labels, scores))
    return streamed(*rows, mask=np.arange(length) < len(labels))


_jitted_exact = jax.jit(jaxauc.exact, static_argnames=("num_labels", "num_classes"))


def traced(labels, scores, weights=None, *, mask=None, **options):
    arrays = (None if x is None else np.asarray(x) for x in (labels, scores, weights, mask))
    labels, scores, weights, mask = arrays
    return _jitted_exact(labels, scores, weights, mask=mask, **options)


def buffered(labels, scores, weights=None, *, mask=None, **options):
    return streamed(labels, scores, weights, mask=mask, capacity=np.size(scores) + 3, **options)


every_source = pytest.mark.parametrize("source", [streamed, buffered, jaxauc.exact, traced])
exact_sources = pytest.mark.parametrize("source", [buffered, jaxauc.exact, traced])

# For tests that check an estimate's error themselves, on counts that cannot prove it to be small.
may_be_in_doubt = pytest.mark.filterwarnings("ignore::jaxauc.CrowdingWarning")


@contextlib.contextmanager
def as_on(platform):
    """Traces what that platform would get, so that it can run here."""

    def choose(*arguments, default=None, **by_platform):
        return by_platform.get(platform, default)(*arguments)

    jax.clear_caches()
    try:
        with mock.patch.object(jax.lax, "platform_dependent", choose):
            yield
    finally:
        jax.clear_caches()


@contextlib.contextmanager
def compilations():
    """Gives a list that gains the name of each program that is compiled."""
    names = []

    def listen(event, seconds, fun_name=None, **others):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def close(actual, expected, within=None):
    """Numbers agree. A single expected number stands for every entry, and NaN agrees with none.

    By default they must agree to the digits of their type: 1e-12 if both are float64, or else 1e-6.
    """
    if within is None:
        is_wide = all(getattr(x, "dtype", None) == np.float64 for x in jax.tree.leaves(actual))
        within = 1e-12 if is_wide and np.asarray(expected).dtype != np.float32 else 1e-6
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.size and not np.isnan(actual).any(), actual
    if not expected.ndim:
        expected = np.full(actual.shape, expected)
    chex.assert_trees_all_close(actual, expected, rtol=0, atol=within, strict=True)


def close_or_nan(actual, expected, within=None):
    """`close`, with NaN in the same entries."""
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected), strict=True)
    close(np.nan_to_num(actual), np.nan_to_num(expected), within)


def same(a, b):
    """Trees agree in structure, shapes, types and values."""
    assert jax.tree.leaves(a)
    chex.assert_trees_all_equal(a, b, strict=True)


def nan_because(cause, reader, *arguments, **options):
    """Checks that a reader warns once, with the cause, and gives nothing but NaN."""
    with pytest.warns(jaxauc.NaNWarning, match=cause) as caught:
        result = reader(*arguments, **options)
    assert len(caught) == 1
    assert all(np.isnan(leaf).all() for leaf in jax.tree.leaves(result))


def pairwise_auc(labels, scores, weights=None):
    """The definition: the weight of the pairs that are in order, with ties counting half."""
    positive = np.asarray(labels) == 1
    weights = np.ones(len(positive)) if weights is None else np.asarray(weights, float)
    p, n = scores[positive, None], scores[None, ~positive]
    pairs = np.outer(weights[positive], weights[~positive])
    return (pairs * ((p > n) + (p == n) / 2)).sum() / pairs.sum()


def defined_average_precision(labels, scores, weights):
    """The definition: the mean over positives of the precision at their score."""
    positive, weights = np.asarray(labels) == 1, np.asarray(weights, float)
    counted = positive & (weights > 0)
    above = scores[None] >= scores[counted, None]
    return np.average(above @ (weights * positive) / (above @ weights), weights=weights[counted])


def binormal(rows, seed=0, prevalence=0.4, gap=1.2):
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < prevalence
    return labels, np.float32(rng.normal(size=rows) + gap * (labels - 0.5))


def clustered(seed, num_users, gaps=(1,)):
    """Labels, the scores of a model for each gap, and users, each of whom has five like rows.

    In the population, 40% are positive, and the scores of each class have unit variance.
    """
    rng, users = np.random.default_rng(seed), np.arange(5 * num_users, dtype=np.int32) // 5
    labels = rng.random(len(users)) < rng.beta(0.4, 0.6, num_users)[users]

    def noise():
        return (rng.normal(size=num_users)[users] + rng.normal(size=len(users))) / 2**0.5

    shared = noise()
    return labels, *(np.float32(gap * labels + 0.8 * shared + 0.6 * noise()) for gap in gaps), users


def sigmoid(logits):
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def awkward(seed, rows=300):
    """Labels, scores and weights with ties, outliers, extremes and clusters that collide."""
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < rng.uniform(0.1, 0.9)
    z = rng.normal(size=rows) + rng.normal() * labels
    centre = rng.choice([0, 0.37, 0.5, 0.99, 1, -2, 3500, 1e-20])
    tiny = np.finfo(np.float32).tiny
    extremes = [-np.inf, -3e38, -tiny, -0.0, 0.0, tiny, 0.5, 1, 3e38, np.inf]
    kinds = [
        z * 10 ** rng.uniform(-3, 3),
        np.round(z * 3) / 4,
        centre + max(abs(centre), 1e-20) * 10 ** rng.uniform(-7, -2) * z,
        # Between 1/4 and 1/2, scores 59 / 1024 apart share slots in the grid of format v1.
        0.2505 + 59 / 1024 * rng.integers(3, size=rows) + 10 ** rng.uniform(-6, -3.5) * z,
        rng.choice(extremes, rows),
    ]
    scores = np.choose(rng.choice(5, rows, p=rng.dirichlet([0.3] * 5)), kinds)
    weights = [np.ones(rows), rng.integers(4, size=rows), np.exp(rng.normal(size=rows) * 4)]
    weights = np.float32(weights[seed % 3])
    labels[:2], weights[:2] = [False, True], 1
    return labels, np.float32(scores), weights
