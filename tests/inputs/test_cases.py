"""Small inputs on which AUC libraries have gone wrong. Expected values are worked by hand."""

import decimal
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics
from support import S, Y, binormal, close, close_or_nan, every_source, nan_because, streamed

import jaxauc

HALF_SCORES = np.repeat(np.float16([0.75, 0.5, 0.25]), [3000, 1000, 1000])
ROC_CASES = {
    "half precision": (0.75, HALF_SCORES != 0.5, HALF_SCORES, np.ones(5000, np.float16)),
    "pair count overflows": (1, np.repeat([1, 0], 60_000), np.repeat([0.7, 0.2], 60_000)),
    "sigmoid saturates": (0.75, Y, [21, 24, 27, 30]),
    "small scores": (0.75, Y, [0.0004, 0.0011, 0.0016, 0.0032]),
    "tiny scores": (0.75, Y, [2e-12, 3e-12, 5e-12, 7e-12]),
    "subnormal scores": (0.75, Y, np.float32([2e-40, 3e-40, 5e-40, 7e-40])),
    "ties": (0.75, [1, 0, 1, 0], [0.5, 0.5, 0.5, 0.25]),
    "ties in another order": (0.75, [0, 1, 1, 0], [0.5, 0.5, 0.5, 0.25]),
    "zeros tie": (0.5, Y, [-0.0, 0.0, -0.0, 0.0]),
    "infinities": (0.625, Y, [-np.inf, 0, np.inf, np.inf]),
    "column vector": (0.75, np.tile(Y, 50), np.tile(S, 50)[:, None]),
    "direction flipped": (0.25, 1 - Y, S),
    "weights": (0.5, Y, S, [1, 3, 2, 1]),
    "tiny weights": (0.5, Y, S, 1e-30 * np.array([1, 3, 2, 1])),
    "huge weights": (0.5, Y, S, 1e30 * np.array([1, 3, 2, 1])),
}


@every_source
@pytest.mark.parametrize("name", ROC_CASES)
def test_roc(source, name):
    expected, *rows = ROC_CASES[name]
    close(jaxauc.compute(source(*rows)), expected)


@every_source
@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_weighted_average_precision(source, scale):
    close(jaxauc.average_precision(source(Y, S, scale * np.array([1.0, 3, 2, 1]))), 0.75)


def test_logits_are_not_guessed_batch_by_batch():
    assert jaxauc.compute(jaxauc.update(streamed([0, 0], [0.85, 0.95]), [1, 1], [1.25, 1.5])) == 1


@every_source
@pytest.mark.parametrize("how", ["mask", "weights"])
def test_padding_is_absent(source, how):
    x = source([*Y, -100, -100], [*S, np.nan, np.nan], **{how: [1, 1, 1, 1, 0, 0]})
    close(jaxauc.compute(x), 0.75)
    close(jaxauc.average_precision(x), 5 / 6)
    assert jaxauc.totals(x) == (2, 2, 0)
    jaxauc.check(x)


@every_source
def test_one_class(source):
    positives, negatives = source([1] * 4, S), source([0] * 4, S)
    nan_because("no negatives", jaxauc.compute, positives)
    assert jaxauc.compute(positives, curve="PR") == jaxauc.average_precision(positives) == 1
    nan_because("no positives", jaxauc.compute, negatives)
    nan_because("no positives", jaxauc.compute, negatives, curve="PR")
    nan_because("no positives", jaxauc.average_precision, negatives)


def test_one_class_is_kept_for_later_batches():
    assert jaxauc.compute(jaxauc.update(streamed([1] * 4, S), [0], [0.2])) == 0.75


@every_source
def test_absent_class(source):
    scores = [[0.7, 0.2, 0.1], [0.6, 0.3, 0.1], [0.2, 0.7, 0.1], [0.3, 0.5, 0.2]]
    x = source([0, 0, 1, 1], scores, num_classes=3)
    with pytest.warns(jaxauc.NaNWarning, match="no positives for label 2"):
        close_or_nan(jaxauc.compute(x, average=None), [1, 1, np.nan])
    assert jaxauc.compute(x) == jaxauc.compute(x, average="weighted") == 1
    with pytest.raises(ValueError, match=r"^Not every label.*class 2 is left out of the mean"):
        jaxauc.check(x)


def test_several_absent_labels_are_named_together():
    x = jaxauc.exact([[0, 0, 0], [1, 0, 0]], [[1, 1, 1], [2, 2, 2]], num_labels=3)
    with pytest.raises(ValueError, match="so labels 1, 2 are left out of the mean"):
        jaxauc.check(x)


@every_source
def test_pr_area_is_not_a_trapezoid_nor_the_average_precision(source):
    tied = source([1, 0, 0, 0, 0], [0.3] * 5)
    close([jaxauc.compute(tied, curve="PR"), jaxauc.average_precision(tied)], 0.2)
    close(jaxauc.compute(source(Y, S), curve="PR"), 1 - np.log(1.5) / 2)


@every_source
def test_partial_area_keeps_its_last_segment(source):
    x = source([1, 0, 1, 0, 0, 0], [0.9, 0.8, 0.7, 0.5, 0.3, 0.1])
    close(jaxauc.partial_auc(x, 0.1, standardized=False), 0.05)
    close(jaxauc.partial_auc(x, 0.1), 14 / 19)


def test_shards_are_pooled_not_averaged():
    assert jaxauc.compute(streamed([0, 1], [0.1, 0.2]) + streamed([0, 1], [0.7, 0.9])) == 0.75


@every_source
def test_a_value_for_each_image_covers_its_pixels(source):
    labels, scores = (x.reshape(4, 3, 5) for x in binormal(60))
    weights, mask = np.float32([1, 2, 3, 4]), np.array([True, False, True, True])
    expected = metrics.roc_auc_score(
        labels.ravel(), scores.ravel(), sample_weight=(weights * mask).repeat(15)
    )
    close(jaxauc.compute(source(labels, scores, weights, mask=mask)), expected)
    state = jaxauc.update(jaxauc.init(num_slices=2), labels, scores, slices=[0, 0, 0, 1])
    close(jaxauc.compute(state)[1], metrics.roc_auc_score(labels[3].ravel(), scores[3].ravel()))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("num_classes", [3, 100])
def test_class_probabilities_that_were_rounded(transform, num_classes):
    labels, logits = (
        np.arange(300) % num_classes,
        np.random.default_rng(0).normal(size=(300, num_classes)),
    )
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    score = functools.partial(jaxauc.roc_auc_score, multi_class="ovr")
    for rounded in np.float32(chances.astype(jnp.bfloat16)), np.float32(chances.round(4)):
        expected = metrics.roc_auc_score(np.eye(num_classes)[labels], rounded)
        close(transform(score)(labels, rounded), expected)
    with pytest.raises(ValueError, match="sum to 1"):
        score(labels, logits)


@pytest.mark.parametrize("call", [streamed, jaxauc.exact, jaxauc.roc_auc_score])
def test_times_get_the_right_advice(call):
    spans = np.array([1, 3, 6, 8], "timedelta64[D]")
    for scores in spans, np.datetime64("2024-06-10") + spans, spans.tolist():
        with pytest.raises(ValueError, match="holds times"):
            call(Y, scores)
    assert jaxauc.roc_auc_score(Y, spans / np.timedelta64(1, "s")) == 0.75


def test_decimals_are_numbers():
    scores = [decimal.Decimal(x) for x in ("0.1", "0.3", "0.6", "0.8")]
    close([jaxauc.compute(streamed(Y, scores)), jaxauc.roc_auc_score(Y, scores)], 0.75)


def test_a_bad_slice_id_is_named_after_select_and_pool():
    state = jaxauc.update(jaxauc.init(num_slices=2), Y, S, slices=[0, 1, 7, 9])
    for x in jaxauc.select(state, slice=1), jaxauc.pool(state):
        for later in x, jaxauc.decay(x + x, 0.5):
            nan_because(
                r"NaN: 2 rows have a slice id out of range \([^)]*\)\.$", jaxauc.compute, later
            )
            assert jaxauc.totals(later).invalid == 2


@pytest.mark.parametrize("ids", [2**40 + Y, ["a", "b", "a", "b"]])
def test_the_advice_on_a_buffers_ids_holds_for_a_stream(ids):
    with pytest.raises(ValueError, match="every batch shares") as caught:
        jaxauc.update(jaxauc.init(capacity=4, grouped=True), Y, S, groups=ids)
    assert "np.unique" not in str(caught.value)


def test_subnormal_scores_keep_their_order_under_jit():
    scores = np.int32([1, 3, 6, 8]).view(np.float32)
    assert jax.jit(jaxauc.grouped_auc)(Y, scores, 0 * Y) == 0.75
    assert jax.jit(jaxauc.compare)(Y, scores, 0 * scores).difference == 0.25
