import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from support import (
    Y,
    awkward,
    binormal,
    close,
    defined_average_precision,
    exact_sources,
    pairwise_auc,
    same,
    traced,
)

import jaxauc


@exact_sources
def test_agrees_with_the_definitions(source):
    for seed in range(100):
        labels, scores, weights = awkward(seed)
        x = source(labels, scores, None if seed % 3 == 0 else weights)
        close(jaxauc.compute(x), pairwise_auc(labels, scores, weights))
        close(jaxauc.average_precision(x), defined_average_precision(labels, scores, weights))
    same(tuple(jaxauc.bounds(x)), (jaxauc.compute(x),) * 2)
    same(tuple(jaxauc.bounds(x, curve="PR")), (jaxauc.average_precision(x),) * 2)


@pytest.mark.slow
def test_past_2_to_the_24_rows_agrees_with_the_rank_sum():
    labels, scores = binormal(2**24 + 300_000, prevalence=0.005)
    p, n = int(labels.sum()), int((~labels).sum())
    assert n > 2**24
    ordered, positives = np.sort(scores), np.sort(scores[labels])
    ranks = (ordered.searchsorted(positives) + ordered.searchsorted(positives, "right") + 1) / 2
    expected = (ranks.sum() - p * (p + 1) / 2) / (p * n)
    close([jaxauc.compute(source(labels, scores)) for source in (jaxauc.exact, traced)], expected)


@pytest.mark.parametrize(
    "scores",
    [
        1 + 1e-15 * np.arange(4),
        -1e-300 * np.arange(4, 0, -1),
        2**62 + np.arange(4),
        -(2**63) + np.arange(4),
        np.uint64(2**64 - 4) + np.arange(4, dtype=np.uint64),
        np.int32(2**31 - 4) + np.arange(4, dtype=np.int32),
    ],
)
def test_wide_host_scores_keep_their_order_and_thresholds(scores):
    x = jaxauc.exact(Y, scores)
    assert jaxauc.compute(x) == jax.jit(jaxauc.compute)(x) == 0.75
    both = jaxauc.exact(Y.reshape(2, 2), scores.reshape(2, 2), num_labels=2)
    assert jaxauc.compute(both, average="micro") == 0.75
    if scores.dtype.kind == "f" or np.finfo(np.longdouble).nmant >= 63:
        counts = jaxauc.confusion(x)
        close(counts.tp + counts.fp, (scores >= counts.thresholds[:, None]).sum(1))
        close(jaxauc.confusion(x, scores).tp, [2, 2, 1, 1])


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.float64])
def test_wide_traced_scores_keep_their_order(dtype):
    scores = (2**31 - 4 + np.arange(4)).astype(dtype)
    with jax.enable_x64(scores.itemsize == 8):
        x = traced(Y.reshape(2, 2), scores.reshape(2, 2), num_labels=2)
        assert jaxauc.compute(x, average="micro") == jaxauc.compute(traced(Y, scores)) == 0.75


def test_wide_host_integers_beside_traced_rows_are_refused():
    with pytest.raises(ValueError, match="past 32 bits"):
        jax.jit(lambda labels: jaxauc.exact(labels, 2**40 + np.arange(4)))(Y)


def test_new_lengths_compile_nothing(caplog):
    batches = [jax.device_put(binormal(rows)) for rows in range(50, 60)]
    with jax.log_compiles():
        for labels, scores in batches:
            ranks = stats.rankdata(scores)
            close(jaxauc.compute(jaxauc.exact(labels, scores)), pairwise_auc(labels, ranks))
        assert not caplog.records
        jax.jit(lambda x: x + 1)(jnp.float32(0))
    assert caplog.records


def test_a_traced_result_that_was_fetched_to_the_host_does_not_drift():
    labels, scores = binormal(1_000_000)
    fetched = jax.device_get(traced(labels, scores, 0.1))
    # Its masses were summed in float32.
    close(jaxauc.compute(fetched), metrics.roc_auc_score(labels, scores), 1e-6)


def test_confusion_at_one_threshold_builds_no_curve():
    x = jaxauc.exact(*binormal(1_000_000))

    def peak(*arguments):
        tracemalloc.start()
        jaxauc.confusion(x, *arguments)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(0.3) < 8 * 10**6 < peak() / 4


def test_a_stacked_result_is_refused():
    stacked = jax.vmap(jaxauc.exact)(Y.reshape(2, 2), np.ones((2, 2)))
    with pytest.raises(ValueError, match="stacked"):
        jaxauc.compute(stacked)


def test_a_float64_result_has_all_its_digits():
    scores = np.arange(20_000.0)
    scores[[9_999, 10_000]] = scores[[10_000, 9_999]]
    result = jaxauc.exact(np.arange(20_000) >= 10_000, scores)
    close([jaxauc.compute(result), *jaxauc.bounds(result)], 1 - 1e-8, 1e-15)
    close(jaxauc.average_precision(result), 1 - 1 / 10_001 / 10_000, 1e-15)
    three = jaxauc.exact([[0, 0, 1], [1, 1, 0]], [[0, 0, 0], [1, 1, 1]], num_labels=3)
    close(jaxauc.compute(three), 2 / 3, 1e-15)
