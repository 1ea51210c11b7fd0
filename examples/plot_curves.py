"""Draws the four plots of three generated models, to a file that you name."""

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
        logits = skill * (rng.normal(size=len(labels)) + skill * (labels - 0.5)) + np.log(
            0.35 / 0.65
        )
        scores = 1 / (1 + np.exp(-(2 if name == "fair" else 1) * logits))  # One is overconfident.
        models[name] = jaxauc.update(jaxauc.init(), labels, scores)
        assert abs(jaxauc.compute(models[name]) - metrics.roc_auc_score(labels, scores)) < 5e-5

    figure, axes = plt.subplots(2, 2, figsize=(8.4, 8.2), layout="constrained")
    plots = jaxauc.plot.roc, jaxauc.plot.pr, jaxauc.plot.det, jaxauc.plot.calibration
    for plot, ax in zip(plots, axes.flat, strict=True):
        plot(models, ax=ax)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
