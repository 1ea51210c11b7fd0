"""The default grid's estimate, against exact values."""

import functools
import json
import pathlib

import families
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics
from support import binormal, close, same, sigmoid, streamed

import jaxauc
from jaxauc._src.numerics.scans import running_max
from jaxauc._src.state.state import unpack

# About three times the largest error that each family had, over these seeds and both weightings.
PINNED = json.loads((pathlib.Path(__file__).parent / "data/errors.json").read_text("utf-8"))
SEEDS = 0, 1, 2
family = functools.cache(families.families)


def weights_for(seed):
    """None at seed 0, and then mild weights and heavier ones."""
    rng = np.random.default_rng(seed + 2000)
    return [
        None,
        np.float32(rng.uniform(0.1, 2, families.ROWS)),
        np.float32(rng.lognormal(0, 0.5, families.ROWS)),
    ][seed]


@pytest.mark.parametrize("name", PINNED)
def test_error_on_each_family(name):
    for seed in SEEDS:
        labels, scores, allowed = family(seed)[name]
        errors = families.errors(labels, scores, weights_for(seed))
        assert (errors <= np.minimum(allowed, PINNED[name])).all(), (seed, errors)


def test_every_family_is_pinned():
    assert list(PINNED) == list(family(0))


@pytest.mark.parametrize("name", ["fraud", "0.3 ± 0.01", "narrow, 30% spread", "1000 ± 0.05"])
def test_the_curve_its_area_and_its_points_agree(name):
    labels, scores, _ = family(0)[name]
    state = streamed(labels, scores)
    fpr, tpr, thresholds = map(np.float64, jaxauc.roc_curve(state))
    close(np.trapezoid(tpr, fpr), jaxauc.compute(state), 2e-6)
    point = jaxauc.operating_point(state, max_fpr=0.1)
    close(point.tpr, np.interp(point.fpr, fpr, tpr), 1 / labels.sum())
    same(jaxauc.confusion(state, point.thresholds), point)
    counts = np.float64(jaxauc.confusion(state)[1:])
    close(counts, counts.round(), 0)
    close(counts[0] + counts[3], labels.sum(), 0)
    assert (thresholds[1:] <= thresholds[:-1]).all()


def test_confusion_answers_at_the_threshold_that_was_asked():
    labels, scores, _ = family(0)["0.3 ± 0.01"]
    state, asked = streamed(labels, scores), np.float32(0.31234)
    counts, certain = (jaxauc.confusion(state, asked, certain=c) for c in (False, True))
    assert counts.thresholds == asked and certain.thresholds < asked
    close(counts.tp, (labels & (scores >= asked)).sum(), 40)
    close(certain.tp, (labels & (scores >= float(certain.thresholds))).sum(), 0)


@pytest.mark.parametrize(("count", "allowed"), [(80, 3e-4), (527, 1e-3)])
def test_mean_average_precision_of_many_labels(count, allowed):
    for name, make in families.many_labels(count, rows=20_000 if count < 100 else 5000).items():
        rows = make()
        expected = jaxauc.average_precision(jaxauc.exact(*rows, num_labels=count))
        error = jaxauc.average_precision(streamed(*rows, num_labels=count)) - expected
        assert abs(error) < allowed, name


@pytest.mark.filterwarnings("ignore::jaxauc.CrowdingWarning")
@pytest.mark.parametrize("squash", [sigmoid, np.asarray])
def test_mixtures_of_tight_clusters(squash):
    errors = []
    for labels, logits in map(families.clusters, range(60)):
        rows = labels, np.float32(squash(logits))
        errors.append(abs(jaxauc.compute(streamed(*rows)) - jaxauc.compute(jaxauc.exact(*rows))))
    assert np.quantile(errors, 0.9) < 1e-3


@pytest.mark.parametrize("rows", [100, 1000, 30_000])
@pytest.mark.parametrize("weighted", [False, True])
def test_true_ties_stay_exact_however_few_the_rows(rows, weighted):
    for seed in range(5):
        labels, z = binormal(rows, seed)
        weights = np.random.default_rng(seed).uniform(0.5, 2, rows) if weighted else None
        for scores in (
            sigmoid(z - 1).astype(jnp.bfloat16),
            sigmoid(z).round(3),
            (50 + 9 * z).round(),
        ):
            state, scores = streamed(labels, scores, weights), np.float32(scores)
            close(
                jaxauc.compute(state), metrics.roc_auc_score(labels, scores, sample_weight=weights)
            )
            expected = metrics.average_precision_score(labels, scores, sample_weight=weights)
            close(jaxauc.average_precision(state), expected)


def test_a_few_hundred_rows_gain_no_noise():
    """Reading each bin as a tie gives 1.1e-4 and 3.2e-4."""
    errors = []
    for labels, z in (binormal(300, seed) for seed in range(100)):
        state, result = streamed(labels, sigmoid(z)), jaxauc.exact(labels, sigmoid(z))
        errors.append([f(state) - f(result) for f in (jaxauc.compute, jaxauc.average_precision)])
    assert (np.sqrt(np.mean(np.square(errors), 0)) < [1.1e-4, 3.2e-4]).all()


@pytest.mark.parametrize("scale", [1e-28, 0.37, 1e28])
def test_the_scale_of_the_weights_changes_nothing(scale):
    labels, scores, _ = family(0)["click rates"]
    plain, scaled = streamed(labels, scores), streamed(labels, scores, scale)
    for reader in jaxauc.compute, jaxauc.average_precision, jaxauc.equal_error_rate:
        close(reader(scaled), reader(plain))


def test_the_fit_is_the_same_compiled_and_stacked():
    labels, scores, _ = family(0)["clusters in one fine row"]
    state = streamed(labels, scores)
    stack = jax.tree.map(lambda *x: jnp.stack(x), state, streamed(*family(0)["logits"][:2]))
    with jax.debug_nans(True):
        close(jax.jit(jax.vmap(jaxauc.compute))(stack)[0], jaxauc.compute(state))


READERS = [
    *(jaxauc.compute, jaxauc.average_precision, jaxauc.equal_error_rate, jaxauc.roc_curve),
    functools.partial(jaxauc.partial_auc, max_fpr=0.5),
    functools.partial(jaxauc.operating_point, max_fpr=0.1),
    functools.partial(jaxauc.confusion, thresholds=1000.005),
    jaxauc.confidence_interval,
]


@pytest.mark.parametrize("reader", READERS)
def test_crowded_scores_warn_and_true_ties_do_not(reader):
    labels, z = binormal(50_000)
    with pytest.warns(jaxauc.CrowdingWarning, match="`exact`") as caught:
        reader(streamed(labels, 1000 + z / 200))
    assert [warning.filename for warning in caught] == [__file__]
    for scores in z > 0, 1000 + z.round(), sigmoid(z + 2).clip(0, 0.95), sigmoid(40 * z), 0 * z:
        reader(streamed(labels, scores))


def test_a_head_that_saturates_warns_and_beats_reading_bins_as_ties():
    labels, z = binormal(100_000)
    scores = 0.95 * sigmoid(8 * z + 12)
    state = streamed(labels, scores)
    with pytest.warns(jaxauc.CrowdingWarning):
        auc = jaxauc.compute(state)
    fpr, tpr, _ = jaxauc.roc_curve(state, certain=True)
    exact = metrics.roc_auc_score(labels, scores)
    assert abs(auc - exact) < abs(np.trapezoid(tpr, fpr) - exact)
    assert jax.jit(jaxauc.compute)(state) == pytest.approx(auc)


def three_ways(rows=50_000):
    """Labels, and scores that are smooth, that only lean, and that have a bin to divide."""
    labels, z = binormal(rows)
    return labels, [sigmoid(z), 1.5 * z - 8, 0.37 + 1e-4 * z]


def needs(state):
    return tuple(bool(flags.any()) for flags in unpack(state).glance().needs)


@pytest.mark.parametrize("weights", [None, 1e-6, 1e-28, np.linspace(0.1, 2, 50_000)])
def test_scores_take_only_the_steps_that_they_need(weights):
    labels, kinds = three_ways()
    found = [needs(streamed(labels, scores, weights)) for scores in kinds]
    assert found == [(False, False), (False, True), (True, True)]


def test_light_weights_that_left_no_record_hide_no_cluster():
    """Such is a weighted state of the first release, even after more weighted rows."""
    labels, scores = families.clusters(0)
    old = jax.tree.map(lambda limb: limb * 1e-5, streamed(labels, scores))
    expected = jaxauc.compute(streamed(labels, scores))
    for state in old, jaxauc.update(old, labels[:5000], scores[:5000], 1e-5):
        assert needs(state) == (True, True)
        close(jaxauc.compute(state), expected, 2e-3)


def test_thresholds_among_a_few_rows_lie_within_a_key_of_their_scores():
    scores = np.float32([0.1, 0.3, 0.6, 0.8])
    point = jaxauc.operating_point(streamed([0, 1, 0, 1], scores), min_tpr=[0.5, 1])
    close(point.thresholds, scores[[3, 1]], 4e-6)


def test_a_few_close_scores_are_divided_and_a_small_cluster_too():
    close(jaxauc.compute(streamed([0, 1, 0, 1], [0.1, 0.3701, 0.37, 0.9])), 1)
    labels, z = binormal(5000)
    assert needs(streamed(labels, np.r_[0.9 + 1e-5 * z[:40], sigmoid(z[40:])])) == (True, True)


@pytest.mark.parametrize(
    "reader",
    [
        *(jaxauc.roc_curve, jaxauc.pr_curve, jaxauc.confusion, jaxauc.confidence_interval),
        functools.partial(jaxauc.roc_curve, max_points=50),
        functools.partial(jaxauc.confusion, thresholds=[-7.01, 0.37, 0.6]),
        functools.partial(jaxauc.operating_point, max_fpr=0.1),
    ],
)
def test_a_short_way_gives_what_the_long_way_does(reader):
    """Beside the last label, the first two are read with room for divided bins."""
    labels, kinds = three_ways()
    together = reader(streamed(np.stack([labels] * 3, 1), np.stack(kinds, 1), num_labels=3))
    for label, scores in enumerate(kinds[:2]):
        for field, alone in zip(together, reader(streamed(labels, scores)), strict=True):
            close(field[label], alone, 2e-7)


def test_labels_read_in_blocks_give_what_each_gives_alone():
    """Eleven labels make three blocks, and the five that are not smooth make two more."""
    labels, kinds = three_ways()
    labels = np.stack([np.roll(labels, i // 3) for i in range(11)], 1)
    scores = np.stack([kinds[i] for i in (0, 2, 0, 0, 1, 0, 2, 1, 0, 0, 2)], 1)
    state = streamed(labels, scores, num_labels=11)
    for reader, oracle in [
        (jaxauc.compute, metrics.roc_auc_score),
        (jaxauc.average_precision, metrics.average_precision_score),
    ]:
        alone = [reader(streamed(labels[:, i], scores[:, i])) for i in range(11)]
        each = functools.partial(reader, average=None)
        for read in each, jax.jit(each):
            close(read(state), alone, 2e-7)
        close(alone, oracle(labels, scores, average=None), 1e-4)


@pytest.mark.parametrize("length", [1, 257, 5000])
def test_running_max(length):
    x = np.float32(np.random.default_rng(0).normal(size=(2, length)) + np.arange(length) / 99 - 9)
    same(jax.jit(running_max)(x), np.maximum.accumulate(x, 1))
