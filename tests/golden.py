"""The calls whose results the first release recorded, in `data/v1/golden.npz`."""

import hashlib

import numpy as np
from support import awkward, binormal, sigmoid, streamed, traced

import jaxauc
from jaxauc import log_loss
from jaxauc._src.state.layout import SQUARES, TOTAL, WEIGHTS
from jaxauc._src.state.state import unpack

GRIDS = {
    "high": {"resolution": "high-v1"},
    "low": {"resolution": "low-v1"},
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


def limbs_without(state, side_sums):
    sums = unpack(state)
    limbs = np.array(sums.store, "<f4").reshape(2, -1)
    limbs[:, sums.spec.layout.places_of(side_sums)] = 0
    return limbs


def tables(state):
    """The slots that every release writes alike."""
    return limbs_without(state, WEIGHTS + SQUARES + TOTAL)


def digest(state, weights):
    """Of the slots that the first release wrote. It summed the total of `weights` in float64."""
    limbs = limbs_without(state, WEIGHTS + SQUARES)
    if weights is not None:
        total, places = weights.sum(dtype=float), unpack(state).spec.layout.places_of(TOTAL)
        np.testing.assert_allclose(limbs[:, places].sum(0), total, rtol=2e-7)
        limbs[0, places], limbs[1, places] = total, total - np.float32(total)
    return np.frombuffer(hashlib.sha256(limbs.tobytes()).digest(), np.uint8)


def read(x, *, is_estimated=False):
    """Every figure that has kept its meaning. The default grid is now divided in another way."""
    if is_estimated:
        return {"totals": jaxauc.totals(x)}
    return {
        "minoring": jaxauc.compute(x, summation_method="minoring"),
        "bounds": jaxauc.bounds(x),
        "pr_bounds": jaxauc.bounds(x, curve="PR"),
        "totals": jaxauc.totals(x),
        "confusion": jaxauc.confusion(x, [0.2, 0.37, 0.5], certain=True),
        "operating_point": jaxauc.operating_point(x, max_fpr=0.31, certain=True),
        "roc": jaxauc.compute(x),
        "pr": jaxauc.compute(x, curve="PR"),
        "average_precision": jaxauc.average_precision(x),
        "partial_auc": jaxauc.partial_auc(x, 0.2),
        "interval": jaxauc.confidence_interval(x, frequencies=True, method="wald"),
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
            values = read(x, is_estimated=source in ("high", "low")) | {"bytes": digest(x, rows[2])}
        else:
            values = read({"exact": jaxauc.exact, "traced": traced}[source](*rows))
        found |= {f"{source}, {name}, {key}": np.asarray(v, float) for key, v in values.items()}
    return found
