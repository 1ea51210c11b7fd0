"""Rewrites the errors and the picture in docs/grid.md, and the chart in docs/performance.md."""

import functools
import pathlib
import re
import sys
import warnings

import contenders
import jax
import keras
import matplotlib.pyplot as plt
import numpy as np
from sklearn import metrics
from timing import race
from torchmetrics.functional.classification import binary_auroc

import jaxauc

ROOT = pathlib.Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests"))
from families import errors, families  # noqa: E402


def keras_auc(labels, scores):
    """Keras at its best: scores outside [0, 1] go through its `from_logits=True`."""
    metric = keras.metrics.AUC(from_logits=bool(scores.min() < 0 or scores.max() > 1))
    return metric(labels, scores)


def streamed(labels, scores, **options):
    return jaxauc.update(jaxauc.init(**options), labels, scores)


def figure(value):
    return "0" if abs(value) < 1e-7 else f"{abs(value):.0e}".replace("e-0", "e-")


def write_table():
    lines = ["| Scores | Keras | High | Medium | Low |", "| --- | --- | --- | --- | --- |"]
    for name, (labels, scores, _) in families().items():
        cells = [figure(float(keras_auc(labels, scores)) - metrics.roc_auc_score(labels, scores))]
        for resolution in "high", "medium", "low":
            cells.append(", ".join(map(figure, errors(labels, scores, resolution=resolution))))
        lines.append(f"| {name} | {' | '.join(cells)} |")
    page = ROOT / "docs/grid.md"
    text = re.sub(
        r"\| Scores \| Keras.*?\n\n", "\n".join(lines) + "\n\n", page.read_text("utf-8"), flags=re.S
    )
    page.write_text(text, "utf-8")


def draw_grid():
    """One narrow cluster, as each of the two tables counts it."""
    labels, scores, _ = families()["0.37 ± 0.0001"]
    _, axes = plt.subplots(1, 2, figsize=(8.5, 3), layout="constrained", sharex=True)
    titles = "The coarse table sees two bins", "The fine table shows the order"
    for ax, title, parts in zip(axes, titles, (1, 256), strict=True):
        edges = np.linspace(378, 380, 2 * parts + 1) / 1024
        for name, rows in ("negatives", ~labels), ("positives", labels):
            ax.hist(scores[rows], edges, label=name, alpha=0.6, histtype="stepfilled")
        ax.set(title=title, xlabel="Score", ylabel="Rows", xticks=[0.3695, 0.37, 0.3705, 0.371])
    axes[1].legend()
    plt.savefig(ROOT / "docs/grid.png", dpi=100)


def draw_chart():
    """The worst error over the families of probabilities, against the time for 1M rows."""
    import metrax

    data = [(y, s) for y, s, _ in families().values() if s.min() >= 0 and s.max() <= 1]
    batch = contenders.rows(1_000_000)
    exact = contenders.exact_peers(*batch)
    steps = {
        "jaxauc": contenders.ours(batch),
        "jaxauc, 200 thresholds": contenders.ours(batch, num_thresholds=200),
        "jaxauc.exact": lambda: jaxauc.compute(jaxauc.exact(*batch)),
        **contenders.keras_peer(batch),
        **contenders.other_streaming_peers(batch),
        **exact,
    }
    values = {
        "jaxauc": lambda y, s: jaxauc.compute(streamed(y, s)),
        "jaxauc, 200 thresholds": lambda y, s: jaxauc.compute(streamed(y, s, num_thresholds=200)),
        "jaxauc.exact": lambda y, s: jaxauc.compute(jaxauc.exact(y, s)),
        "Keras": keras_auc,
        "metrax": lambda y, s: metrax.AUCROC.from_model_output(*jax.device_put((s, y))).compute(),
        "torchmetrics": lambda y, s: binary_auroc(
            *contenders.to_torch(s, np.int64(y)), thresholds=200
        ),
        **{name: functools.partial(exact_value, name) for name in exact},
    }
    times, truths = race(steps), [metrics.roc_auc_score(*rows) for rows in data]

    _, ax = plt.subplots(figsize=(8.5, 4.5), layout="constrained")
    for name, value in values.items():
        errors = np.maximum(
            [abs(float(value(*rows)) - t) for rows, t in zip(data, truths, strict=True)], 1e-8
        )
        x, colour = times[name] * 1e3, "C0" if "jaxauc" in name else "grey"
        ax.plot(
            [x, x], [np.median(errors), errors.max()], "-", color=colour, marker="o", markevery=[1]
        )
        ax.plot(x, np.median(errors), "_", color=colour, markersize=10)
        label = name.replace(", ", ",\n")
        ax.annotate(
            label, (x, errors.max()), (0, 7), textcoords="offset points", ha="center", size=8
        )
    ax.set(
        xscale="log", yscale="log", xlabel="Milliseconds for 1M rows", ylim=(3e-9, 10), xmargin=0.15
    )
    ax.set_ylabel("Error in ROC AUC: worst (dot) and median (bar)")
    ax.grid(alpha=0.3)
    plt.savefig(ROOT / "docs/error_against_time.png", dpi=100)


def exact_value(name, labels, scores):
    return contenders.exact_peers(labels, scores)[name]()


if __name__ == "__main__":
    warnings.simplefilter("ignore", jaxauc.CrowdingWarning)
    write_table()
    draw_grid()
    draw_chart()
