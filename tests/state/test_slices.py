import jax
import numpy as np
import pytest
from flax import serialization
from sklearn import metrics
from support import (
    S,
    Y,
    binormal,
    close,
    close_or_nan,
    every_source,
    may_be_in_doubt,
    nan_because,
    same,
    sigmoid,
    streamed,
)

import jaxauc

LABELS, LOGITS = (x.reshape(200, 2) for x in binormal(400))
# Scores this far apart never share a bin.
SCORES = np.float32(sigmoid(LOGITS).round(1))
SLICES = np.random.default_rng(1).integers(3, size=200)
WEIGHTS = np.float32(np.random.default_rng(2).integers(1, 9, size=200) / 4)
GRID = {"resolution": "low", "num_labels": 2}


def sliced(weights=None, slices=SLICES, labels=LABELS, mask=None):
    start = jaxauc.init(num_slices=3, **GRID)
    return jaxauc.update(start, labels, SCORES, weights, slices=slices, mask=mask)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_select_and_pool_give_the_state_of_those_rows(weights):
    state = sliced(weights)
    same(jaxauc.pool(state), streamed(LABELS, SCORES, weights, **GRID))
    for i in range(3):
        alone = streamed(LABELS, SCORES, weights, mask=i == SLICES, **GRID)
        same(jaxauc.select(state, slice=i), alone)
    one = streamed(LABELS[:, 1], SCORES[:, 1], weights, mask=SLICES == 2, resolution="low")
    same(jaxauc.select(state, label=1, slice=2), one)
    same(jaxauc.select(jaxauc.select(state, label=1), slice=2), one)
    same(jaxauc.pool(one), one)


@pytest.mark.parametrize("average", ["macro", "weighted", "micro", None])
@may_be_in_doubt
def test_averages_are_within_each_slice(average):
    expected = [
        metrics.roc_auc_score(
            LABELS[rows], SCORES[rows], sample_weight=WEIGHTS[rows], average=average
        )
        for rows in np.arange(3)[:, None] == SLICES
    ]
    close(jaxauc.compute(sliced(WEIGHTS), average=average), expected)


@pytest.mark.parametrize(
    "reader",
    [
        jaxauc.totals,
        jaxauc.bounds,
        jaxauc.confidence_interval,
        jaxauc.calibration,
        lambda x: jaxauc.confusion(x, [0.25, 0.5], per_label=False),
        lambda x: jaxauc.operating_point(x, max_fpr=[0.1, 0.2]),
        lambda x: jaxauc.pr_curve(x, max_points=20),
    ],
)
def test_every_result_has_a_slice_axis_first(reader):
    grid = {"num_thresholds": 20, "num_labels": 2}
    state = jaxauc.update(jaxauc.init(num_slices=3, **grid), LABELS, SCORES, slices=SLICES)
    alone = reader(streamed(LABELS, SCORES, mask=SLICES == 1, **grid))
    for field, expected in zip(reader(state), alone, strict=True):
        close_or_nan(field[1], expected)


def test_classes_under_jit():
    scores = np.float32(np.random.default_rng(0).integers(5, size=(200, 3)))
    classes = np.arange(200) % 3

    @jax.jit
    def read(slices):
        state = jaxauc.init(num_classes=3, num_slices=3, thresholds=np.arange(5))
        state = jaxauc.update(state, classes, scores, slices=slices)
        return jax.vmap(lambda i: jaxauc.compute(jaxauc.select(state, slice=i)))(np.arange(-1, 4))

    one_hot = np.eye(3)[classes]
    expected = [
        metrics.roc_auc_score(one_hot[r], scores[r]) for r in np.arange(3)[:, None] == SLICES
    ]
    close_or_nan(read(SLICES), [np.nan, *expected, np.nan])


@pytest.mark.parametrize("form", [np.uint8(SLICES), np.float32(SLICES), SLICES[:, None]])
def test_ids_in_any_form(form):
    same(sliced(slices=form), sliced())


def test_one_id_for_the_batch():
    same(sliced(slices=2), sliced(slices=np.full(200, 2)))


@pytest.mark.parametrize("stray", [3, -1, 2**32, 0.5, np.nan])
def test_an_id_out_of_range(stray):
    slices = np.array([stray, *SLICES[1:]])
    state = sliced(slices=slices)
    nan_because("^[^;]* 1 rows have a slice id out of range", jaxauc.compute, state)
    for part in jaxauc.pool(state), jaxauc.select(state, slice=2, label=1):
        nan_because("slice id out of range", jaxauc.compute, part)
        close(jaxauc.totals(part).invalid, 1)
    rest = np.arange(200) > 0
    close(jaxauc.totals(state)[:2], jaxauc.totals(sliced(mask=rest))[:2])
    same(sliced(slices=slices, mask=rest), sliced(mask=rest))
    close(jaxauc.compute(jaxauc.decay(state, 1e-4)), jaxauc.compute(sliced(mask=rest)))


@may_be_in_doubt
def test_an_invalid_row_spoils_its_own_label_and_slice():
    labels = np.int32(LABELS)
    labels[np.argmax(SLICES == 1), 0] = -1
    state, expected = sliced(labels=labels), np.array(jaxauc.compute(sliced(), average=None))
    expected[1, 0] = np.nan
    with pytest.warns(jaxauc.NaNWarning, match=r"negative label for \(slice, label\) \(1, 0\)"):
        close_or_nan(jaxauc.compute(state, average=None), expected)
        close_or_nan(jaxauc.compute(state), expected.mean(1))
    nan_because("negative label for label 0", jaxauc.compute, jaxauc.pool(state))


def test_a_bad_decay_reaches_every_selection():
    state = jax.jit(jaxauc.decay)(sliced(), 2.0)
    for part in jaxauc.select(state, slice=2, label=1), jaxauc.pool(state):
        nan_because("1 calls of `decay`", jaxauc.compute, part)


def test_merge_checkpoint_and_print():
    half = np.arange(200) < 90
    state = sliced(mask=half) + sliced(mask=~half)
    same(state, sliced())
    restored = serialization.msgpack_restore(serialization.to_bytes(state))
    same(jaxauc.from_checkpoint(restored), state)
    assert repr(state).startswith(f"State(grid=low, labels=2, slices=3, positives={LABELS.sum()},")


def test_the_default_resolution_counts_slices():
    for slices, resolution in (64, "high"), (65, "medium"), (1025, "low"):
        state = jax.eval_shape(lambda n=slices: jaxauc.init(num_labels=2, num_slices=n))
        assert list(state.counts) == [f"v2,grid={resolution},labels=2,slices={slices}"]


@every_source
def test_select_a_label_of_any_source(source):
    x = source(LABELS, SCORES, WEIGHTS, mask=SCORES > 0.2, num_labels=2)
    y, s = LABELS[:, 1], SCORES[:, 1]
    expected = metrics.roc_auc_score(y, s, sample_weight=WEIGHTS * (s > 0.2))
    close(jaxauc.compute(jaxauc.select(x, label=1)), expected)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("needs `slices=`", lambda: sliced(slices=None)),
        ("no other takes it", lambda: jaxauc.update(jaxauc.init(), Y, S, slices=Y)),
        ("no other takes it", lambda: jaxauc.update(jaxauc.init(window=4), Y, S, slices=Y)),
        ("one id for each row", lambda: sliced(slices=np.int32(LABELS))),
        ("need a grid", lambda: jaxauc.init(capacity=9, num_slices=2)),
        ("at least 1", lambda: jaxauc.init(num_slices=0)),
        ("2 GiB", lambda: jaxauc.init(num_slices=10**6)),
        ("from 0 to 2", lambda: jaxauc.select(sliced(), slice=3)),
        ("from 0 to 1", lambda: jaxauc.select(sliced(), label=0.0)),
        ("from 0 to 1", lambda: jaxauc.select(sliced(), label="A")),
        ("num_slices=", lambda: jaxauc.select(jaxauc.init(), slice=0)),
        ("or both", lambda: jaxauc.select(sliced())),
    ],
)
def test_refusals(message, call):
    with pytest.raises(ValueError, match=message):
        call()
