"""The default grid's estimate, against exact values."""

import functools
import tracemalloc

import families
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics
from support import binormal, close, every_source, may_be_in_doubt, padded, same, sigmoid, streamed

import jaxauc

family = functools.cache(families.families)
AREAS = [
    (jaxauc.compute, metrics.roc_auc_score),
    (jaxauc.average_precision, metrics.average_precision_score),
]


@pytest.mark.parametrize("name", family(0))
@may_be_in_doubt
def test_error_on_each_family(name):
    labels, scores, allowed = family(0)[name]
    assert (families.errors(labels, scores) <= allowed).all()
    weights = np.float32(np.random.default_rng(0).lognormal(0, 0.5, len(labels)))
    assert (families.errors(*family(1)[name][:2], weights) <= 3 * np.array(allowed)).all()


@pytest.mark.parametrize("name", ["fraud", "0.3 ± 0.01", "narrow, 30% spread", "1000 ± 0.05"])
@may_be_in_doubt
def test_the_curve_and_its_points_agree(name):
    labels, scores, allowed = family(0)[name]
    state = streamed(labels, scores)
    fpr, tpr, thresholds = map(np.float64, jaxauc.roc_curve(state))
    close(np.trapezoid(tpr, fpr), metrics.roc_auc_score(labels, scores), allowed[0])
    close(jaxauc.partial_auc(state, 1), jaxauc.compute(state))
    point = jaxauc.operating_point(state, max_fpr=0.1)
    close(point.tpr, np.interp(point.fpr, fpr, tpr), 1 / labels.sum())
    same(tuple(jaxauc.confusion(state, point.thresholds)), tuple(point))
    counts = np.float64(jaxauc.confusion(state)[1:])
    close(counts, counts.round(), 0)
    close(counts[0] + counts[3], labels.sum(), 0)
    assert (thresholds[1:] <= thresholds[:-1]).all()


@pytest.mark.slow
def test_small_sets_are_exact():
    wrong = 0
    for labels, scores in map(families.small_set, range(200)):
        state = padded(labels, scores, length=2400)
        wrong += any(abs(read(state) - oracle(labels, scores)) > 1e-6 for read, oracle in AREAS)
    assert wrong <= 2


@every_source
def test_two_close_scores_are_no_tie(source):
    counts = [80, 16, 22]
    assert (
        jaxauc.compute(
            source(np.repeat([0, 1, 1], counts), np.repeat([0.189, 0.1894, 0.218], counts))
        )
        == 1
    )


@every_source
def test_dates_keep_their_order(source):
    assert jaxauc.compute(source([0, 0, 1, 1], 20_240_600 + np.int32([10, 14, 12, 18]))) == 0.75


@every_source
def test_a_tie_at_one_stays_a_probability(source):
    values = [2234, 2544, 3120, 3696, 4272, 4849, 5110, 5690, 6265, 6840, 7410, 7417, 10_000]
    counts = [5, 11, 10, 6, 4, 5, 5, 3, 3, 1, 2, 0, 0, 3, 6, 3, 6, 3, 1, 4, 4, 5, 6, 5, 3, 44]
    labels = np.repeat([0, 1], 13).repeat(counts)
    scores = np.float16(np.array(2 * values) / 1e4).repeat(counts)
    close(jaxauc.calibration(source(labels, scores)).brier, 0.15818, 1e-5)


@pytest.mark.parametrize(
    ("name", "allowed"), [("isotonic", 1e-3), ("votes of 100", 1e-6), ("bfloat16 logits", 1e-6)]
)
@may_be_in_doubt
def test_a_tie_is_on_the_right_side_of_a_threshold(name, allowed):
    labels, scores, _ = family(0)[name]
    values, counts = np.unique(scores, return_counts=True)
    heavy = values[np.argsort(-counts)[: 30 if name == "isotonic" else 1500]]
    thresholds = np.r_[heavy, heavy * np.float32(1.001)]
    found = jaxauc.confusion(streamed(labels, scores), thresholds)
    for rate, rows in (found.tpr, scores[labels]), (found.fpr, scores[~labels]):
        errors = np.abs(
            np.asarray(rate) - 1 + np.searchsorted(np.sort(rows), thresholds) / len(rows)
        )
        # Just above a tie, another place in its bin can fit it as well as its own.
        assert errors[: len(heavy)].max() < allowed and (errors > allowed).mean() < 1e-3


@pytest.mark.parametrize("name", ["isotonic", "votes of 100", "ratings", "dates"])
@pytest.mark.parametrize("resolution", ["high", "medium"])
@pytest.mark.filterwarnings("ignore::jaxauc.CrowdingWarning")
def test_the_threshold_of_an_operating_point_keeps_its_tie(name, resolution):
    labels, scores, _ = family(0)[name]
    if (name, resolution) == ("dates", "medium"):
        scores = scores - 20_240_600
    state = streamed(labels, scores, resolution=resolution)
    points = jaxauc.operating_point(state, max_fpr=np.linspace(0.05, 0.95, 19))
    close(points.tpr, (scores[labels] >= np.asarray(points.thresholds)[:, None]).mean(1), 1e-3)


@pytest.mark.slow
def test_many_thresholds_take_memory_like_their_result():
    labels, scores, _ = family(0)["bfloat16 logits"]
    state, thresholds = streamed(labels, scores), np.linspace(-9, 9, 10**6, dtype=np.float32)
    program = jax.jit(jaxauc.confusion).lower(state, thresholds).compile()
    tracemalloc.start()
    counts = jaxauc.confusion(state, thresholds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    result = sum(field.nbytes for field in counts)
    assert max(peak, program.memory_analysis().temp_size_in_bytes) < 8 * result
    expected = labels.sum() - np.searchsorted(np.sort(scores[labels]), thresholds)
    assert (np.abs(np.asarray(counts.tp) - expected) > 2).mean() < 1e-3
    same(program(state, thresholds), counts)


def test_confusion_answers_at_the_threshold_that_was_asked():
    labels, scores, _ = family(0)["0.3 ± 0.01"]
    state, asked = streamed(labels, scores), np.float32(0.31234)
    counts, certain = (jaxauc.confusion(state, asked, certain=c) for c in (False, True))
    assert counts.thresholds == asked and certain.thresholds < asked
    close(counts.tp, (labels & (scores >= asked)).sum(), 40)
    close(certain.tp, (labels & (scores >= float(certain.thresholds))).sum(), 0)


@pytest.mark.parametrize(("resolution", "allowed"), [("high", 3e-4), ("medium", 1e-3)])
@pytest.mark.slow
def test_mean_average_precision_of_many_labels(resolution, allowed):
    for name, make in families.many_labels(80).items():
        rows = make()
        expected = jaxauc.average_precision(jaxauc.exact(*rows, num_labels=80))
        state = streamed(*rows, num_labels=80, resolution=resolution)
        assert abs(jaxauc.average_precision(state) - expected) < allowed, name


@pytest.mark.parametrize(("resolution", "allowed"), [("high", 2e-3), ("medium", 4e-3)])
@pytest.mark.slow
def test_mean_average_precision_with_ten_positives_a_label(resolution, allowed):
    for name, rows in families.few_positives().items():
        expected = jaxauc.average_precision(jaxauc.exact(*rows, num_labels=200))
        state = streamed(*rows, num_labels=200, resolution=resolution)
        assert abs(jaxauc.average_precision(state) - expected) < allowed, name


@pytest.mark.filterwarnings("ignore::jaxauc.CrowdingWarning")
@pytest.mark.parametrize("squash", [sigmoid, np.asarray])
@pytest.mark.slow
def test_mixtures_of_tight_clusters(squash):
    errors = []
    for labels, logits in map(families.clusters, range(60)):
        rows = labels, np.float32(squash(logits))
        errors.append(abs(jaxauc.compute(streamed(*rows)) - jaxauc.compute(jaxauc.exact(*rows))))
    assert np.quantile(errors, 0.9) < 6e-4


@pytest.mark.parametrize("rows", [100, 1000, 30_000])
@pytest.mark.parametrize("weighted", [False, True])
@may_be_in_doubt
@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_fit_is_the_same_compiled_and_stacked():
    labels, scores, _ = family(0)["two clusters, 59 bins apart"]
    state = streamed(labels, scores)
    stack = jax.tree.map(lambda *x: jnp.stack(x), state, streamed(*family(0)["logits"][:2]))
    with jax.debug_nans(True):
        close(jax.jit(jax.vmap(jaxauc.compute))(stack)[0], jaxauc.compute(state))


@pytest.mark.parametrize("name", ["logits", "narrow, 30% spread", "isotonic", "saturates at 0.95"])
@pytest.mark.slow
@may_be_in_doubt
def test_compiled_readers_agree_with_eager_ones(name):
    state = streamed(*family(0)[name][:2])
    for compiled, eager in zip(jitted_figures(state), figures(state), strict=True):
        close(compiled, eager, 2e-6)


def figures(state):
    point = jaxauc.operating_point(state, max_fpr=0.1)
    areas = jaxauc.compute(state), jaxauc.average_precision(state), *jaxauc.bounds(state)
    return *areas, point.tpr, jaxauc.confusion(state, 0.37).fpr


jitted_figures = jax.jit(figures)


def test_eager_readers_compile_nothing():
    labels, scores, _ = family(0)["narrow, 30% spread"]
    state = jaxauc.update(
        jaxauc.init(num_slices=3), labels, scores, slices=np.arange(len(labels)) % 3
    )
    loss = jaxauc.log_loss.update(jaxauc.log_loss.init(), labels, scores)
    jax.clear_caches()
    with jax.no_tracing():
        for reader in jaxauc.roc_curve, jaxauc.calibration, jaxauc.confidence_interval, figures:
            assert all(isinstance(x, jax.Array) for x in jax.tree.leaves(reader(state)))
        assert "auc=0.7" in repr(state) and float(jaxauc.log_loss.compute(loss)) > 0


def test_thresholds_among_a_few_rows_lie_within_a_key_of_their_scores():
    scores = np.float32([0.1, 0.3, 0.6, 0.8])
    point = jaxauc.operating_point(streamed([0, 1, 0, 1], scores), min_tpr=[0.5, 1])
    close(point.thresholds, scores[[3, 1]], 4e-6)


def test_a_few_close_scores_are_divided():
    close(jaxauc.compute(streamed([0, 1, 0, 1], [0.1, 0.3701, 0.37, 0.9])), 1)


@pytest.mark.slow
def test_labels_read_in_blocks_give_what_each_gives_alone():
    """Eleven labels make six blocks, of which the last overlaps. Some have nothing to divide."""
    labels, z = binormal(50_000)
    kinds = sigmoid(z), 1.5 * z - 8, 0.37 + 1e-4 * z
    labels = np.stack([np.roll(labels, i // 3) for i in range(11)], 1)
    scores = np.stack([kinds[i] for i in (0, 2, 0, 0, 1, 0, 2, 1, 0, 0, 2)], 1)
    state = streamed(labels, scores, num_labels=11)
    for reader, oracle in AREAS:
        alone = [reader(streamed(labels[:, i], scores[:, i])) for i in range(11)]
        each = functools.partial(reader, average=None)
        for read in each, jax.jit(each):
            close(read(state), alone, 2e-7)
        close(alone, oracle(labels, scores, average=None), 1e-4)


def test_positives_lean_to_the_side_of_a_bin_where_the_odds_are_higher():
    """No bin is divided here, so without the lean, pairs that share one would count half."""
    scores = np.linspace(0.25, 0.5, 100_000, endpoint=False, dtype=np.float32)
    chance = sigmoid(5 * (scores - 0.375))
    rows = np.repeat([1, 0], len(scores)), np.tile(scores, 2), np.r_[chance, 1 - chance]
    expected = metrics.roc_auc_score(*rows[:2], sample_weight=rows[2])
    by_bin = metrics.roc_auc_score(rows[0], np.floor(1024 * rows[1]), sample_weight=rows[2])
    close(jaxauc.compute(streamed(*rows)), expected, abs(by_bin - expected) / 2)
