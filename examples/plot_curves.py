"""Plots ROC and precision-recall curves of three generated models, to a file that you name."""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn import metrics

import jaxauc


def main(path="curves.png"):
    rng = np.random.default_rng(0)
    labels = rng.random(20_000) < 0.35
    models = {}
    for name, skill in {"strong": 2.2, "fair": 1.2, "weak": 0.5}.items():
        scores = rng.normal(size=len(labels)) + skill * labels
        models[name] = jaxauc.update(jaxauc.init(), labels, scores)
        assert abs(jaxauc.compute(models[name]) - metrics.roc_auc_score(labels, scores)) < 5e-5

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.4), layout="constrained")
    jaxauc.plot.roc(models, ax=left)
    jaxauc.plot.pr(models, ax=right)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
