"""Generated scores of the kinds that models give, with the error that the default grid may make."""

import jax.numpy as jnp
import numpy as np
from support import binormal, sigmoid

ROWS = 200_000
# Allowed absolute errors in ROC AUC and in average precision.
SPREAD, NARROW, MIXED, DISCRETE = (5e-5, 5e-4), (2e-4, 5e-3), (2e-3, 5e-3), (1e-6, 1e-5)


def families(seed=0):
    """A dict of (labels, float32 scores, allowed errors) by name."""
    y, z = binormal(ROWS, seed)
    z = z.astype(float)
    u, noise = np.random.default_rng(seed + 1000).random((2, ROWS))
    table = {}

    def add(name, allowed, scores, labels=y):
        table[name] = labels, np.asarray(scores).astype(np.float32), allowed

    add("probabilities", SPREAD, sigmoid(z))
    add("logits", SPREAD, 3 * z)
    for name, prevalence, gap, slope, bias in [
        ("click rates", 0.03, 1.2, 1, -3.5),
        ("fraud", 0.002, 2.5, 1.5, -8),
        ("overconfident", 0.5, 3, 8, 0),
    ]:
        labels, signal = binormal(ROWS, seed, prevalence, gap)
        add(name, SPREAD, sigmoid(slope * signal.astype(float) + bias), labels)
    add("amounts", SPREAD, np.exp(8 + 2 * z))
    add("half zeros", SPREAD, z.clip(0))
    for centre, width in [
        *[(0.99, 1e-3), (0.99, 1e-5), (0.5, 1e-3), (0.5, 1e-6), (0.37, 1e-2), (0.37, 1e-4)],
        *[(1, 1e-4), (0.83, 1e-2), (-3500, 30), (0.07, 3e-5), (-0.999, 1e-5), (120, 0.1)],
    ]:
        add(f"{centre} ± {width:g}", NARROW, centre + width * z)
    add("tiny probabilities", NARROW, np.exp(5 * z - 50))
    add("skewed", NARROW, 0.2 + np.exp(z) / 1000)
    add("narrow, 1% outliers", MIXED, np.where(u < 0.01, noise, 0.37 + z / 1e4))
    add("narrow, 30% spread", MIXED, np.where(u < 0.3, sigmoid(z), 0.37 + z / 1e4))
    add("two clusters", MIXED, 0.2 + 0.2 * (u < 0.3 + 0.3 * y) + z / 1e4)
    add("hard labels", DISCRETE, z > 0)
    add("ratings", DISCRETE, (z + 3).round().clip(1, 5))
    add("votes of 100", DISCRETE, sigmoid(z).round(2))
    add("bfloat16 probabilities", DISCRETE, sigmoid(z).astype(jnp.bfloat16))
    add("bfloat16 logits", DISCRETE, (3 * z).astype(jnp.bfloat16))
    return table
