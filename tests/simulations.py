"""Seeded simulations of how often an interval holds the true value."""

import jax
import numpy as np
from scipy import integrate, stats
from support import clustered

import jaxauc


def true_auc(gap):
    """That of standard normal scores, if the positives lie `gap` higher."""
    return stats.norm.cdf(gap / 2**0.5)


def of_delong(positives, negatives, auc, method="logit", runs=3000):
    labels = np.tile(np.arange(positives + negatives)[:, None] < positives, runs)
    noise = np.random.default_rng(0).normal(size=labels.shape)
    x = jaxauc.exact(labels, noise + labels * stats.norm.ppf(auc) * 2**0.5, num_labels=runs)
    lower, upper = jaxauc.confidence_interval(x, method=method)
    return np.mean((lower <= auc) & (auc <= upper))


def of_bootstrap(num_clusters, runs=1000):
    clusters, covered = np.arange(20 * num_clusters) // 20, []

    @jax.jit
    def interval(*rows, key):
        return jaxauc.bootstrap(jaxauc.compute, *rows, key=key, clusters=clusters, num_samples=400)

    for seed in range(runs):
        rng = np.random.default_rng(seed)
        labels = rng.random(len(clusters)) < 0.4
        shifts = rng.normal(size=(num_clusters, 2))[clusters, np.int32(labels)]
        scores = labels + 0.5 * shifts + 0.75**0.5 * rng.normal(size=len(clusters))
        lower, upper = jax.device_get(interval(labels, scores, key=jax.random.key(seed)))
        covered.append(lower < true_auc(1) < upper)
    return np.mean(covered)


def of_jackknife(runs=1000):
    """For the ROC AUC, the average precision and the difference of two ROC AUCs."""

    def precision(s):
        positives, negatives = 0.4 * stats.norm.sf(s - 1), 0.6 * stats.norm.sf(s)
        return positives / (positives + negatives)

    def figures(a, b):
        auc = jaxauc.compute(a)
        return auc, jaxauc.average_precision(a), auc - jaxauc.compute(b)

    @jax.jit
    def interval(labels, a, b, users):
        start = jaxauc.init(num_slices=20, resolution="low")
        states = (jaxauc.update(start, labels, x, slices=users % 20) for x in (a, b))
        return jaxauc.jackknife(figures, *states)

    mean_precision = integrate.quad(lambda s: precision(s) * stats.norm.pdf(s - 1), -8, 9)[0]
    truth = np.array([true_auc(1), mean_precision, true_auc(1) - true_auc(0.8)])
    ends = np.array([interval(*clustered(seed, 400, gaps=(1, 0.8))) for seed in range(runs)])
    return ((ends[:, 0] < truth) & (truth < ends[:, 1])).mean(0)


def of_compare(runs=2000):
    """How often it rejects a true null: with clusters, with both, with weights, with neither."""
    rejected = []
    for seed in range(runs):
        labels, a, b, users = clustered(seed, 100, gaps=(1, 1))
        weights = np.random.default_rng([seed, 1]).lognormal(0, 0.7, 500)
        results = [
            jaxauc.compare(labels, a, b, clusters=users),
            jaxauc.compare(labels, a, b, weights, clusters=users),
            jaxauc.compare(*(x[::5] for x in (labels, a, b, weights))),
            jaxauc.compare(labels, a, b),
        ]
        rejected.append([result.p_value < 0.05 for result in results])
    return np.mean(rejected, 0)
