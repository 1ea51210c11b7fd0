"""The sections on `update`."""

import os
import subprocess
import sys

import jax
import numpy as np
from contenders import (
    installed,
    keras_metric,
    keras_peer,
    other_streaming_peers,
    ours,
    rows,
    stepping,
)
from timing import against, duration, race, row, table, versus

import jaxauc

SIZES = (256, 8192, 65_536, 1_000_000)


def race_grids(name, batch, interface="donated", keras_options=None, **options):
    steps = {
        "even": ours(batch, interface, num_thresholds=200, **options),
        "default": ours(batch, interface, **options),
    }
    times = race(steps | keras_peer(batch, interface, **keras_options or {}))
    times = {name: time / (16 if interface == "scan" else 1) for name, time in times.items()}
    keras = duration(times["Keras"]) if "Keras" in times else "-"
    row(name, f"{len(batch[0]):,}", keras, *(against(times, grid, "Keras") for grid in steps))


def update():
    table("`update`", "Interface", "Rows", "Keras", "200 thresholds", "Default grid")
    for interface in "donated", "undonated", "scan", "eager":
        for size in SIZES:
            race_grids(interface, rows(size), interface)


def jobs():
    table("Other jobs, donated", "Job", "Rows", "Keras", "200 thresholds", "Default grid")
    for size in 256, 8192, 1_000_000:
        uniform = np.random.default_rng(1).random(size, np.float32)
        race_grids("weights", (*rows(size), uniform))
        race_grids("mask", (*rows(size), uniform < 0.9))
    for kind in "peaked", "sorted":
        race_grids(kind, rows(1_000_000, kind=kind))
    for size in 256, 8192, 65_536:
        options = {"multi_label": True, "num_labels": 14}
        race_grids("14 labels", rows(size, 14), keras_options=options, num_labels=14)
    for size in 256, 4096:
        rng = np.random.default_rng(0)
        scores = np.asarray(jax.nn.softmax(rng.normal(size=(size, 1000))))
        batch = rng.integers(1000, size=size, dtype=np.int32), scores
        options = {"multi_label": True, "num_labels": 1000, "classes": 1000}
        race_grids("1,000 classes", batch, keras_options=options, num_classes=1000)
    classes = np.arange(32, dtype=np.int32), rows(32, 10_000)[1], np.full(32, 0.5, np.float32)
    options = {"multi_label": True, "num_labels": 10_000, "classes": 10_000}
    race_grids("10,000 classes, weights", classes, keras_options=options, num_classes=10_000)
    for size in 256, 8192, 1_000_000:
        race_grids("Keras with 32,768 bins", rows(size), keras_options={"num_thresholds": 32_768})


def slices_and_soft_labels():
    table("Slices and soft labels, donated", "Job", "Rows", "Time, against a plain `update`")
    for size in 256, 65_536, 1_000_000:
        (labels, scores), rng = rows(size), np.random.default_rng(1)
        ids, soft = rng.integers(200, size=size, dtype=np.int32), rng.random(size, np.float32)

        def sliced(state, labels, scores, ids):
            return jaxauc.update(state, labels, scores, slices=ids)

        steps = {
            "200 slices": stepping(sliced, jaxauc.init(num_slices=200), (labels, scores, ids)),
            "soft labels": ours((soft, scores), soft_labels=True),
            "log loss, 200 slices": stepping(
                sliced, jaxauc.log_loss.init(num_slices=200), (labels, scores, ids)
            ),
        }
        times = race(steps | {"plain": ours((labels, scores))})
        for name in steps:
            row(name, f"{size:,}", against(times, name, "plain"))


def log_loss():
    table("Log loss, donated", "Call", "Rows", "Fastest peer", "jaxauc")
    for size in SIZES:
        for from_logits in False, True:
            others = {}
            if installed("keras"):
                import keras

                peer = keras.metrics.BinaryCrossentropy(from_logits=from_logits)
                others["Keras"] = keras_metric(peer, rows(size))
            state = jaxauc.log_loss.init(from_logits=from_logits)
            step = stepping(jaxauc.log_loss.update, state, rows(size))
            versus("logits" if from_logits else "probabilities", size, step, others)


def sharded():
    if jax.device_count() == 1:
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
        subprocess.run([sys.executable, sys.argv[0], "sharded"], env=environment, check=True)
        return
    title = f"Sharded `jit` on {jax.device_count()} {jax.default_backend().upper()} devices"
    table(title, "Interface", "Rows", "Keras", "200 thresholds", "Default grid")
    for size in 8192, 2**20:
        race_grids("sharded", rows(size), "sharded")


def peers():
    table("Other streaming peers", "Peer", "Rows", "Its time", "200 thresholds", "Default grid")
    for size in 256, 8192, 1_000_000:
        batch = rows(size)
        steps = {"even": ours(batch, num_thresholds=200), "default": ours(batch)}
        others = other_streaming_peers(batch)
        times = race(steps | others)
        for peer in others:
            row(peer, f"{size:,}", duration(times[peer]), *(against(times, g, peer) for g in steps))
