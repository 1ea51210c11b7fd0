import functools
import tracemalloc

import jax
import numpy as np
import pytest
import simulations
from scipy import stats
from sklearn import metrics
from support import S, Y, binormal, close, nan_because, same

import jaxauc

LABELS, SCORES = binormal(300)
bootstrap = functools.partial(jaxauc.bootstrap, key=jax.random.key(0), num_samples=200)


@pytest.mark.slow
def test_agrees_with_scipy_to_within_the_noise_of_resampling():
    def statistic(labels, scores):
        return metrics.average_precision_score(labels, scores)

    options = {"paired": True, "method": "percentile", "n_resamples": 2000, "rng": 0}
    expected = stats.bootstrap((LABELS, SCORES), statistic, **options)
    ends = bootstrap(jaxauc.average_precision, LABELS, SCORES, num_samples=2000)
    # Each end has a standard error of 0.06 of the statistic's own.
    close(ends, expected.confidence_interval, 0.3 * expected.standard_error)


@pytest.mark.parametrize("clusters", [None, 10**12 - np.arange(12) // 3])
def test_a_resample_is_whole_rows_or_clusters_with_their_weights(clusters):
    labels, scores, weights = np.arange(12) % 2, 1 + 1e-12 * np.arange(12), 1.0 + np.arange(12)
    seen = []

    def record(x):
        counts = jaxauc.confusion(x)
        seen.append(np.diff(counts.tp + counts.fp)[::-1] / weights)
        return float(counts.tp[-1])

    bootstrap(record, labels, scores, weights, clusters=clusters)
    times = np.array(seen[1:])
    close(times, times.round())
    close(times.sum(1), 12)
    close(times.mean(0), 1, 0.25)
    assert times.max() > 2
    if clusters is not None:
        close(np.ptp(times.reshape(200, 4, 3), axis=2), 0)


@pytest.mark.slow
def test_coverage_on_clustered_rows_where_delong_falls_short():
    rng, clusters, covered = np.random.default_rng(0), np.arange(1000) // 10, []
    truth = stats.norm.cdf(1 / np.sqrt(2))
    for key in jax.random.split(jax.random.key(0), 300):
        labels = (rng.random(100) < 0.4)[clusters]
        scores = labels + 0.5 * rng.normal(size=100)[clusters] + 0.75**0.5 * rng.normal(size=1000)
        ends = _by_cluster(labels, scores, key, clusters)
        delong = jaxauc.confidence_interval(jaxauc.exact(labels, scores))
        covered.append([lower < truth < upper for lower, upper in (ends, delong)])
    ours, delongs = np.mean(covered, 0)
    assert 0.92 <= ours <= 0.97
    assert delongs < 0.8


@pytest.mark.slow
def test_coverage_with_ten_clusters():
    """Plain percentiles cover 90% here."""
    close(simulations.of_bootstrap(10), 0.95, 0.025)


@jax.jit
def _by_cluster(labels, scores, key, clusters):
    return bootstrap(jaxauc.compute, labels, scores, key=key, clusters=clusters, num_samples=400)


@pytest.mark.parametrize("clusters", [None, np.arange(150) % 40])
@pytest.mark.slow
def test_jit_and_padding_change_nothing(clusters):
    def reader(x):
        return {
            "map": jaxauc.average_precision(x),
            "tpr": jaxauc.operating_point(x, max_fpr=0.1).tpr,
        }

    call = functools.partial(bootstrap, reader, num_labels=2)
    labels, scores = LABELS.reshape(-1, 2), SCORES.reshape(-1, 2)
    expected = call(labels, scores, clusters=clusters)
    assert expected.lower["tpr"].shape == (2,)
    padded = (
        np.pad(labels, [(3, 0), (0, 0)]),
        np.pad(scores, [(3, 0), (0, 0)], constant_values=np.nan),
    )
    extra = {
        "mask": np.arange(153) >= 3,
        "clusters": None if clusters is None else np.r_[-5, 7, 99, clusters],
    }
    same(call(*padded, **extra), expected)
    jax.tree.map(close, jax.jit(call)(*padded, **extra), expected)


def test_few_clusters_take_percentiles_further_out():
    seen = []

    def record(x):
        seen.append(jaxauc.compute(x))
        return seen[-1]

    ends = bootstrap(record, LABELS, SCORES, clusters=np.arange(300) % 10, num_samples=401)
    tail = stats.norm.sf(stats.t.isf(0.025, 9) * (10 / 9) ** 0.5)
    close(ends, np.quantile(seen[1:], [tail, 1 - tail], method="nearest"))


def test_classes_and_level():
    classes, scores = np.arange(100) % 3, SCORES.reshape(100, 3)
    wide, narrow = (
        bootstrap(jaxauc.compute, classes, scores, num_classes=3, level=x) for x in (0.99, 0.5)
    )
    value = metrics.roc_auc_score(np.eye(3)[classes], scores)
    assert wide.lower < narrow.lower < value < narrow.upper < wide.upper


@pytest.mark.slow
def test_memory_does_not_grow_with_the_samples():
    labels, scores = binormal(20_000)

    def on_host(num_samples):
        tracemalloc.start()
        bootstrap(jaxauc.totals, labels, scores, num_samples=num_samples)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    def under_jit(num_samples):
        call = jax.jit(functools.partial(bootstrap, jaxauc.totals, num_samples=num_samples))
        return call.lower(labels, scores).compile().memory_analysis().temp_size_in_bytes

    for memory in on_host, under_jit:
        assert memory(500) < 1.5 * memory(50)


def test_bad_input():
    nan_because("swapped", bootstrap, jaxauc.compute, S, Y)
    nan_because("no rows", bootstrap, jaxauc.compute, Y, S, mask=False)
    nan_because("one row or cluster", bootstrap, jaxauc.compute, Y, S, clusters=[7] * 4)
    nan_because("over a fifth", bootstrap, jaxauc.compute, np.arange(300) == 9, SCORES)
    assert np.isfinite(bootstrap(jaxauc.compute, np.arange(300) < 3, SCORES)).all()
    for reader in Y, jaxauc.roc_auc_score:
        with pytest.raises(TypeError, match="A reader is a function"):
            bootstrap(reader, Y, S)
    with pytest.raises(TypeError, match=r"jax\.random\.key\(0\)"):
        bootstrap(jaxauc.compute, Y, S, key=0)
    with pytest.raises(ValueError, match="integer ids"):
        bootstrap(jaxauc.compute, Y, S, clusters=S)
    with pytest.raises(ValueError, match="num_samples"):
        bootstrap(jaxauc.compute, Y, S, num_samples=1)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.filterwarnings("ignore:Resampling shows no spread")
def test_every_resample_averages_the_same_labels(wrap):
    classes = np.repeat(np.int32([0, 1, 2]), [60, 60, 2])
    scores = np.float32(np.eye(3)[classes] * [1, 1, -1])
    interval = functools.partial(jaxauc.bootstrap, jaxauc.compute, num_classes=3, num_samples=200)
    close(wrap(interval)(classes, scores, key=jax.random.key(0)), 2 / 3)


def test_a_label_with_one_positive_has_no_interval_but_its_mean_has():
    labels, scores = (x.reshape(100, 2) for x in binormal(200))
    labels[:, 1] = np.arange(100) == 0
    options = {"num_labels": 2, "num_samples": 200, "key": jax.random.key(0)}
    lower, upper = jaxauc.bootstrap(jaxauc.compute, labels, scores, **options)
    assert lower < jaxauc.roc_auc_score(labels, scores) < upper
    with pytest.warns(jaxauc.NaNWarning, match="several rows"):
        each = jaxauc.bootstrap(
            functools.partial(jaxauc.compute, average=None), labels, scores, **options
        )
    assert np.isnan(each.lower).tolist() == [False, True]


def test_a_perfect_order_warns_that_there_is_no_spread():
    with pytest.warns(UserWarning, match="no spread.*confidence_interval"):
        ends = jaxauc.bootstrap(
            jaxauc.compute, np.arange(16) >= 8, np.arange(16), key=jax.random.key(0)
        )
    close(ends, 1, 0)
