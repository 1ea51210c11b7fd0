"""The area under the PR-gain curve."""

import keras
import numpy as np
import pytest
from sklearn import metrics
from support import (
    binormal,
    close,
    every_source,
    nan_because,
    sigmoid,
)

import jaxauc

LABELS, LOGITS = binormal(400)
TIED = LOGITS.round(1)


@pytest.mark.parametrize("method", ["interpolation", "minoring", "majoring"])
@pytest.mark.parametrize("sign", [1, -1])
def test_only_the_keras_metric_gives_the_pr_gain_of_keras(method, sign, standard_promotion):
    scores, weights = sigmoid(sign * LOGITS), np.float32(np.arange(400) % 3)
    metric = keras.metrics.AUC(curve="PRGAIN", summation_method=method)
    ours = jaxauc.keras.AUC(200, curve="prgain", summation_method=method)
    close(ours(LABELS, scores, weights), metric(LABELS, scores, weights))


def gain_area(labels, scores):
    """Flach and Kull's definition: trapezoids from the point where the recall gain is 0."""
    fpr, tpr, _ = metrics.roc_curve(labels, scores, drop_intermediate=False)
    share = np.mean(labels)
    after = np.searchsorted(tpr, share)
    crossing = np.interp(share, tpr[after - 1 : after + 1], fpr[after - 1 : after + 1])
    fpr, tpr = np.r_[crossing, fpr[after:]], np.r_[share, tpr[after:]]
    return np.trapezoid(1 - fpr / tpr, 1 - share / (1 - share) * (1 - tpr) / tpr)


@every_source
def test_pr_gain_at_every_score(source):
    for scores in TIED, -TIED, np.sign(TIED):
        close(
            jaxauc.compute(source(LABELS, scores), curve="PRGAIN"), gain_area(LABELS, scores), 2e-6
        )
    close(jaxauc.compute(source(LABELS, 0 * TIED), curve="PRGAIN"), 0)
    close(jaxauc.compute(source(LABELS, LABELS), curve="PRGAIN"), 1)
    nan_because("no negatives", jaxauc.compute, source(LABELS | True, scores), curve="PRGAIN")
    with pytest.raises(ValueError, match="curve must be"):
        jaxauc.bounds(source(LABELS, scores), curve="PRGAIN")
