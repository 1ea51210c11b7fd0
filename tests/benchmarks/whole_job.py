"""A whole evaluation in a new process, timed after the imports and with compilation counted.

The job takes 31 NumPy batches of different lengths. It gives the ROC AUC, the average precision and
the recall at a precision of 0.5, each as a mean over the labels.
"""

import json
import os
import pathlib
import re
import statistics
import subprocess
import sys
import time
import warnings

import numpy as np
from timing import duration, installed, row, speedup, table

JOBS = (10_000, 1), (3_000_000, 1), (30_000_000, 1), (100_000, 100)
OTHER_JOBS = (100_000, 14), (20_000, 527), (5_000, 5_000)
MIN_PRECISION = 0.5
# A contender gets the figures right if none is further than this from scikit-learn's.
RIGHT = 1e-3


def batches_of(num_rows, num_labels):
    """A model's probabilities for an event that about one row in fifty has."""
    rng = np.random.default_rng(0)
    shares = rng.uniform(0.5, 1.5, 31)
    for length in np.diff(np.int64(np.cumsum([0, *shares]) / shares.sum() * num_rows)):
        shape = (length,) if num_labels == 1 else (length, num_labels)
        scores = 1 / (1 + np.exp(6 - 2.3 * rng.standard_normal(shape, np.float32)))
        yield np.int32(rng.random(shape, np.float32) < scores), scores


def with_jaxauc(num_labels):
    import jaxauc

    # The peers give a recall of 0 where the precision is out of reach, and jaxauc gives NaN.
    warnings.simplefilter("ignore", jaxauc.NaNWarning)
    warnings.simplefilter("ignore", jaxauc.CrowdingWarning)

    def job(batches):
        state = jaxauc.init(num_labels=num_labels if num_labels > 1 else None)
        for labels, scores in batches:
            state = jaxauc.update(state, labels, scores, donate=True)
        point = jaxauc.operating_point(state, min_precision=MIN_PRECISION)
        return jaxauc.compute(state), jaxauc.average_precision(state), np.nan_to_num(point.recall)

    return job


def with_sklearn(num_labels):
    from sklearn import metrics

    def job(batches):
        labels, scores = (np.concatenate(x) for x in zip(*batches, strict=True))
        columns = (x.reshape(len(x), -1).T for x in (labels, scores))
        curves = map(metrics.precision_recall_curve, *columns)
        return (
            metrics.roc_auc_score(labels, scores),
            metrics.average_precision_score(labels, scores),
            [recall[precision >= MIN_PRECISION].max() for precision, recall, _ in curves],
        )

    return job


def torch_device():
    """Where a user would evaluate: on the GPU if the benchmark was told to use one."""
    return "cuda" if "cuda" in os.environ.get("JAX_PLATFORMS", "") else "cpu"


def to_torch(*arrays):
    import torch

    return [torch.as_tensor(array, device=torch_device()) for array in arrays]


def with_torchmetrics(num_labels):
    import torchmetrics

    task = {"task": "multilabel" if num_labels > 1 else "binary", "num_labels": num_labels}

    def job(batches):
        options = task | {"validate_args": False}
        metrics = torchmetrics.MetricCollection(
            {
                "auc": torchmetrics.AUROC(**options),
                "mean_precision": torchmetrics.AveragePrecision(**options),
                "recall": torchmetrics.RecallAtFixedPrecision(
                    min_precision=MIN_PRECISION, **options
                ),
            }
        ).to(torch_device())
        for labels, scores in batches:
            metrics.update(*to_torch(scores, labels))
        found = metrics.compute()
        return [x.cpu() for x in (found["auc"], found["mean_precision"], found["recall"][0])]

    return job


def with_keras(num_labels):
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    def job(batches):
        options = {"multi_label": True, "num_labels": num_labels} if num_labels > 1 else {}
        roc, pr = (keras.metrics.AUC(curve=curve, **options) for curve in ("ROC", "PR"))
        for labels, scores in batches:
            roc.update_state(labels, scores)
            pr.update_state(labels, scores)
        tp, fp = np.asarray(roc.true_positives), np.asarray(roc.false_positives)
        return roc.result(), pr.result(), (tp / tp[0] * (tp >= MIN_PRECISION * (tp + fp))).max(0)

    return job


CONTENDERS = {
    "scikit-learn": ("sklearn", with_sklearn),
    "torchmetrics": ("torchmetrics", with_torchmetrics),
    "Keras": ("keras", with_keras),
    "jaxauc": ("jaxauc", with_jaxauc),
}


def resident_bytes(field):
    """A figure that Linux keeps of this process's memory."""
    return 1024 * int(
        re.search(rf"{field}:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]
    )


def run_here(name, num_rows, num_labels):
    job = CONTENDERS[name][1](num_labels)
    batches = list(batches_of(num_rows, num_labels))
    before, start = resident_bytes("VmRSS"), time.perf_counter()
    figures = [float(np.asarray(x).mean()) for x in job(batches)]
    print(json.dumps([time.perf_counter() - start, resident_bytes("VmHWM") - before, figures]))


def in_new_process(script, *arguments):
    """What a script prints last, as JSON."""
    command = [sys.executable, script, *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def whole_job(jobs=JOBS, left_out=()):
    table("The whole job", "Rows", "Labels", "Library", "Time", "Error", "Memory", "Our speed")
    names = [name for name, (package, _) in CONTENDERS.items() if installed(package)]
    names = [name for name in names if name not in left_out]
    for job in jobs:
        runs = {name: [] for name in names}
        for name in 3 * names:
            # A job that takes over ten seconds is run only once.
            if not runs[name] or runs[name][0][0] < 10:
                runs[name].append(in_new_process(__file__, name, *job))
        times = {name: statistics.median(run[0] for run in each) for name, each in runs.items()}
        for name, ((_, memory, figures), *_) in runs.items():
            error = np.abs(np.subtract(figures, runs["scikit-learn"][0][2])).max()
            speed = speedup(times[name] / times["jaxauc"]) if error < RIGHT else "wrong"
            cells = duration(times[name]), f"{error:.0e}", f"{memory / 1e6:,.0f} MB", speed
            row(*(f"{size:,}" for size in job), name, *cells)


def other_sizes():
    whole_job(OTHER_JOBS, left_out=["Keras"])


if __name__ == "__main__":
    run_here(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
