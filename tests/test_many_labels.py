"""What makes many labels quick and safe: thresholds by label, lists in `select`, and donation."""

import functools

import jax
import numpy as np
import pytest
from sklearn import metrics
from support import binormal, buffered, close, every_source, nan_because, same, streamed

import jaxauc

LABELS, SCORES = (x.reshape(300, 3) for x in binormal(900))
SCORES = np.float32(np.round(SCORES + np.array([[0, 2, 4]])))
SLICES = np.arange(300) % 2


@every_source
def test_each_label_is_read_at_its_own_threshold(source):
    x, thresholds = source(LABELS, SCORES, num_labels=3), np.float32([0, 2, 5])
    expected = metrics.f1_score(LABELS, thresholds[None] <= SCORES, average=None)
    read = functools.partial(jaxauc.confusion, per_label=True)
    close(read(x, thresholds).f1, expected)
    close(jax.jit(read)(x, thresholds).f1, expected)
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
