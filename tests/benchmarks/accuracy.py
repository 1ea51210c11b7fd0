"""Rewrites the errors and the picture in docs/grid.md, and the chart in docs/performance.md.

`JAXAUC_REFERENCE_DATA` must name the folder of real data sets.
"""

import functools
import os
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
from families import errors, families, few_positives, unresolved  # noqa: E402


def keras_auc(labels, scores):
    """Keras at its best: scores outside [0, 1] go through its `from_logits=True`."""
    metric = keras.metrics.AUC(from_logits=bool(scores.min() < 0 or scores.max() > 1))
    return metric(labels, scores)


def streamed(labels, scores, **options):
    return jaxauc.update(jaxauc.init(**options), labels, scores)


def figure(value):
    return "0" if abs(value) < 1e-7 else f"{abs(value):.0e}".replace("e-0", "e-")


def cases():
    """Labels and scores by name. A cell of the table is the worst over the columns of scores."""
    generated, folder = families(), pathlib.Path(os.environ["JAXAUC_REFERENCE_DATA"])
    for name, key in {
        "Probabilities": "probabilities",
        "Fraud: 0.2% of rows are positive": "fraud",
        "bfloat16 logits": "bfloat16 logits",
        "Isotonic calibration": "isotonic",
        "A cluster, 0.37 ± 0.0001": "0.37 ± 0.0001",
        "Timestamps in milliseconds": "milliseconds, over weeks",
    }.items():
        yield name, *generated[key][:2]
    for name, file in {
        "Real: 188 loans, 5 models": "german_credit_trees",
        "Real: 3,212 compounds with 85 active, 5 models": "pparg_docking",
        "Real: 2,203 ECGs, 71 labels, some with few positives": "ptbxl_ecg",
    }.items():
        data = np.load(folder / f"{file}.npz")
        yield name, data["labels"] == 1, np.float32(data["scores"])
    yield "Ten positives in 11,000 cosines, worst of 20", *few_positives(20)["cosines"]
    yield "Fraud, as a percentage that saturates at 100", *unresolved()["percent"]


def write_table():
    lines = [
        "| Scores | Keras: ROC AUC | ROC AUC | Average precision | Rates "
        "| ROC AUC, medium | ROC AUC, low |",
        "| --- " * 7 + "|",
    ]
    for name, labels, scores in cases():
        columns = np.broadcast_arrays(*(x.reshape(len(x), -1).T for x in (labels, scores)))
        each = [
            [
                abs(float(keras_auc(*rows)) - metrics.roc_auc_score(*rows)),
                *errors(*rows),
                *(errors(*rows, resolution=x)[0] for x in ("medium", "low")),
            ]
            for rows in zip(*columns, strict=True)
        ]
        lines.append(f"| {name} | {' | '.join(map(figure, np.max(each, 0)))} |")
    page = ROOT / "docs/grid.md"
    text = re.sub(
        r"\| Scores \| Keras.*?\n\n", "\n".join(lines) + "\n\n", page.read_text("utf-8"), flags=re.S
    )
    page.write_text(text, "utf-8")


def draw_grid():
    """One narrow cluster, by bin, by part and by leaf. Each panel enlarges the band before it."""
    labels, scores, _ = families()["0.37 ± 0.0001"]
    _, axes = plt.subplots(1, 3, figsize=(9.5, 3), layout="constrained")
    low, width = 377 / 1024, 4 / 1024
    panels = (
        ("Bins", 4, 1),
        ("One bin's 256 parts", 256, 225),
        ("One part's single floats", 128, None),
    )
    for ax, (title, count, enlarged) in zip(axes, panels, strict=True):
        edges = low + width * np.arange(count + 1) / count
        for name, rows in ("negatives", ~labels), ("positives", labels):
            inside = np.float64(scores[rows & (scores < edges[-1])])
            ax.hist(inside, edges, label=name, alpha=0.6, histtype="stepfilled")
        ax.set(title=title, xlabel="Score", xticks=edges[[0, -1]])
        ax.xaxis.set_major_formatter("{x:.6f}")
        if enlarged is not None:
            low, width = edges[enlarged], width / count
            ax.axvspan(low, low + width, facecolor="none", edgecolor="black", linestyle=":")
    axes[0].set_ylabel("Rows")
    axes[1].legend(loc="upper left")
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
        label, rise = name.replace(", ", ",\n"), 18 if name == "jaxauc.exact" else 7
        ax.annotate(
            label, (x, errors.max()), (0, rise), textcoords="offset points", ha="center", size=8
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
