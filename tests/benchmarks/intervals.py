"""Simulates how often each interval covers, and prints the table of `docs/reading.md`."""

import pathlib
import sys

import numpy as np
from timing import row, table

sys.path.insert(0, str(pathlib.Path(__file__).parents[1]))
import simulations

if __name__ == "__main__":
    table("Coverage of a 95% interval", "Interval", "Rows", "Covers")
    for sizes in (
        (200, 200, 0.76),
        (20, 20, 0.99),
        (100, 100, 0.99),
        (20, 2000, 0.95),
        (5, 500, 0.8),
    ):
        for method in "logit", "wald":
            name = f"`confidence_interval`, {method}"
            covers = simulations.of_delong(*sizes, method=method)
            row(name, "{} positives, {:,} negatives, AUC {}".format(*sizes), f"{covers:.0%}")
    for clusters in 5, 10, 20:
        row(
            "`bootstrap`", f"{clusters} clusters of 20", f"{simulations.of_bootstrap(clusters):.0%}"
        )
    figures = "ROC AUC", "average precision", "a difference"
    for name, covers in zip(figures, simulations.of_jackknife(), strict=True):
        row(f"`jackknife`, {name}", "400 users of 5, in 20 folds", f"{covers:.0%}")
    cases = "clusters", "clusters and weights", "weights", "ignoring the clusters"
    for name, rejects in zip(cases, simulations.of_compare(), strict=True):
        rows = "100 rows" if name == "weights" else "100 users of 5"
        row(f"`compare`, {name}", rows, f"{1 - np.float64(rejects):.0%}")
