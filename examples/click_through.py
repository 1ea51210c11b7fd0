"""Evaluates a click model on 100 million generated rows, by slice, in constant memory.

One state counts every slice. Scores are drawn from 2**18 values a slice, so that counting each
value gives the exact AUC.
"""

import jax
import numpy as np

import jaxauc

STEPS, BATCH, VALUES = 200, 500_000, 2**18
# The typical logit of a click in each slice.
SLICES = {"search": -3.0, "feed": -4.5, "video": -6.0, "banner": -7.5}


add = jax.jit(jaxauc.update, donate_argnums=0)


def read(state):
    """The AUC of each slice, and then of all rows."""
    return np.append(jaxauc.compute(state), jaxauc.compute(jaxauc.pool(state)))


def main():
    rng = np.random.default_rng(0)
    logits = rng.normal(list(SLICES.values()), 1.0, (VALUES, len(SLICES)))
    rates = np.float32(1 / (1 + np.exp(-logits)))

    default = jaxauc.init(num_slices=len(SLICES))
    even = jaxauc.init(num_slices=len(SLICES), num_thresholds=200)
    counts = np.zeros(2 * rates.size, np.int64)
    for _ in range(STEPS):
        drawn = rng.integers(rates.size, size=BATCH, dtype=np.int32)
        scores, slices = rates.ravel()[drawn], drawn % len(SLICES)
        clicks = rng.random(BATCH, np.float32) < scores
        default, even = (add(x, clicks, scores, slices=slices) for x in (default, even))
        np.add.at(counts, drawn + rates.size * clicks, 1)
        jax.block_until_ready(even)  # Or batches could pile up in the device's queue.

    weights = counts.reshape(2, *rates.shape)
    labels, scores = np.broadcast_arrays(np.arange(2)[:, None, None], rates)
    whole = jaxauc.exact(labels, scores, weights, num_labels=len(SLICES))
    exact = np.append(jaxauc.compute(whole, average=None), jaxauc.compute(whole, average="micro"))
    print(f"{counts.sum():,} rows\n{'':8}{'exact':>10}{'default':>10}{'200 even':>10}")
    for name, *values in zip([*SLICES, "all"], exact, read(default), read(even), strict=True):
        print(f"{name:8}" + "".join(f"{value:10.6f}" for value in values))
    assert np.abs(read(default) - exact).max() < 1e-5

    banner = jaxauc.select(default, slice=list(SLICES).index("banner"))
    ratio = jaxauc.calibration(banner).ratio
    print(f"Predicted over observed clicks on banners: {ratio:.4f}")
    assert abs(ratio - (weights * rates)[..., -1].sum() / weights[1, :, -1].sum()) < 1e-4


if __name__ == "__main__":
    main()
