"""Many labels and classes, and their averages."""

import functools

import jax
import numpy as np
import pytest
from scipy import special
from sklearn import metrics
from support import S, Y, close, close_or_nan, every_source, nan_because, same, streamed

import jaxauc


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
            [1, np.nan, 0.25 + 1.959964 / 8**0.5],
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
