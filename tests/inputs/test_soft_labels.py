import numpy as np
import pytest
from sklearn import metrics
from support import S, Y, close, nan_because, same, sigmoid, streamed

import jaxauc
from jaxauc import log_loss

RNG = np.random.default_rng(0)
LOGITS = np.float32(RNG.normal(size=20_000))
SOFT = np.float32(sigmoid(2 * LOGITS + 2 * RNG.normal(size=20_000)).round(1))
WEIGHTS = RNG.random(20_000, np.float32)


def as_two_rows(soft, scores, weights=1):
    """The arguments of scikit-learn's function for the same rows."""
    return {
        "y_true": np.repeat([1, 0], len(soft)),
        "y_score": np.tile(np.float64(scores), 2),
        "sample_weight": np.r_[weights * np.float64(soft), weights * (1 - np.float64(soft))],
    }


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_a_row_is_part_positive_and_part_negative(weights):
    rows = as_two_rows(SOFT, LOGITS, 1 if weights is None else weights)
    state = streamed(SOFT, LOGITS, weights, soft_labels=True)
    close(jaxauc.compute(state), metrics.roc_auc_score(**rows), 2e-5)
    close(jaxauc.average_precision(state), metrics.average_precision_score(**rows), 1e-4)
    loss = log_loss.update(log_loss.init(from_logits=True, soft_labels=True), SOFT, LOGITS, weights)
    chance = sigmoid(rows.pop("y_score"))
    close(log_loss.compute(loss), metrics.log_loss(rows.pop("y_true"), chance, **rows))


def test_by_hand():
    # The pairs in order weigh 0.75 * 0.75, the ties 2 * 0.75 * 0.25 / 2, and all pairs 1.
    state = streamed([0.25, 0.75], [1, 2], soft_labels=True)
    close([jaxauc.compute(state), *jaxauc.totals(state)], [0.75, 1, 1, 0])


def test_hard_labels_count_as_ever():
    soft, hard = (streamed(Y, S, soft_labels=x).counts.values() for x in (True, False))
    same(list(soft), list(hard))


def test_classes_take_mixtures_and_numbers_in_slices():
    rng = np.random.default_rng(1)
    mixed, scores = rng.dirichlet([1] * 3, 40), rng.integers(4, size=(40, 3))
    start = jaxauc.init(num_classes=3, num_slices=2, soft_labels=True, thresholds=np.arange(4))
    state = jaxauc.update(start, mixed, scores, slices=np.arange(40) % 2)
    expected = [
        [metrics.roc_auc_score(**as_two_rows(mixed[i::2, c], scores[i::2, c])) for c in range(3)]
        for i in range(2)
    ]
    close(jaxauc.compute(state, average=None), expected)
    numbers = mixed.argmax(1)
    same(*(jaxauc.update(start, y, scores, slices=0) for y in (numbers, np.eye(3)[numbers])))


@pytest.mark.parametrize(
    ("label", "cause"), [(1.5, "above 1"), (-0.1, "negative label"), (np.nan, "label that is NaN")]
)
def test_an_invalid_label_is_counted_once(label, cause):
    labels = np.array([0.25, 0.5, 1 + 1e-7, label])
    state = streamed(labels, S, soft_labels=True)
    nan_because(f"1 rows.*{cause}", jaxauc.compute, state)
    close(jaxauc.totals(state), [1.75, 1.25, 1])
    close(jaxauc.totals(streamed(labels, S, mask=[1, 1, 1, 0], soft_labels=True)).invalid, 0)


def test_they_are_opt_in():
    nan_because("swapped.*soft_labels=True", jaxauc.compute, streamed(S, Y))
    with pytest.raises(ValueError, match="need a grid"):
        jaxauc.init(window=9, soft_labels=True)
    with pytest.raises(ValueError, match="same settings"):
        jaxauc.init(soft_labels=True) + jaxauc.init()
