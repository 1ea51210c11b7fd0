"""The sections on many labels and slices, through each interface."""

import functools
import time
import tracemalloc

import jax
import numpy as np
from contenders import keras_peer, rows, stepping
from frameworks import epoch_of, nnx_step
from timing import against, carrying, duration, race, row, table

import jaxauc

SIZES = {
    "1 label": {},
    "14 labels": {"num_labels": 14},
    "527 labels": {"num_labels": 527},
    "5,000 labels": {"num_labels": 5000},
    "1,000 slices": {"num_slices": 1000},
}


def batch_of(options, size=256):
    """Labels, scores and slice ids. Keras has no slices, so it pools their rows."""
    shape = [options["num_labels"]] if "num_labels" in options else []
    slices = np.arange(size, dtype=np.int32) * 7 % 1000 if "num_slices" in options else None
    return *rows(size, *shape, prevalence=0.05), slices


def for_keras(options):
    return {"multi_label": True, **options} if "num_labels" in options else {}


def update(state, labels, scores, slices, donate=False):
    return jaxauc.update(state, labels, scores, slices=slices, donate=donate)


def by_interface():
    import keras

    columns = (
        "Eager",
        "`donate=True`",
        "Jitted",
        "`nnx.jit`",
        "An epoch of `fit`",
        "An eager read",
        "Its memory",
    )
    table("256 rows a step, against Keras's jitted update or its epoch", "State", *columns)
    for name, options in SIZES.items():
        batch, start = batch_of(options), functools.partial(jaxauc.init, **options)
        steps = {
            "eager": carrying(update, start(), *batch),
            "donated": carrying(update, start(), *batch, True),
            "jitted": stepping(update, start(), batch),
            "nnx": nnx_step(jax.device_put(batch), **options),
        }
        times = race(steps | keras_peer(batch[:2], **for_keras(options)))
        cells = [against(times, each, "Keras") for each in steps] + ["-"]
        if "num_slices" not in options:
            metrics = {
                "ours": jaxauc.keras.AUC(read_every=200, **for_keras(options)),
                "Keras": keras.metrics.AUC(**for_keras(options)),
            }
            epochs = {k: epoch_of([x], options.get("num_labels", 1)) for k, x in metrics.items()}
            cells[-1] = against(race(epochs), "ours", "Keras")
        row(name, *cells, *eager_read(options))


def eager_read(options):
    """The time of `average_precision`, and its peak memory as a share of the state's."""
    state = update(
        jaxauc.init(**options), *batch_of(options, 100_000 if "num_slices" in options else 2048)
    )
    size = sum(limb.nbytes for limb in jax.tree.leaves(jax.block_until_ready(state)))
    start = time.perf_counter()
    jaxauc.average_precision(state)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    jaxauc.average_precision(state)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return duration(seconds), f"{peak / 2**20:.0f} MiB, for a state of {size / 2**20:.0f}"
