"""The calls whose results the first release recorded, in `data/v1/golden.npz`."""

import hashlib

import jax
import numpy as np
from support import awkward, binormal, sigmoid, streamed, traced

import jaxauc
from jaxauc import log_loss

GRIDS = {
    "high": {},
    "low": {"resolution": "low"},
    "even": {"num_thresholds": 50},
    "custom": {"thresholds": [0.1, 0.37, 0.5, 0.9]},
}
SOURCES = [*GRIDS, "exact", "traced", "log_loss"]


def inputs():
    labels, z = binormal(300)
    # Rounded, so that no platform's `exp` changes a score.
    yield "plain", (labels, np.float32(sigmoid(z.astype(float)).round(5)), None)
    for seed in 1, 2:
        labels, scores, weights = awkward(seed)
        yield f"awkward {seed}", (labels, scores.clip(0, 1), weights)


def digest(state):
    content = b"".join(np.asarray(limb, "<f4").tobytes() for limb in jax.tree.leaves(state))
    return np.frombuffer(hashlib.sha256(content).digest(), np.uint8)


def read(x):
    return {
        "roc": jaxauc.compute(x),
        "pr": jaxauc.compute(x, curve="PR"),
        "minoring": jaxauc.compute(x, summation_method="minoring"),
        "average_precision": jaxauc.average_precision(x),
        "partial_auc": jaxauc.partial_auc(x, 0.2),
        "bounds": jaxauc.bounds(x),
        "pr_bounds": jaxauc.bounds(x, curve="PR"),
        "interval": jaxauc.confidence_interval(x),
        "totals": jaxauc.totals(x),
        "confusion": jaxauc.confusion(x, [0.2, 0.37, 0.5]),
        "operating_point": jaxauc.operating_point(x, max_fpr=0.31),
    }


def results(source):
    """Arrays by name."""
    found = {}
    for name, rows in inputs():
        if source == "log_loss":
            x = log_loss.update(log_loss.init(), *rows)
            values = {"loss": log_loss.compute(x), "totals": jaxauc.totals(x)}
        elif source in GRIDS:
            x = streamed(*rows, **GRIDS[source])
            values = read(x) | {"bytes": digest(x)}
        else:
            values = read({"exact": jaxauc.exact, "traced": traced}[source](*rows))
        found |= {f"{source}, {name}, {key}": np.asarray(v, float) for key, v in values.items()}
    return found
