"""The rows that `docs/performance.md` publishes after the whole job."""

import functools
import json
import os
import statistics
import sys
import time

import numpy as np
from contenders import exact_peers, keras_metric, keras_peer, ours, rows, stepping
from frameworks import epoch_of
from results import buffer_pass, exact_auc, torch_passes
from timing import duration, race, row, speedup, table
from whole_job import in_new_process

import jaxauc


def first_epoch(library):
    """The seconds that the first 200 steps of `fit` take in this process, with two metrics."""
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    auc = keras.metrics.AUC if library == "Keras" else jaxauc.keras.AUC
    epoch = epoch_of([auc(), auc(curve="PR")], 1)
    start = time.perf_counter()
    epoch()
    return time.perf_counter() - start


def report(work, size, times):
    peer = min(set(times) - {"ours"}, key=times.get)
    cells = duration(times[peer]), duration(times["ours"]), speedup(times[peer] / times["ours"])
    row(work, size, peer, *cells)


def compared(work, size, step, peers, per=1):
    times = race({"ours": step} | peers)
    report(work, size, {name: seconds / per for name, seconds in times.items()})


def like_for_like():
    import keras

    table("Single calls", "Work", "Size", "Peer", "Its time", "Our time", "Our speed")
    firsts = [{x: in_new_process(__file__, x) for x in ("ours", "Keras")} for _ in range(5)]
    medians = {name: statistics.median(run[name] for run in firsts) for name in firsts[0]}
    report("The first epoch of `fit`, two metrics, compiling", "200 steps", medians)
    for size, every, steps in (1, 1, 1000), (1, 200, 1000), (64, 1, 200), (64, 200, 1000):
        options = {"multi_label": True, "num_labels": size} if size > 1 else {}
        metrics = jaxauc.keras.AUC(read_every=every, **options), keras.metrics.AUC(**options)
        step, peer = (epoch_of([metric], size, steps) for metric in metrics)
        work = f"A later epoch of {steps:,} steps, `read_every={every}`"
        compared(work, f"{size} label{'s' * (size > 1)}", step, {"Keras": peer})

    small, middling, large = rows(256), rows(8192), rows(1_000_000)
    weighted = *middling, np.random.default_rng(1).random(8192, np.float32)
    for work, batch, grid, their_grid in [
        ("200 thresholds on both sides", small, {"num_thresholds": 200}, {}),
        ("200 thresholds on both sides", large, {"num_thresholds": 200}, {}),
        ("against as many bins", middling, {}, {"num_thresholds": 65_000}),
        ("against as many bins", large, {}, {"num_thresholds": 65_000}),
        ("against 200 thresholds", middling, {}, {}),
        ("against 200 thresholds", rows(1_500_000), {}, {}),
        ("with weights, against 200 thresholds", weighted, {}, {}),
    ]:
        size = f"{len(batch[0]):,} rows"
        compared(f"`update`, {work}", size, ours(batch, **grid), keras_peer(batch, **their_grid))
    peer = {"Keras": keras_metric(keras.metrics.BinaryCrossentropy(), middling)}
    step = stepping(jaxauc.log_loss.update, jaxauc.log_loss.init(), middling)
    compared("`log_loss.update`", "8,192 rows", step, peer)

    for size in 1000, 1_000_000:
        labels, scores = rows(size)
        scores = np.float64(scores) + np.arange(size) / 1e15
        step = functools.partial(exact_auc, labels == 1, scores)
        compared(
            "`exact` and `compute`, float64", f"{size:,} rows", step, exact_peers(labels, scores)
        )
    batches = list(zip(*(x.reshape(-1, 4000) for x in large), strict=True))
    step = buffer_pass(batches, capacity=1_000_000)
    compared("A pass through a buffer", "1,000,000 rows", step, torch_passes(batches))


if __name__ == "__main__":
    print(json.dumps(first_epoch(sys.argv[1])))
