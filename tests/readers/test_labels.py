"""Many labels and classes, their averages, and what makes them quick and safe."""

import functools

import jax
import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics
from support import (
    S,
    Y,
    binormal,
    buffered,
    close,
    close_or_nan,
    every_source,
    nan_because,
    same,
    streamed,
)

import jaxauc

LABELS, SCORES = (x.reshape(300, 3) for x in binormal(900))
SCORES = np.float32(np.round(SCORES + np.array([[0, 2, 4]])))
SLICES = np.arange(300) % 2


def classes(rows, count, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(rows) % count if count > 10 else rng.binomial(count - 1, 0.4, rows)
    logits = rng.normal(size=(rows, count)) + 1.5 * np.eye(count)[labels]
    return labels, np.float32(special.softmax(spread * logits, 1))


@every_source
@pytest.mark.parametrize("average", ["macro", "weighted", "micro", None])
def test_averages_agree_with_scikit_learn(source, average):
    labels, scores = classes(500, 4)
    scores, one_hot = scores.round(2), np.eye(4)[labels]
    weights = np.random.default_rng(1).random(500)
    x = source(labels, scores, weights, num_classes=4)
    for reader, oracle in [
        (jaxauc.compute, metrics.roc_auc_score),
        (jaxauc.average_precision, metrics.average_precision_score),
        (
            functools.partial(jaxauc.partial_auc, max_fpr=0.2),
            functools.partial(metrics.roc_auc_score, max_fpr=0.2),
        ),
    ]:
        expected = oracle(one_hot, scores, sample_weight=weights, average=average)
        close(reader(x, average=average), expected)
    lower, upper = jaxauc.bounds(x, average=average)
    auc = jaxauc.compute(x, average=average)
    assert (lower <= auc).all() and (auc <= upper).all()


@every_source
def test_classes_are_one_hot_labels(source):
    labels, scores = (x.reshape(5, 20, *x.shape[1:]) for x in classes(100, 4))
    mask = np.arange(5) < 4
    as_classes = source(np.uint8(labels[..., None]), scores, mask=mask, num_classes=4)
    as_labels = source(np.eye(4)[labels], scores, mask=mask[:, None], num_labels=4)
    same(jaxauc.totals(as_classes), jaxauc.totals(as_labels))
    same(jaxauc.roc_curve(as_classes), jaxauc.roc_curve(as_labels))


@every_source
def test_each_label_reads_as_it_would_alone(source):
    labels, scores = classes(100, 4)
    one_hot, mask = np.eye(4)[labels], np.random.default_rng(2).random((100, 4)) < 0.8
    together = source(one_hot, scores, mask=mask, num_labels=4)
    alone = source(one_hot[:, 2], scores[:, 2], mask=mask[:, 2])
    for reader in (
        *(jaxauc.totals, jaxauc.confidence_interval, jaxauc.operating_point),
        functools.partial(jaxauc.confusion, thresholds=[0.1, 0.5]),
    ):
        close([field[2] for field in reader(together)], reader(alone))


@every_source
def test_one_label_keeps_its_axis(source):
    for shape in (4,), (4, 1):
        close(jaxauc.compute(source(Y, S.reshape(shape), num_labels=1), average=None)[0], 0.75)


@every_source
@pytest.mark.parametrize(
    ("label", "cause"), [(3, "past the last"), (-1, "negative"), (0.5, "whole")]
)
def test_invalid_classes(source, label, cause):
    x = source([0.0, 1, 2, label], np.eye(4, 3), num_classes=3)
    nan_because(f": 1 rows have.*{cause}", jaxauc.compute, x, average=None)


@every_source
def test_an_invalid_row_spoils_its_own_label_and_every_average(source):
    x = source(np.stack([Y, 2 * Y, 1 - Y], 1), np.stack([S] * 3, 1), num_labels=3)
    cause = r"2 rows have a label above 1.* for label 1 \("
    for average in "macro", "weighted", "micro":
        nan_because(cause, jaxauc.compute, x, average=average)
    with pytest.warns(jaxauc.NaNWarning, match=cause):
        close_or_nan(jaxauc.compute(x, average=None), [0.75, np.nan, 0.25])
        close_or_nan(jaxauc.confusion(x, 0.5).tp, [1, np.nan, 1])
        close_or_nan(jaxauc.confusion(x, [0.2, 0.7]).fp, [[1, 0], [np.nan] * 2, [2, 1]])
        close_or_nan(jaxauc.roc_curve(x).tpr[:, -1], [1, np.nan, 1])
        close_or_nan(jaxauc.operating_point(x, min_tpr=1).fp, [1, np.nan, 2])
        close_or_nan(
            jaxauc.confidence_interval(x, method="wald").upper,
            [1, np.nan, 0.25 + stats.norm.ppf(0.975) / 8**0.5],
        )
    close(jaxauc.totals(x).invalid, [0, 2, 0])


def test_a_bad_decay_factor_spoils_every_label():
    state = streamed(np.stack([Y, Y], 1), np.stack([S, S], 1), num_labels=2)
    nan_because(": 1 calls of", jaxauc.compute, jax.jit(jaxauc.decay)(state, 2.0), average=None)


@pytest.mark.parametrize("spread", [0.02, 0.3, 1, 4])
@pytest.mark.slow
def test_a_thousand_classes(spread):
    labels, scores = classes(5000, 1000, spread=spread)
    expected = jaxauc.compute(jaxauc.exact(labels, scores, num_classes=1000))
    close(jaxauc.compute(streamed(labels, scores, num_classes=1000)), expected, 1e-3)


def test_a_thousand_classes_update_in_little_memory():
    state, (labels, scores) = jaxauc.init(num_classes=1000), classes(1024, 1000)
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(state))
    program = jax.jit(jaxauc.update).lower(state, labels, scores).compile()
    assert size <= 256 * 2**20
    assert program.memory_analysis().temp_size_in_bytes < 2 * size + 8 * scores.nbytes


@every_source
def test_each_label_is_read_at_its_own_threshold(source):
    x, thresholds = source(LABELS, SCORES, num_labels=3), np.float32([0, 2, 5])
    expected = metrics.f1_score(LABELS, thresholds[None] <= SCORES, average=None)
    read = functools.partial(jaxauc.confusion, per_label=True)
    close(read(x, thresholds).f1, expected)
    close(
        read(x, np.stack([thresholds, thresholds + 9], 1)).f1, np.stack([expected, 0 * expected], 1)
    )
    close(np.diag(jaxauc.confusion(x, thresholds, per_label=False).f1), expected)
    best = jaxauc.operating_point(x, maximize="f1")
    close(read(x, best.thresholds).f1, best.f1)
    for ambiguous in thresholds, np.zeros((3, 2)):
        with pytest.raises(ValueError, match=r"per_label=True.*per_label=False"):
            jaxauc.confusion(x, ambiguous)
    for wrong in 0.5, [0.5, 0.6]:
        with pytest.raises(ValueError, match=r"starts with the slice and label axes \(3,\)"):
            read(x, wrong)
    with pytest.warns(jaxauc.NaNWarning, match="a threshold is NaN for label 1"):
        read(x, [0, np.nan, 5])


@pytest.mark.slow
@pytest.mark.parametrize("source", [streamed, buffered])
def test_thresholds_by_label_under_jit(source):
    x, thresholds = source(LABELS, SCORES, num_labels=3), np.float32([0, 2, 5])
    counts = jax.jit(functools.partial(jaxauc.confusion, per_label=True))(x, thresholds)
    close(counts.f1, metrics.f1_score(LABELS, thresholds[None] <= SCORES, average=None))


def sliced(**options):
    return jaxauc.update(
        jaxauc.init(num_labels=3, num_slices=2), LABELS, SCORES, **{"slices": SLICES} | options
    )


def test_slices_can_share_each_labels_threshold():
    hits = LABELS & (np.array([[0, 2, 5]]) <= SCORES)
    counts = jaxauc.confusion(sliced(), [[0, 2, 5]], per_label=True)
    close(counts.tp, [hits[i == SLICES].sum(0) for i in range(2)], 0)


@every_source
@pytest.mark.parametrize("chosen", [[2, 0], [1], np.array([True, False, True])], ids=str)
def test_a_list_keeps_the_label_axis(source, chosen):
    x = jaxauc.select(source(LABELS, SCORES, num_labels=3), label=chosen)
    expected = metrics.roc_auc_score(LABELS, SCORES, average=None)[chosen]
    close(jaxauc.compute(x, average=None), expected)
    close(jaxauc.compute(x), expected.mean())


def test_a_selection_is_the_state_of_those_rows():
    start = jaxauc.init(num_labels=2, num_slices=2)
    expected = jaxauc.update(start, LABELS[:, [2, 0]], SCORES[:, [2, 0]], slices=1 - SLICES)
    same(jaxauc.select(sliced(), label=[2, 0], slice=[1, 0]), expected)
    same(jax.jit(jaxauc.select)(sliced(), label=[2, 0], slice=np.int32([1, 0])), expected)
    for chosen in [], [0, 3], [[0]], [True, False], [False] * 3:
        with pytest.raises(ValueError, match="from 0 to 2"):
            jaxauc.select(sliced(), label=chosen)


def test_a_selection_keeps_each_fault_once():
    state = jax.jit(jaxauc.decay)(sliced(slices=np.r_[7, SLICES[1:]]), 2.0)
    for chosen in [1], [1, 0], [0, 0]:
        pooled = jaxauc.pool(jaxauc.select(state, label=[1, 0], slice=chosen))
        close(jaxauc.totals(pooled).invalid, 2, 0)


def test_some_of_the_classes_are_labels():
    classes = SCORES.argmin(1) + np.arange(300) % 3 // 2
    x = jaxauc.select(streamed(classes, SCORES, num_classes=3), label=[1])
    close(jaxauc.compute(x, average=None), [metrics.roc_auc_score(classes == 1, SCORES[:, 1])])


@pytest.mark.parametrize("convert", [np.asarray, jax.device_put], ids=["numpy", "jax"])
@pytest.mark.parametrize("options", [{}, {"capacity": 900}], ids=["state", "buffer"])
def test_donation_reuses_the_memory_and_only_if_asked(convert, options):
    batch, start = (convert(LABELS), convert(SCORES)), jaxauc.init(num_labels=3, **options)
    kept = jaxauc.update(start, *batch)
    with pytest.raises(ValueError, match="groups"):
        jaxauc.update(start, *batch, groups=SLICES, donate=True)
    same(jax.jit(lambda: jaxauc.update(start, *batch, donate=True))(), kept)
    start = jaxauc.reset(start)  # JAX may keep a view of an array that `jit` has closed over.
    before = {leaf.unsafe_buffer_pointer() for leaf in jax.tree.leaves(start)}
    donated = jaxauc.update(start, *batch, donate=True)
    assert {leaf.unsafe_buffer_pointer() for leaf in jax.tree.leaves(donated)} == before
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(start))
    same(donated, kept)


def test_a_summary_with_no_level_has_no_interval():
    full, short = jaxauc.summary(sliced()), jaxauc.summary(sliced(), level=None)
    del full["roc_auc_lower"], full["roc_auc_upper"]
    assert list(short.items()) == list(full.items())


def test_many_labels_print_with_no_auc():
    state = streamed(np.tile(LABELS, 6), np.tile(SCORES, 6), num_labels=18, resolution="low")
    totals = f"positives={6 * LABELS.sum()}, negatives={6 * (~LABELS).sum()}"
    assert repr(state) == f"State(grid=low, labels=18, {totals}, invalid=0)"


@pytest.mark.parametrize("source", [streamed, buffered, jaxauc.exact])
def test_a_nan_is_explained_for_the_labels_that_have_it(source):
    x = source([[0, 0, 1], [1, 0, 0]], [[1, 1, 1], [2, 2, 2]], num_labels=3)
    with pytest.warns(jaxauc.NaNWarning, match=r"no positives for label 1, so its value is NaN\.$"):
        jaxauc.compute(x, average=None)
    with pytest.warns(
        jaxauc.NaNWarning, match=r"label 1, so its value.*meets the limits for label 2"
    ):
        jaxauc.operating_point(x, min_precision=0.9)
    nan_because("no positives", jaxauc.compute, jaxauc.select(x, label=[1]))
