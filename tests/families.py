"""Generated scores of the kinds that models give, and the errors that the default grid makes."""

import jax.numpy as jnp
import numpy as np
from scipy import special
from sklearn import isotonic, metrics
from support import binormal, sigmoid

import jaxauc

ROWS = 200_000
# The most that a kind may be off: in ROC AUC, in average precision, and in a rate beyond two rows.
SPREAD, NARROW = (2e-5, 2e-4, 2e-3), (2e-4, 5e-4, 3e-3)
CROWDED, DISCRETE = (3e-4, 1e-3, 1e-2), (1e-6, 1e-6, 1e-6)
PACKED = 1e-3, 3e-3, 1e-2


def families(seed=0, rows=ROWS):
    """A dict of (labels, float32 scores, allowed errors) by name."""
    y, z = binormal(rows, seed)
    z = z.astype(float)
    u, noise = np.random.default_rng(seed + 1000).random((2, rows))
    table = {}

    def add(name, allowed, scores, labels=y):
        table[name] = labels, np.asarray(scores).astype(np.float32), allowed

    add("probabilities", SPREAD, sigmoid(z))
    add("logits", SPREAD, 3 * z)
    for name, allowed, prevalence, gap, slope, bias in [
        ("click rates", SPREAD, 0.03, 1.2, 1, -3.5),
        ("overconfident", SPREAD, 0.5, 3, 8, 0),
        ("fraud", NARROW, 0.002, 2.5, 1.5, -8),
    ]:
        labels, signal = binormal(rows, seed, prevalence, gap)
        add(name, allowed, sigmoid(slope * signal.astype(float) + bias), labels)
    add("amounts", SPREAD, np.exp(8 + 2 * z))
    add("half zeros", SPREAD, z.clip(0))
    for centre, width in [
        *[(0.99, 1e-3), (0.99, 1e-5), (0.5, 1e-3), (0.5, 1e-6), (0.37, 1e-2), (0.37, 1e-4)],
        *[(1, 1e-4), (0.83, 1e-2), (0.3, 1e-2), (-3500, 30), (0.07, 3e-5), (120, 0.1)],
    ]:
        add(f"{centre} ± {width:g}", NARROW, centre + width * z)
    add("tiny probabilities", NARROW, np.exp(5 * z - 50))
    add("skewed", NARROW, 0.2 + np.exp(z) / 1000)
    add("narrow, 1% outliers", NARROW, np.where(u < 0.01, noise, 0.37 + z / 1e4))
    add("narrow, 30% spread", NARROW, np.where(u < 0.3, sigmoid(z), 0.37 + z / 1e4))
    add(
        "narrow logits, 1% outliers",
        NARROW,
        np.where(u < 0.01, 3 * special.ndtri(noise), z / 100 - 4.6),
    )
    add("two clusters", NARROW, 0.2 + 0.2 * (u < 0.3 + 0.3 * y) + z / 1e4)
    add("1000 ± 0.05", CROWDED, 1000 + z / 20)
    add("-4.6 ± 0.001", CROWDED, z / 1000 - 4.6)
    add("two clusters, 59 bins apart", CROWDED, 0.3 + (u < 0.5) * 59 / 1024 + z / 2e4)
    add("hard labels", DISCRETE, z > 0)
    add("ratings", DISCRETE, (z + 3).round().clip(1, 5))
    add("votes of 100", DISCRETE, sigmoid(z).round(2))
    add("bfloat16 probabilities", DISCRETE, sigmoid(z).astype(jnp.bfloat16))
    add("bfloat16 logits", DISCRETE, (3 * z).astype(jnp.bfloat16))
    add("1000 ± 0.01", PACKED, 1000 + z / 100)
    add("0.37 ± 1e-06", PACKED, 0.37 + z / 1e6)
    add("dates", PACKED, 20_240_615 + (4 * z).round().clip(-14, 14))
    add("seconds, over hours", PACKED, 1.7e9 + 3600 * z)
    add("milliseconds, over weeks", PACKED, 1.7e12 + 3e8 * z)
    add("saturates at 0.95", PACKED, 0.95 * sigmoid(8 * z))
    add("sigmoid twice", PACKED, sigmoid(sigmoid(8 * z)))
    add("floored at 0.05", PACKED, 0.05 + 0.95 * sigmoid(8 * z - 4))
    steps = isotonic.IsotonicRegression(out_of_bounds="clip").fit(z[:5000], y[:5000])
    add("isotonic", PACKED, steps.predict(z))
    add("float16, 0.5 ± 0.01", PACKED, np.float16(0.5 + z / 100))
    return table


def unresolved(seed=0, rows=ROWS):
    """A dict of (labels, scores) in which a few rows decide the result, under many others."""
    labels, z = binormal(rows, seed, prevalence=max(0.002, 5 / rows), gap=2.5)
    z, noise = z + 1.25, np.random.default_rng(seed + 1000).normal(size=rows)
    chance = sigmoid(4 * np.float64(z) - 5)
    kinds = {
        "percent": 100 * chance,
        "uint16": (65_535 * chance).round(),
        "mean with a constant": (chance + 0.7) / 2,
        "percentile": 100 * special.ndtr(np.float64(z)),
        "ratings with a tie-break": (z + noise + 1).round().clip(1, 5) + chance / 1e5,
    }
    return {name: (labels, np.float32(scores)) for name, scores in kinds.items()}


def small_set(seed):
    """Up to 60 distinct scores, which in half of the sets are repeated."""
    rng = np.random.default_rng(seed)
    labels, z = binormal(rng.integers(5, 61), seed, prevalence=0.3, gap=1)
    labels[:2] = False, True
    scores, repeats = (
        sigmoid(rng.uniform(0.05, 1) * z - 1.4),
        rng.integers(1, 2 + 38 * (seed % 2), len(z)),
    )
    return labels.repeat(repeats), np.float32(scores).repeat(repeats)


def few_positives(count=200, rows=11_000, seed=0):
    """A dict of (labels, scores), with a column for each of many labels that have ten positives."""
    labels = np.tile(np.arange(rows)[:, None] < 10, count)
    z = (
        np.random.default_rng(seed).standard_normal(labels.shape, np.float32)
        + np.float32(3.3) * labels
    )
    kinds = {"logits": 10 + 2 * z, "cosines": 0.25 + z / 50}
    kinds |= {f"bfloat16 {name}": x.astype(jnp.bfloat16) for name, x in kinds.items()}
    return {name: (labels, scores) for name, scores in kinds.items()}


def errors(labels, scores, weights=None, **options):
    """Against scikit-learn: of the ROC AUC, of the average precision, and the worst of the rates.

    The rates are the FPR at a TPR of 0.95, the TPR at an FPR of 0.1, and both at 40 thresholds.
    Two rows of its class are taken off a rate's error.
    """
    state = jaxauc.update(jaxauc.init(**options), labels, scores, weights)
    wide = np.ones(len(labels)) if weights is None else np.float64(weights)
    fpr, tpr, edges = metrics.roc_curve(labels, scores, sample_weight=wide, drop_intermediate=False)
    tp, fp = tpr[1:] * wide[labels].sum(), fpr[1:] * wide[~labels].sum()
    thresholds = np.r_[scores[:20], np.linspace(*np.quantile(scores, [0.05, 0.95]), 20)].astype(
        "f4"
    )
    at = np.searchsorted(-edges, -thresholds, "right") - 1
    counts = jaxauc.confusion(state, thresholds)
    fprs = np.r_[
        counts.fpr - fpr[at],
        jaxauc.operating_point(state, min_tpr=0.95).fpr - fpr[tpr >= 0.95 - 1e-12].min(),
    ]
    tprs = np.r_[
        counts.tpr - tpr[at],
        jaxauc.operating_point(state, max_fpr=0.1).tpr - tpr[fpr <= 0.1 + 1e-12].max(),
    ]
    two_rows = [2 * wide[side].max() / wide[side].sum() for side in (~labels, labels)]
    return np.array(
        [
            abs(float(jaxauc.compute(state)) - metrics.auc(fpr, tpr)),
            abs(float(jaxauc.average_precision(state)) - np.diff(tpr) @ (tp / (tp + fp))),
            max(0, np.abs(fprs).max() - two_rows[0], np.abs(tprs).max() - two_rows[1]),
        ]
    )


def many_labels(count, rows=20_000, seed=0):
    """A dict by name of labels and scores, with a column for each of many rare labels."""
    rng = np.random.default_rng(seed)
    rates, gaps = 0.003 * 10 ** rng.random(count), rng.uniform(2, 4.5, count)
    labels, noise = (
        rng.random((rows, count)) < rates,
        rng.standard_normal((rows, count), np.float32),
    )
    z = noise + np.float32(gaps) * labels
    one_hot = np.eye(count, dtype=bool)[rng.integers(count, size=rows)]
    return {
        "logits": lambda: (labels, 1.5 * z - 8),
        "probabilities": lambda: (labels, sigmoid(1.5 * z - 8)),
        "bfloat16": lambda: (labels, sigmoid(1.5 * z - 8).astype(jnp.bfloat16)),
        "barely trained": lambda: (labels, sigmoid(0.003 * z - 4.6)),
        "cosines near 0.2": lambda: (labels, 0.2 + z / 40),
        "cosines near 0.8": lambda: (labels, 0.8 + 0.015 * z),
        "softmax": lambda: (one_hot, special.softmax(2.5 * noise + 8.75 * one_hot, 1)),
        "flat log softmax": lambda: (one_hot, special.log_softmax((noise + one_hot) / 50, 1)),
    }


def clusters(seed, rows=50_000):
    """Labels and logits in 2 to 30 clusters of unequal weight, each with a deviation of 1e-3."""
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 31)
    centres = rng.choice(rng.normal(-1, 2, count), rows, p=rng.dirichlet(np.ones(count)))
    labels, z = binormal(rows, seed)
    return labels, centres + z / 1000
