"""A model whose outputs all lie near 0.99 has a good AUC and a bad log loss.

AUC judges the order of the scores. Log loss judges their values.
"""

import numpy as np
from sklearn import metrics

import jaxauc
from jaxauc import log_loss


def main():
    rng = np.random.default_rng(0)
    labels = rng.random(100_000) < 0.5
    logits = 2 * (rng.normal(size=len(labels)) + 2 * labels - 1)
    models = {"calibrated": 1 / (1 + np.exp(-logits)), "near 0.99": 0.99 + 2e-4 * logits}

    print(f"{'':12}{'AUC':>8}{'log loss':>10}")
    for name, scores in models.items():
        auc = jaxauc.compute(jaxauc.update(jaxauc.init(), labels, scores))
        loss = log_loss.compute(log_loss.update(log_loss.init(), labels, scores))
        print(f"{name:12}{auc:8.4f}{loss:10.4f}")
        assert abs(auc - metrics.roc_auc_score(labels, scores)) < 2e-4
        assert abs(loss - metrics.log_loss(labels, scores)) < 1e-5
    print(f"{'always 0.5':12}{0.5:8.4f}{np.log(2):10.4f}")


if __name__ == "__main__":
    main()
