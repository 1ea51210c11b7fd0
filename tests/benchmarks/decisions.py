"""Tables, deciles, top-k and intervals, timed from NumPy rows to the result."""

import time

import jax
import numpy as np
from contenders import rows
from scipy import stats
from sklearn import calibration, metrics
from timing import duration, race, row, speedup, table

import jaxauc


def jobs(size):
    """For each job, our call and the peer's, which is scikit-learn's or SciPy's."""
    (labels, scores), rng = rows(size), np.random.default_rng(1)
    rival, users = np.float32(scores + rng.random(size) / 5), np.arange(size) // 5
    weights, folds, top = rng.random(size), users % 20, size // 100

    def state(scores=scores, slices=None):
        start = jaxauc.init(num_slices=None if slices is None else 20)
        return jaxauc.update(start, labels, scores, slices=slices)

    def result():
        return jaxauc.exact(labels, scores)

    def by_slice():
        areas = metrics.roc_auc_score, metrics.average_precision_score
        parts = [*(folds == i for i in range(20)), slice(None)]
        return [area(labels[x], scores[x]) for x in parts for area in areas]

    def deciles():
        curve = calibration.calibration_curve(labels, scores, n_bins=10, strategy="quantile")
        return curve, metrics.brier_score_loss(labels, scores)

    def top_precision():
        return metrics.precision_score(labels, scores >= np.partition(scores, -top)[-top])

    def jackknife():
        kept = [*(folds != i for i in range(20)), slice(None)]
        *gaps, whole = (
            np.subtract(*(metrics.roc_auc_score(labels[x], s[x]) for s in (scores, rival)))
            for x in kept
        )
        return stats.t.interval(0.95, 19, whole, np.sqrt(19 * np.var(gaps)))

    def gain(a, b):
        return jaxauc.compute(a) - jaxauc.compute(b)

    def by_user():
        start = jaxauc.init(capacity=size, grouped=True)
        return jaxauc.grouped_auc(jaxauc.update(start, labels, scores, groups=users))

    yield "`summary`, 20 slices", lambda: jaxauc.summary(state(slices=folds)), by_slice
    for name, source in ("a state", state), ("`exact`", result):
        yield (
            f"Quantile `calibration` of {name}",
            lambda source=source: jaxauc.calibration(source(), strategy="quantile"),
            deciles,
        )
        yield (
            f"Top-k of {name}",
            lambda source=source: jaxauc.operating_point(source(), max_predicted=top).precision,
            top_precision,
        )
        yield (
            f"`confidence_interval` of {name}",
            lambda s=source: jaxauc.confidence_interval(s()),
            None,
        )
    yield (
        "`jackknife` of a difference, 20 folds",
        lambda: jaxauc.jackknife(gain, state(scores, folds), state(rival, folds)),
        jackknife,
    )
    yield (
        "`compare`, weights and clusters",
        lambda: jaxauc.compare(labels, scores, rival, weights, clusters=users),
        None,
    )
    yield "`grouped_auc` of a buffer", by_user, None


def decisions():
    table(
        "From rows to a decision", "Work", "Rows", "First call", "Later", "Peer", "Our speed, later"
    )
    for size in 2000, 1_000_000:
        for name, step, peer in jobs(size):
            jax.clear_caches()
            start = time.perf_counter()
            jax.block_until_ready(step())
            first = time.perf_counter() - start
            times = race({"ours": step} | ({"peer": peer} if peer else {}))
            theirs = (
                (duration(times["peer"]), speedup(times["peer"] / times["ours"])) if peer else "--"
            )
            row(name, f"{size:,}", duration(first), duration(times["ours"]), *theirs)
