"""`roc_auc_score` and `average_precision_score`, against scikit-learn's."""

import functools
import itertools
import warnings

import jax
import numpy as np
import pytest
from scipy import special
from sklearn import metrics
from support import S, Y, close, close_or_nan

import jaxauc

rng = np.random.default_rng(0)
ROWS = 120
CLASSES = rng.integers(4, size=ROWS)
ONE_HOT = np.eye(4, dtype=int)[CLASSES]
TAGS = ONE_HOT | np.roll(ONE_HOT, 1, 1) * (rng.random((ROWS, 1)) < 0.5)
PROBABILITIES = special.softmax((rng.normal(size=(ROWS, 4)) + ONE_HOT).round(), 1)
BINARY, SCORES = TAGS[:, 0], PROBABILITIES[:, 0]
WEIGHTS = rng.uniform(0, 2, ROWS).round(1)
NAMES = np.array(["ant", "bee", "cat", "dog"])

TARGETS = [
    *(BINARY, BINARY == 1, 2 * BINARY - 1, BINARY + 1, 7.0 * BINARY, BINARY[:, None], list(BINARY)),
    *(NAMES[BINARY], NAMES[BINARY].astype(object), 0 * BINARY, 0 * BINARY + 1, BINARY[1:]),
    *(CLASSES, 10 * CLASSES + 3, NAMES[CLASSES], CLASSES.clip(0, 2), CLASSES.clip(0, 1)),
    *(TAGS, TAGS == 1, TAGS * [1, 1, 1, 0], 0 * TAGS, TAGS + ONE_HOT, TAGS[:, :3], TAGS[..., None]),
    *(SCORES, np.where(BINARY, np.nan, 0), []),
]
PREDICTIONS = [
    *(SCORES, SCORES[:, None], np.float32(SCORES), np.int64(SCORES * 9), SCORES > 0.3),
    *(PROBABILITIES, 2 * PROBABILITIES, PROBABILITIES[:, :2], np.where(BINARY, np.inf, 0)),
]
AVERAGES = [{"average": a} for a in ("macro", "weighted", "micro", "samples", None, "mean")]
OPTIONS = {
    "roc_auc_score": [
        {},
        {"max_fpr": 0.3},
        {"multi_class": "ovr"},
        {"multi_class": "ovo"},
        {"multi_class": "ovo", "labels": [0, 1, 2, 3]},
        {"multi_class": "ovr", "labels": list(NAMES)},
        {"multi_class": "ovr", "labels": [1, 0, 2, 3]},
    ],
    "average_precision_score": [{}, {"pos_label": 0}, {"pos_label": "bee"}],
}


def outcome(function, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*arguments, **options)
        except (ValueError, NotImplementedError, ZeroDivisionError):
            return ValueError


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.slow
def test_the_same_value_or_the_same_refusal(name):
    """Every pairing of the inputs, each with a seeded sample of the options."""
    choices = list(itertools.product(OPTIONS[name], AVERAGES, [None, WEIGHTS]))
    pick, values = np.random.default_rng(1), 0
    for i, j in itertools.product(range(len(TARGETS)), range(len(PREDICTIONS))):
        if np.shape(TARGETS[i])[1:2] in [(3,), (4,)] and np.shape(TARGETS[i]) != np.shape(
            PREDICTIONS[j]
        ):
            # scikit-learn scores some labels and ignores the rest.
            assert outcome(getattr(jaxauc, name), TARGETS[i], PREDICTIONS[j]) is ValueError
            continue
        for k in pick.choice(len(choices), 30 if j == 5 else 3, replace=False):
            options = choices[k][0] | choices[k][1] | {"sample_weight": choices[k][2]}
            ours = outcome(getattr(jaxauc, name), TARGETS[i], PREDICTIONS[j], **options)
            # The newest scikit-learn would round its own result for float32 scores.
            theirs = outcome(
                getattr(metrics, name), TARGETS[i], np.float64(PREDICTIONS[j]), **options
            )
            if j == 7 and ours is ValueError and theirs != theirs:
                continue  # With one class, scikit-learn gives NaN before it looks at the shape.
            if isinstance(theirs, type) or isinstance(ours, type):
                assert ours is theirs, (i, j, choices[k][:2])
                continue
            assert type(ours) is (np.ndarray if np.ndim(theirs) else float)
            close_or_nan(ours, np.float64(theirs), 1e-9)
            values += 1
    assert values > 100


CALLS = [
    ("roc_auc_score", BINARY + 1, SCORES, {"max_fpr": 0.3}),
    ("roc_auc_score", TAGS, PROBABILITIES, {"average": "samples"}),
    ("roc_auc_score", TAGS == 1, PROBABILITIES, {"average": None}),
    ("roc_auc_score", 5 * CLASSES, PROBABILITIES, {"multi_class": "ovr", "average": "weighted"}),
    ("roc_auc_score", CLASSES, PROBABILITIES, {"multi_class": "ovo", "labels": range(4)}),
    ("average_precision_score", 2.0 * BINARY, SCORES, {"pos_label": 2}),
    ("average_precision_score", CLASSES, PROBABILITIES, {"average": "micro"}),
]


@pytest.mark.parametrize(("name", "labels", "scores", "options"), CALLS)
@pytest.mark.slow
def test_under_jit_and_with_padding(name, labels, scores, options):
    scores, mask = np.float32(scores), np.arange(ROWS) % 5 > 0
    weights = None if options.get("multi_class") == "ovo" else WEIGHTS
    kept = None if weights is None else weights[mask]
    expected = getattr(metrics, name)(labels[mask], scores[mask], sample_weight=kept, **options)
    labels = labels.copy()
    labels[~mask], scores[~mask] = -100, np.nan
    function = functools.partial(getattr(jaxauc, name), **options)
    close(function(labels, scores, sample_weight=weights, mask=mask), expected, 1e-9)
    result = jax.jit(function)(labels, scores, sample_weight=weights, mask=mask)
    assert isinstance(result, jax.Array)
    close(result, expected)
    assert np.isnan(
        jax.jit(function)(labels, scores, sample_weight=weights, mask=mask | True)
    ).all()


def test_a_mask_for_single_labels():
    mask = np.random.default_rng(2).random(TAGS.shape) < 0.8
    expected = [
        metrics.roc_auc_score(y[m], s[m])
        for y, s, m in zip(TAGS.T, PROBABILITIES.T, mask.T, strict=True)
    ]
    close(
        jaxauc.roc_auc_score(np.where(mask, TAGS, -1), PROBABILITIES, mask=mask, average=None),
        expected,
        1e-9,
    )


def test_text_labels_beside_traced_scores():
    assert jax.jit(lambda scores: jaxauc.roc_auc_score(NAMES[Y], scores))(S) == 0.75


def test_many_rows_keep_nine_digits():
    labels = np.random.default_rng(3).random(500_000) < 0.3
    scores = np.float32(np.random.default_rng(4).normal(size=500_000) + labels)
    for name in OPTIONS:
        close(getattr(jaxauc, name)(labels, scores), getattr(metrics, name)(labels, scores), 1e-9)


def test_a_missing_class_warns():
    with pytest.warns(jaxauc.NaNWarning, match="only one class"):
        assert np.isnan(jaxauc.roc_auc_score([1] * 4, S))
    with pytest.warns(UserWarning, match="no positives"):
        assert jaxauc.average_precision_score([0] * 4, S) == 0


def test_a_negative_weight_is_refused():
    with pytest.raises(ValueError, match="not negative"):
        jaxauc.roc_auc_score(Y, S, sample_weight=[1, -1, 1, 1])
